"""Tracks whether an account is known to belong to the owner of its email address.

The admin who makes an invitation can use the link themselves. So an account that came from an invitation may
hold a role only in the project that invited it, until the server's operator or the single sign-on provider
verifies the address. An earlier release could give such an account a role in another project. That role is
"waiting": it opens nothing until the address is verified.
"""

import shlex

from allauth.account.models import EmailAddress
from allauth.mfa.models import Authenticator
from allauth.socialaccount.models import SocialAccount
from django.db import transaction
from django.db.models import Exists, F, OuterRef, Q, QuerySet
from django.utils import timezone

from portal.core.models import Invitation, Membership, Project, SignInLink, User
from replayproof.common.refusals import Refusal


def is_verified(user: User) -> bool:
    addresses = user.emailaddress_set.all()  # type: ignore[attr-defined]
    return any(each.verified and each.email == user.email for each in addresses)


def may_hold_role(project: Project, user: User) -> bool:
    return user.invited_to_id == project.pk or is_verified(user)


def require_may_hold_role(project: Project, user: User) -> None:
    if not may_hold_role(project, user):
        message = (
            f"The account of {user.email} came from another project's invitation, and nothing shows that its "
            "holder owns the address. Its owner can use single sign-on, or the server's operator can run: "
            "replayproof admin verify-address EMAIL"
        )
        raise Refusal("address_unverified", message, 403)


def role_is_usable() -> Q:
    """The same test as `may_hold_role`, as a filter on memberships."""
    verified = EmailAddress.objects.filter(
        user=OuterRef("user"), email=OuterRef("user__email"), verified=True
    )
    return Q(user__invited_to__isnull=False, user__invited_to=F("project")) | Q(Exists(verified))


def waiting_roles() -> QuerySet[Membership]:
    waiting = Membership.across_projects.exclude(role_is_usable()).select_related("project", "user")
    return waiting.order_by("user__email", "project__slug")


def waiting_role_refusal(user: User) -> Refusal:
    message = (
        "Your role in this project waits until your address is verified, because your account came from "
        f"another project's invitation. Ask whoever runs the server to run: {_verify_command(user)}"
    )
    return Refusal("address_unverified", message, 403)


def describe_waiting_roles() -> list[str]:
    lines = [
        f"  {_verify_command(each.user)}  # {each.role} in {each.project.slug}" for each in waiting_roles()
    ]
    return lines and [
        "These roles wait, because their accounts came from another project's invitation and are unverified.",
        "Ask each address's owner whether they chose the account's password. If so, run:",
        *lines,
        "If not, run `replayproof admin create-user EMAIL --project SLUG --role ROLE` with a new password,",
        "and check that project's people and API keys for any that the account added.",
    ]


def _verify_command(user: User) -> str:
    return f"replayproof admin verify-address {shlex.quote(user.email)}"


def mark_verified(user: User) -> None:
    """allauth reads this row too, and then keeps the account's password at its first single sign-on."""
    EmailAddress.objects.update_or_create(user=user, email=user.email, defaults={"verified": True})


@transaction.atomic
def transfer_to_owner(user: User, password: str | None, keep: SocialAccount | None = None) -> None:
    """Give an unverified account to the address's owner, and end every way that its holder had to sign in.

    The account's roles and judgments stay.
    """
    # A new password hash, even an unusable one, ends sessions, command-line logins and connected agents.
    user.set_password(password)
    user.handed_over_at = timezone.now()
    user.save()
    Authenticator.objects.filter(user=user).delete()
    SocialAccount.objects.filter(user=user).exclude(pk=keep and keep.pk).delete()
    SignInLink.objects.filter(user=user).delete()
    # The earlier holder has seen these invitation links, which would start to work once the role is usable.
    waited = waiting_roles().filter(user=user).values("project")
    theirs = Invitation.across_projects.filter(
        Invitation.is_open(), created_by=user.email, project__in=waited
    )
    theirs.update(closed_at=timezone.now())
    mark_verified(user)
