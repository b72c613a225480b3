"""What only the server's operator can do, through `replayproof admin`: make projects and manage accounts."""

import re

from allauth.mfa.models import Authenticator
from django.contrib.auth.password_validation import validate_password
from django.core.exceptions import ValidationError
from django.db import transaction
from pydantic import field_validator

from portal.core.actors import operator_actor
from portal.core.audit.log import audit
from portal.core.models import Membership, Project, User
from portal.core.people.invitations import new_sign_in_link
from portal.core.people.operations import NewRole
from portal.core.people.verification import is_verified, mark_verified, transfer_to_owner
from portal.core.registry.arguments import Arguments, Name, invalid_argument, parse_arguments
from replayproof.common.refusals import Refusal, did_you_mean


class NewProject(Arguments):
    slug: str
    name: Name

    @field_validator("slug")
    @classmethod
    def _fits_in_a_url(cls, slug: str) -> str:
        if not re.fullmatch(r"[a-z0-9][a-z0-9_-]{0,63}", slug):
            raise ValueError("Use up to 64 lower-case letters, digits, hyphens and underscores.")
        return slug


@transaction.atomic
def ensure_project(slug: str, name: str | None = None, notice: str = "") -> tuple[Project, bool]:
    wanted = parse_arguments(NewProject, {"slug": slug, "name": name or slug})
    project, created = Project.objects.get_or_create(
        slug=slug, defaults={"name": wanted.name, "notice": notice}
    )
    if created:
        audit(operator_actor(project), "create_project", "Created the project.", after=wanted.model_dump())
    return project, created


def find_project(slug: str) -> Project:
    if project := Project.objects.filter(slug=slug).first():
        return project
    hint = did_you_mean(slug, Project.objects.values_list("slug", flat=True))
    message = f"There is no project {slug!r}.{hint} To make it: replayproof admin create-project SLUG"
    raise Refusal("not_found", message, 404)


def find_user(email: str) -> User | None:
    return User.objects.filter(email=email.strip().lower()).first()


def needs_password(email: str) -> bool:
    """Whether `ensure_member` needs a password: the account is new, or may be held by someone else."""
    user = find_user(email)
    return user is None or not is_verified(user)


@transaction.atomic
def ensure_member(project: Project, email: str, role: str, password: str | None) -> tuple[User, bool]:
    """Make the account if it is new and give it the role. A password replaces any earlier one.

    An unverified account is taken from whoever holds it, and opens with this password alone.
    """
    wanted = parse_arguments(NewRole, {"email": email, "role": role})
    project.lock()
    user, created = User.objects.get_or_create(email=wanted.email)
    if password is not None:
        _check_password(password, user)
    if not is_verified(user):
        transfer_to_owner(user, password)
        summary = f"Verified the address of {user.email}, and removed every earlier way to sign in."
        _audit_in_each_project(user, "change_sign_in", summary)
    elif password is not None:
        user.set_password(password)
        user.save()
        _audit_in_each_project(user, "change_sign_in", f"Replaced the password of {user.email}.")
    if not Membership.of(project).filter(user=user, role=wanted.role).exists():
        Membership.across_projects.update_or_create(
            project=project, user=user, defaults={"role": wanted.role}
        )
        summary = f"Gave {user.email} the role {wanted.role}."
        audit(operator_actor(project), "set_member_role", summary, after=wanted.model_dump(mode="json"))
    return user, created


@transaction.atomic
def verify_address(email: str) -> bool:
    """Returns False if the address was already verified."""
    if is_verified(user := _require_user(email)):
        return False
    mark_verified(user)
    _audit_in_each_project(user, "change_sign_in", f"Verified that {user.email} holds their account.")
    return True


@transaction.atomic
def remove_second_factors(email: str) -> bool:
    user = _require_user(email)
    removed, _ = Authenticator.objects.filter(user=user).delete()
    if removed:
        _audit_in_each_project(user, "change_sign_in", f"Removed the second factor of {user.email}.")
    return bool(removed)


@transaction.atomic
def issue_sign_in_link(email: str, base_url: str) -> str:
    user = _require_user(email)
    _audit_in_each_project(user, "create_sign_in_link", f"Made a one-time sign-in link for {user.email}.")
    return new_sign_in_link(user, base_url)


def _require_user(email: str) -> User:
    if user := find_user(email):
        return user
    message = "No account has this address. To make one: replayproof admin create-user EMAIL"
    raise Refusal("not_found", message, 404)


def _check_password(password: str, user: User) -> None:
    try:
        validate_password(password, user)
    except ValidationError as error:
        raise invalid_argument("password", " ".join(error.messages)) from None


def _audit_in_each_project(user: User, operation: str, summary: str) -> None:
    for membership in user.memberships.select_related("project"):
        audit(operator_actor(membership.project), operation, summary)
