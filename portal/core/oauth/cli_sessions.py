"""Command-line sessions, which are the access tokens of the built-in OAuth client and of no other."""

from datetime import timedelta
from typing import Any, Literal

from allauth.idp.oidc.models import Client, Token
from django.db import transaction
from django.utils import timezone

from portal.core.actors import Channel
from portal.core.audit.log import audit_sign_in_change
from replayproof.common.refusals import Refusal
from replayproof.common.wire import LOGIN_CLIENT_ID

LIFETIME = timedelta(hours=12)
# Ended sessions are kept this long, to tell their holder why they ended.
ENDED_SESSIONS_KEPT = timedelta(days=30)


def ensure_client() -> None:
    defaults = {
        "name": "Replayproof command line",
        "type": Client.Type.PUBLIC,
        "grant_types": Client.GrantType.DEVICE_CODE,
        "response_types": "",
        "scopes": "person",
        "default_scopes": "person",
        # No password hashes to this.
        "secret": "!",
    }
    Client.objects.get_or_create(id=LOGIN_CLIENT_ID, defaults=defaults)


def sessions() -> Any:
    return Token.objects.filter(client_id=LOGIN_CLIENT_ID, type=Token.Type.ACCESS_TOKEN).select_related(
        "user"
    )


def find_session(secret: str) -> Token | None:
    return sessions().by_value(secret).first()


def state_of(session: Token) -> Literal["active", "expired", "revoked"]:
    if session.is_valid() and "revoked" not in session.data:
        return "active"
    # allauth also ends a token when the password changes or the account is deactivated.
    return "expired" if session.expires_at <= timezone.now() and "revoked" not in session.data else "revoked"


def require_active(session: Token) -> None:
    if (state := state_of(session)) != "active":
        why = "has expired" if state == "expired" else "was revoked, or its account or password has changed"
        raise Refusal(f"session_{state}", f"This login {why}. Run `replayproof login`.", 401)


def begin_session(session: Token, machine: str) -> None:
    """Turn a token that allauth has just issued into a session: a fixed lifetime, and no refresh token."""
    Token.objects.filter(client_id=LOGIN_CLIENT_ID, user=session.user, type=Token.Type.REFRESH_TOKEN).delete()
    session.expires_at = session.created_at + LIFETIME
    session.data["machine"] = "".join(filter(str.isprintable, machine[:80]))
    session.save()
    audit_sign_in_change(session.user, Channel.CLI, "Signed in on the command line.")


@transaction.atomic
def revoke_session(session: Token, channel: Channel) -> None:
    now = timezone.now()
    running = sessions().filter(pk=session.pk, expires_at__gt=now).exclude(data__has_key="revoked")
    if running.update(expires_at=now, data=session.data | {"revoked": True}):
        audit_sign_in_change(session.user, channel, "Revoked a command-line session.")


def delete_ended_sessions() -> None:
    sessions().filter(expires_at__lt=timezone.now() - ENDED_SESSIONS_KEPT).delete()
