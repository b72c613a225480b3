from collections.abc import Callable

from django.utils import timezone

from portal.core.actors import Actor
from portal.core.administration import ForAdmins
from portal.core.models import Invitation, Membership
from portal.core.ownership import require_counts_in, role_counts
from portal.core.registry.arguments import Arguments
from portal.core.registry.operation import Plan, Write, register
from portal.core.schemas import Email, MemberView
from portal.core.scopes import ROLE_SCOPES, Role
from replayproof.common.refusals import Refusal, not_found

# Where a higher app says what a member's new role, or their removal, does to its work.
ROLE_EFFECTS: list[Callable[[Membership, Role | None], list[str]]] = []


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
    input = NewRole
    output = MemberView

    def plan(self, actor: Actor, arguments: NewRole) -> Plan:
        member = _member(actor, arguments)
        if ROLE_SCOPES[arguments.role] > ROLE_SCOPES[member.role]:
            require_counts_in(actor.project, member.user)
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
    input = MemberRef
    output = MemberView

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
    raise not_found("member with this address", "Invite them first.")


def _effects_elsewhere(member: Membership, role: Role | None) -> list[str]:
    return [effect for effects_of in ROLE_EFFECTS for effect in effects_of(member, role)]


def _plan_stepping_down(member: Membership) -> list[str]:
    if member.role != Role.ADMIN:
        return []
    if (
        not Membership.of(member.project)
        .filter(role_counts(), role=Role.ADMIN)
        .exclude(pk=member.pk)
        .exists()
    ):
        raise Refusal(
            "last_admin", "This is the project's only admin. Make someone else an admin first.", 409
        )
    return ["Their open invitations are withdrawn. Keys that they created keep working until revoked."]


def _close_invitations_from(member: Membership) -> None:
    # They saw those links, and could use one to come back.
    theirs = Invitation.of(member.project).filter(Invitation.is_open(), created_by=member.user.email)
    theirs.update(closed_at=timezone.now())
