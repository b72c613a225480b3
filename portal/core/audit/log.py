"""Changes to how a person signs in concern every project that they belong to."""

from typing import Any

from allauth.account.signals import password_changed, password_set
from allauth.mfa.signals import authenticator_added, authenticator_removed, authenticator_reset
from allauth.socialaccount.signals import social_account_added, social_account_removed
from django.dispatch import Signal, receiver
from django.http import HttpRequest

from portal.core.actors import Actor, Channel, person_actor
from portal.core.models import AuditEntry, Membership, User
from portal.core.registry.operation import OPERATIONS

# These write a row for each request, which would bury the rest, so lists show them only when asked.
INGEST, LEASING = "ingest_traces", "lease_review_items"

# What is audited of people and their access, and is no operation.
_ACCESS_EVENTS = (
    "create_project",
    "accept_invitation",
    "change_sign_in",
    "create_sign_in_link",
    "connect_agent",
    "set_allowance",
)


def about_access(operation: str) -> bool:
    """Whether it concerns the portal's own people, keys, agents or limits. No erasure changes that record."""
    return operation in _ACCESS_EVENTS or type(OPERATIONS.get(operation)).__module__.startswith(
        "portal.core."
    )


def audit(actor: Actor, operation: str, summary: str, *, before: Any = None, after: Any = None) -> None:
    AuditEntry(
        project=actor.project,
        operation=operation,
        origin=actor.origin,
        actor=actor.label,
        channel=actor.channel,
        summary=summary,
        before=before,
        after=after,
    ).save()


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
