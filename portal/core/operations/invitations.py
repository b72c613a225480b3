from datetime import timedelta
from uuid import UUID

from django.urls import reverse
from django.utils import timezone
from pydantic import Field

from portal.core.actors import Actor
from portal.core.administration import ForAdmins
from portal.core.models import Invitation, Membership
from portal.core.registry.arguments import Arguments
from portal.core.registry.operation import Plan, Write, register
from portal.core.schemas import Email, InvitationView
from portal.core.scopes import Role
from portal.core.secrets import new_secret, secret_digest
from replayproof.common.refusals import Refusal, not_found

LIFETIME = timedelta(days=7)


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
    input = NewInvitation
    output = CreatedInvitation
    secret_fields = ("url",)

    def plan(self, actor: Actor, arguments: NewInvitation) -> Plan:
        if Membership.of(actor.project).filter(user__email=arguments.email).exists():
            raise Refusal(
                "already_member", "This person is already a member. Change their role instead.", 409
            )
        effects = [
            f"You get a link that works once, for {LIFETIME.days} days. No mail is sent.",
            "Any earlier link for this address stops working.",
            # For every address, or this would tell who has an account in another project.
            "If the address has an unverified account from another project's invitation, the link waits "
            "until it is verified, and tells its holder how.",
        ]
        return Plan(before=None, proposed=arguments.model_dump(mode="json"), effects=effects)

    def apply(self, actor: Actor, arguments: NewInvitation) -> CreatedInvitation:
        now, secret = timezone.now(), new_secret()
        Invitation.of(actor.project).filter(Invitation.is_open(), email=arguments.email).update(closed_at=now)
        invitation = Invitation(
            project=actor.project,
            digest=secret_digest(secret),
            created_by=actor.label,
            expires_at=now + LIFETIME,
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
    input = InvitationRef
    output = InvitationView

    def plan(self, actor: Actor, arguments: InvitationRef) -> Plan:
        email = _invitation(actor, arguments).email
        return Plan(
            before={"email": email, "state": "open"},
            proposed={"email": email, "state": "withdrawn"},
            effects=["The link stops working."],
        )

    def apply(self, actor: Actor, arguments: InvitationRef) -> InvitationView:
        invitation = _invitation(actor, arguments)
        invitation.closed_at = timezone.now()
        invitation.save()
        return InvitationView.model_validate(invitation)

    def summarise(self, arguments: InvitationRef, receipt: InvitationView) -> str:
        return f"Withdrew the invitation for {receipt.email}."


def _invitation(actor: Actor, arguments: InvitationRef) -> Invitation:
    open_ones = Invitation.of(actor.project).filter(Invitation.is_open())
    if invitation := open_ones.filter(invitation_id=arguments.invitation_id).first():
        return invitation
    raise not_found("such open invitation", "It may have been accepted or withdrawn, or have expired.")
