"""Accepts invitations, and issues and redeems one-time sign-in links."""

from datetime import timedelta

from django.db import transaction
from django.urls import reverse
from django.utils import timezone

from portal.core.actors import Channel, person_actor
from portal.core.audit.log import audit
from portal.core.authentication import new_secret, secret_digest
from portal.core.models import Invitation, Membership, SignInLink, User
from portal.core.people.verification import require_may_hold_role, waiting_roles
from replayproof.common.refusals import Refusal

SIGN_IN_LINK_LIFETIME = timedelta(hours=1)

# The session key for the digest of an opened invitation. With it, single sign-on may create the account.
SESSION_INVITATION = "invitation"


def open_invitation(digest: str) -> Invitation:
    open_ones = Invitation.across_projects.filter(Invitation.is_open()).select_related("project")
    if invitation := open_ones.filter(digest=digest).first():
        if waiting_roles().filter(project=invitation.project, user__email=invitation.created_by).exists():
            message = "This invitation waits until its sender's address is verified. Ask another admin."
            raise Refusal("address_unverified", message, 403)
        return invitation
    message = (
        "This invitation was used or withdrawn, or has expired. Ask for a new link, "
        "or sign in if it was you who used it."
    )
    raise Refusal("invitation_closed", message, 404)


@transaction.atomic
def accept_invitation(invitation: Invitation, user: User) -> None:
    """Give the user the role. A new user is saved here, so that a used link leaves no account behind."""
    invitation.project.lock()
    invitation = open_invitation(invitation.digest)
    invitation.closed_at = timezone.now()
    invitation.save()
    if user.pk is None:
        user.invited_to = invitation.project
        user.save()
    require_may_hold_role(invitation.project, user)
    membership, _ = Membership.across_projects.get_or_create(
        project=invitation.project, user=user, defaults={"role": invitation.role}
    )
    actor = person_actor(membership, Channel.PORTAL, "")
    audit(actor, "accept_invitation", f"Joined the project as {membership.role}.")


def new_sign_in_link(user: User, base_url: str) -> str:
    secret, now = new_secret(), timezone.now()
    SignInLink.objects.filter(user=user).delete()
    SignInLink.objects.create(user=user, digest=secret_digest(secret), expires_at=now + SIGN_IN_LINK_LIFETIME)
    return base_url + reverse("sign_in_link", args=[secret])


def spend_sign_in_link(secret: str) -> User:
    links = SignInLink.objects.filter(digest=secret_digest(secret), expires_at__gt=timezone.now())
    link = links.select_related("user").first()
    # If two visitors use the link at once, only the one whose query deletes the row gets in.
    if link is None or links.delete()[0] == 0:
        message = "This link was used or has expired. Get a new one: replayproof admin sign-in-link EMAIL"
        raise Refusal("link_closed", message, 404)
    return link.user
