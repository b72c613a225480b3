"""Writes the audit log: one row for each applied write, and for each change to how a person signs in."""

from typing import Any

from allauth.account.signals import password_changed, password_set
from allauth.mfa.signals import authenticator_added, authenticator_removed, authenticator_reset
from allauth.socialaccount.signals import social_account_added, social_account_removed
from django.dispatch import Signal, receiver
from django.http import HttpRequest

from portal.core.actors import Actor, Channel, person_actor
from portal.core.models import AuditEntry, Membership, User
from portal.core.registry.operation import OPERATIONS

# These write a row for each request, so a list leaves them out unless it is filtered by them.
INGEST, LEASING = "ingest_traces", "lease_review_items"

# Audited changes to people and their access that are not made by a registered operation.
_ACCESS_EVENTS = (
    "create_project",
    "accept_invitation",
    "change_sign_in",
    "create_sign_in_link",
    "connect_agent",
    "set_allowance",
)


def about_access(operation: str) -> bool:
    """Whether the operation concerns people, keys, agents or limits. An erasure leaves its rows alone."""
    # Those are exactly the operations whose classes are defined under `portal.core`.
    module = type(OPERATIONS.get(operation)).__module__
    return operation in _ACCESS_EVENTS or module.startswith("portal.core.")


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


SIGN_IN_CHANGES = {
    password_changed: "Changed their password.",
    password_set: "Set a password.",
    authenticator_added: "Added a second factor.",
    authenticator_removed: "Removed a second factor.",
    authenticator_reset: "Replaced their recovery codes.",
    social_account_added: "Connected single sign-on.",
    social_account_removed: "Disconnected single sign-on.",
}


@receiver(list(SIGN_IN_CHANGES))
def audit_account_change(signal: Signal, request: HttpRequest, **details: Any) -> None:
    user: User = details.get("user") or (details.get("sociallogin") or details["socialaccount"]).user
    audit_sign_in_change(user, Channel.PORTAL, SIGN_IN_CHANGES[signal])


def audit_sign_in_change(user: User, channel: Channel, summary: str) -> None:
    """A change to an account concerns every project of its person, so each of them gets a row."""
    for membership in Membership.across_projects.filter(user=user).select_related("project", "user"):
        audit(person_actor(membership, channel, ""), "change_sign_in", summary)
