"""Operations on a project's members and invitations."""

from collections.abc import Callable
from datetime import datetime, timedelta
from typing import Self
from uuid import UUID

from django.db.models import QuerySet
from django.urls import reverse
from django.utils import timezone
from pydantic import BaseModel, Field

from portal.core.actors import Actor
from portal.core.authentication import new_secret, secret_digest
from portal.core.models import Invitation, Membership, Project
from portal.core.pagination import Paged, Pagination, page_of
from portal.core.people.schemas import Email
from portal.core.people.verification import is_verified, may_hold_role, require_may_hold_role, role_is_usable
from portal.core.registry.arguments import Arguments
from portal.core.registry.operation import ForAdmins, FromRow, Plan, Read, Write, register
from portal.core.scopes import ROLE_SCOPES, Role
from replayproof.common.refusals import Refusal, not_found

INVITATION_LIFETIME = timedelta(days=7)
# Higher apps register functions that say, for the preview, what a new role or a removal (None) affects.
ROLE_EFFECTS: list[Callable[[Membership, Role | None], list[str]]] = []


class MemberView(BaseModel):
    email: str
    role: Role
    created_at: datetime
    address_verified: bool | None = Field(
        None, description="False while only an invitation's link says whose account it is."
    )
    waiting: bool | None = Field(None, description="True if the role opens nothing until that is verified.")

    @classmethod
    def of(cls, membership: Membership) -> Self:
        return cls(
            email=membership.user.email,
            role=Role(membership.role),
            created_at=membership.created_at,
            address_verified=is_verified(membership.user),
            waiting=not may_hold_role(membership.project, membership.user),
        )


class Members(BaseModel):
    members: list[MemberView]
    pagination: Pagination


@register
class ListMembers(ForAdmins, Read[Paged, Members]):
    """List the project's people and their roles, newest first."""

    name = "list_members"
    route = "/members"
    command = "people list"
    columns = ("email", "role", "created_at")

    def read(self, actor: Actor, arguments: Paged) -> Members:
        members = (
            Membership.of(actor.project)
            .select_related("project", "user")
            .prefetch_related("user__emailaddress_set")
        )
        rows, pagination = page_of(members, actor, arguments)
        return Members(members=[MemberView.of(row) for row in rows], pagination=pagination)


class MemberRef(Arguments):
    email: Email


class NewRole(MemberRef):
    role: Role


@register
class SetMemberRole(ForAdmins, Write[NewRole, MemberView]):
    """Change a member's role."""

    name = "set_member_role"
    method = "PUT"
    route = "/members"
    command = "people set-role"

    def plan(self, actor: Actor, arguments: NewRole) -> Plan:
        member = _member(actor, arguments)
        if ROLE_SCOPES[arguments.role] > ROLE_SCOPES[member.role]:
            require_may_hold_role(actor.project, member.user)
        effects = [f"{arguments.email} has the role {arguments.role} from their next request on."]
        effects += _effects_elsewhere(member, arguments.role)
        return Plan(
            before={"email": arguments.email, "role": member.role},
            proposed=arguments.model_dump(mode="json"),
            effects=effects + ([] if arguments.role == Role.ADMIN else _plan_stepping_down(member)),
        )

    def apply(self, actor: Actor, arguments: NewRole) -> MemberView:
        member = _member(actor, arguments)
        member.role = arguments.role
        member.save()
        if arguments.role != Role.ADMIN:
            _close_invitations_from(member)
        return MemberView.of(member)

    def summarise(self, arguments: NewRole, receipt: MemberView) -> str:
        return f"Gave {receipt.email} the role {receipt.role}."


@register
class RemoveMember(ForAdmins, Write[MemberRef, MemberView]):
    """Remove a person from the project."""

    name = "remove_member"
    route = "/members/remove"
    command = "people remove"

    def plan(self, actor: Actor, arguments: MemberRef) -> Plan:
        member = _member(actor, arguments)
        return Plan(
            before={"email": arguments.email, "role": member.role},
            proposed={"email": arguments.email, "role": None},
            effects=[
                f"{arguments.email} loses access to this project.",
                *_effects_elsewhere(member, None),
                *_plan_stepping_down(member),
            ],
        )

    def apply(self, actor: Actor, arguments: MemberRef) -> MemberView:
        member = _member(actor, arguments)
        _close_invitations_from(member)
        member.delete()
        return MemberView.of(member)

    def summarise(self, arguments: MemberRef, receipt: MemberView) -> str:
        return f"Removed {receipt.email} from the project."


def _member(actor: Actor, arguments: MemberRef) -> Membership:
    if member := Membership.of(actor.project).filter(user__email=arguments.email).first():
        return member
    raise not_found("member with this address", "Invite them first.", field="email")


def _effects_elsewhere(member: Membership, role: Role | None) -> list[str]:
    return [effect for effects_of in ROLE_EFFECTS for effect in effects_of(member, role)]


def _plan_stepping_down(member: Membership) -> list[str]:
    if member.role != Role.ADMIN:
        return []
    admins = Membership.of(member.project).filter(role_is_usable(), role=Role.ADMIN)
    if not admins.exclude(pk=member.pk).exists():
        message = "This is the project's only admin. Make someone else an admin first."
        raise Refusal("last_admin", message, 409, field="role")
    return ["Their open invitations are withdrawn. Keys that they created keep working until revoked."]


def _close_invitations_from(member: Membership) -> None:
    # A former admin has seen the links that they made, and could use one to come back.
    _open_invitations(member.project).filter(created_by=member.user.email).update(closed_at=timezone.now())


def _open_invitations(project: Project) -> QuerySet[Invitation]:
    return Invitation.of(project).filter(Invitation.is_open())


class InvitationView(FromRow):
    invitation_id: UUID
    email: str
    role: Role
    created_by: str
    expires_at: datetime


class Invitations(BaseModel):
    invitations: list[InvitationView]
    pagination: Pagination


@register
class ListInvitations(ForAdmins, Read[Paged, Invitations]):
    """List the invitations that can still be accepted, newest first."""

    name = "list_invitations"
    route = "/invitations"
    command = "invitations list"
    columns = ("invitation_id", "email", "role", "expires_at")

    def read(self, actor: Actor, arguments: Paged) -> Invitations:
        rows, pagination = page_of(_open_invitations(actor.project), actor, arguments)
        return Invitations(invitations=list(map(InvitationView.model_validate, rows)), pagination=pagination)


class NewInvitation(Arguments):
    email: Email
    role: Role


class CreatedInvitation(InvitationView):
    url: str | None = Field(None, description="Shown once: null when this receipt is asked for again.")


@register
class CreateInvitation(ForAdmins, Write[NewInvitation, CreatedInvitation]):
    """Make a link that lets one person join the project. No mail is sent: pass the link on yourself."""

    name = "create_invitation"
    route = "/invitations"
    command = "invitations create"
    secret_fields = ("url",)

    def plan(self, actor: Actor, arguments: NewInvitation) -> Plan:
        if Membership.of(actor.project).filter(user__email=arguments.email).exists():
            message = "This person is already a member. Change their role instead."
            raise Refusal("already_member", message, 409, field="email")
        effects = [
            f"You get a link that works once, for {INVITATION_LIFETIME.days} days. No mail is sent.",
            "Any earlier link for this address stops working.",
            # Said for every address. Otherwise it would reveal who has an account in another project.
            "If the address has an unverified account from another project's invitation, the link waits "
            "until it is verified, and tells its holder how.",
        ]
        return Plan(before=None, proposed=arguments.model_dump(mode="json"), effects=effects)

    def apply(self, actor: Actor, arguments: NewInvitation) -> CreatedInvitation:
        now, secret = timezone.now(), new_secret()
        _open_invitations(actor.project).filter(email=arguments.email).update(closed_at=now)
        invitation = Invitation(
            project=actor.project,
            digest=secret_digest(secret),
            created_by=actor.label,
            expires_at=now + INVITATION_LIFETIME,
            **arguments.model_dump(),
        )
        invitation.save()
        url = actor.base_url + reverse("invitation", args=[secret])
        return CreatedInvitation.model_validate(invitation).model_copy(update={"url": url})

    def summarise(self, arguments: NewInvitation, receipt: CreatedInvitation) -> str:
        return f"Invited {receipt.email} as {receipt.role}."


class InvitationRef(Arguments):
    invitation_id: UUID


@register
class RevokeInvitation(ForAdmins, Write[InvitationRef, InvitationView]):
    """Withdraw an invitation that has not been accepted."""

    name = "revoke_invitation"
    method = "DELETE"
    route = "/invitations/{invitation_id}"
    command = "invitations revoke"

    def plan(self, actor: Actor, arguments: InvitationRef) -> Plan:
        email = _open_invitation(actor, arguments).email
        return Plan(
            before={"email": email, "state": "open"},
            proposed={"email": email, "state": "withdrawn"},
            effects=["The link stops working."],
        )

    def apply(self, actor: Actor, arguments: InvitationRef) -> InvitationView:
        invitation = _open_invitation(actor, arguments)
        invitation.closed_at = timezone.now()
        invitation.save()
        return InvitationView.model_validate(invitation)

    def summarise(self, arguments: InvitationRef, receipt: InvitationView) -> str:
        return f"Withdrew the invitation for {receipt.email}."


def _open_invitation(actor: Actor, arguments: InvitationRef) -> Invitation:
    if invitation := _open_invitations(actor.project).filter(invitation_id=arguments.invitation_id).first():
        return invitation
    raise not_found("such open invitation", "It may have been accepted or withdrawn, or have expired.")
