"""Changes to how a person signs in concern every project that they belong to."""

from typing import Any

from allauth.account.signals import password_changed, password_set
from allauth.mfa.signals import authenticator_added, authenticator_removed, authenticator_reset
from allauth.socialaccount.signals import social_account_added, social_account_removed
from django.dispatch import Signal, receiver
from django.http import HttpRequest

from portal.core.actors import Channel, person_actor
from portal.core.audit import audit
from portal.core.models import Membership, User

CHANGES = {
    password_changed: "Changed their password.",
    password_set: "Set a password.",
    authenticator_added: "Added a second factor.",
    authenticator_removed: "Removed a second factor.",
    authenticator_reset: "Replaced their recovery codes.",
    social_account_added: "Connected single sign-on.",
    social_account_removed: "Disconnected single sign-on.",
}


@receiver(list(CHANGES))
def audit_account_change(signal: Signal, request: HttpRequest, **details: Any) -> None:
    user: User = details.get("user") or (details.get("sociallogin") or details["socialaccount"]).user
    audit_sign_in_change(user, Channel.PORTAL, CHANGES[signal])


def audit_sign_in_change(user: User, channel: Channel, summary: str) -> None:
    for membership in Membership.across_projects.filter(user=user).select_related("project", "user"):
        audit(person_actor(membership, channel, ""), "change_sign_in", summary)
