"""Dynamic client registration (RFC 7591). Anyone may register, so a registration is small and grants nothing.

allauth's own endpoint would store any redirect URI, grant type and further metadata that it is sent.
"""

from datetime import timedelta
from typing import Annotated, Any
from uuid import uuid4

from allauth.idp.oidc.models import Client, Token
from django.db import transaction
from django.db.models import Exists, OuterRef
from django.utils import timezone
from pydantic import AfterValidator, BaseModel, Field

from portal.core.connected import redirects
from portal.core.connected.discovery import AGENT_SCOPES, GRANT_TYPES

# Keeps these apart from the command line's client, whose tokens are a person's.
PREFIX = "agent-"
MAX_BYTES = 16 * 2**10
MAX_UNUSED = 1000
UNUSED_LIFETIME = timedelta(days=7)
NAME_LENGTH = 60
# Other scopes that no agent has are ignored, since clients add `offline_access` and the like by habit.
NEVER_GRANTED = {"person", "project:admin"}


def _redirect(uri: str) -> str:
    if not redirects.is_allowed(uri):
        raise ValueError(
            "Use https, http on 127.0.0.1, [::1] or localhost, or an app's own scheme, in at most "
            f"{redirects.MAX_LENGTH} ASCII characters and with no user name, wildcard or fragment."
        )
    return uri


def _grants(asked: list[str]) -> list[str]:
    if "authorization_code" not in asked:
        raise ValueError("Only authorization_code and refresh_token are served. A script uses an API key.")
    return asked


def _scope(asked: str) -> str:
    if barred := NEVER_GRANTED.intersection(asked.split()):
        raise ValueError(f"No agent can have {min(barred)}. Choose from {', '.join(AGENT_SCOPES)}.")
    return asked


class Registration(BaseModel):
    """Whatever else a client sends is dropped, and the answer says what it was given instead."""

    redirect_uris: list[Annotated[str, AfterValidator(_redirect)]] = Field(min_length=1, max_length=10)
    client_name: str | None = None
    grant_types: Annotated[list[str], AfterValidator(_grants)] | None = None
    scope: Annotated[str, AfterValidator(_scope)] | None = None

    @property
    def name(self) -> str:
        printable = "".join(filter(str.isprintable, " ".join((self.client_name or "").split())))
        return printable[:NAME_LENGTH].strip() or "Unnamed"


@transaction.atomic
def register(asked: Registration) -> dict[str, Any]:
    # The oldest make room, so that a flood cannot close the door on everyone else.
    surplus = _unused().order_by("-created_at").values_list("pk", flat=True)[MAX_UNUSED - 1 :]
    _forget(_unused().filter(pk__in=list(surplus)))
    # No password hashes to this secret.
    client = Client(id=PREFIX + uuid4().hex, name=asked.name, type=Client.Type.PUBLIC, secret="!")
    client.set_redirect_uris([redirects.as_registered(uri) for uri in asked.redirect_uris])
    client.set_grant_types(GRANT_TYPES)
    client.set_scopes(AGENT_SCOPES)
    client.save()
    return {
        "client_id": client.id,
        "client_id_issued_at": int(client.created_at.timestamp()),
        "client_name": client.name,
        "redirect_uris": asked.redirect_uris,
        "grant_types": GRANT_TYPES,
        "response_types": ["code"],
        "token_endpoint_auth_method": "none",
    }


def registered() -> Any:
    return Client.objects.filter(id__startswith=PREFIX)


def find_client(client_id: str, *, lock: bool = False) -> Client | None:
    """Under its lock, a client's codes and refresh tokens are spent one at a time."""
    if not (client_id.isascii() and client_id.removeprefix(PREFIX).isalnum()):
        return None
    return (registered().select_for_update() if lock else registered()).filter(id=client_id).first()


@transaction.atomic
def forget_unused_clients() -> None:
    _forget(_unused().filter(created_at__lt=timezone.now() - UNUSED_LIFETIME))


def _unused() -> Any:
    return registered().filter(~Exists(Token.objects.filter(client=OuterRef("pk"))))


def _forget(clients: Any) -> None:
    # One that is locked is being approved just now.
    free = list(clients.select_for_update(skip_locked=True).values_list("pk", flat=True))
    _unused().filter(pk__in=free).delete()
