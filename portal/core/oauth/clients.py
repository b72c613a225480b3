"""Where an MCP client learns how to connect: RFC 9728 for /mcp, and RFC 8414 for its OAuth server."""

import re
from datetime import timedelta
from typing import Annotated, Any
from urllib.parse import urlsplit
from uuid import uuid4

from allauth.idp.oidc.models import Client, Token
from django.db import transaction
from django.db.models import Exists, OuterRef
from django.urls import reverse
from django.utils import timezone
from oauthlib.uri_validate import is_absolute_uri  # type: ignore[import-untyped]
from pydantic import AfterValidator, BaseModel, Field

from portal.core.scopes import Scope

RESOURCE_METADATA = "/.well-known/oauth-protected-resource/mcp"
GRANT_TYPES = ["authorization_code", "refresh_token"]
# Those that an agent's tools need. Another would do nothing today, and widen the agent unasked once it did.
AGENT_SCOPES = [
    Scope.TRACES_READ,
    Scope.EVALS_READ,
    Scope.EVALS_WRITE,
    Scope.SCORES_READ,
    Scope.MCP_READ,
    Scope.MCP_WRITE,
]


def challenge(base_url: str) -> str:
    """The WWW-Authenticate value for a 401 from /mcp."""
    return f'Bearer resource_metadata="{base_url}{RESOURCE_METADATA}"'


def resource(base_url: str) -> str:
    return f"{base_url}/mcp"


def names_other_resource(given: list[str], base_url: str) -> bool:
    """RFC 8707. Naming none means /mcp, the only one there is."""
    return any(each.removesuffix("/").lower() != resource(base_url).lower() for each in given if each)


def resource_metadata(base_url: str) -> dict[str, Any]:
    return {
        "resource": resource(base_url),
        "resource_name": "Replayproof",
        "authorization_servers": [base_url],
        "scopes_supported": AGENT_SCOPES,
        "bearer_methods_supported": ["header"],
    }


def server_metadata(base_url: str) -> dict[str, Any]:
    """Client ID metadata documents are not offered: the server would have to fetch a client's URL."""
    return {
        "issuer": base_url,
        "authorization_endpoint": base_url + reverse("connect_agent"),
        "token_endpoint": base_url + reverse("oauth_token"),
        "registration_endpoint": base_url + reverse("oauth_register"),
        "revocation_endpoint": base_url + reverse("oauth_revoke"),
        "scopes_supported": AGENT_SCOPES,
        "response_types_supported": ["code"],
        "response_modes_supported": ["query"],
        "grant_types_supported": GRANT_TYPES,
        "code_challenge_methods_supported": ["S256"],
        "token_endpoint_auth_methods_supported": ["none"],
        "revocation_endpoint_auth_methods_supported": ["none"],
        "authorization_response_iss_parameter_supported": True,
    }


# MERGED: Where a client may have its authorization code sent.


LOOPBACK = {"127.0.0.1", "::1", "localhost"}
MAX_REDIRECT_LENGTH = 500
# Apps choose their schemes freely, so only those that a browser or the system gives a meaning can be listed.
_NOT_AN_APP = re.compile(
    r"about|blob|chrome.*|content|data|dav|davs|file|filesystem|ftps?|gopher|intent|jar|javascript|ldaps?"
    r"|mailto|microsoft-edge|ms-.*|nfs|search(-ms)?|sftp|smb|sms|ssh|tel|telnet|vbscript|view-source|wss?"
    r"|googlechromes?|x-safari-.*"
)
# ASCII with no space, backslash, quote or fragment: a browser and `urlsplit` then agree on the host.
_PLAIN = re.compile(r"[a-z][a-z0-9+.-]{1,63}:/([A-Za-z0-9._~:/?@!$&()+,;=\[\]-]|%[0-9A-Fa-f]{2})+")
_HOST = re.compile(r"([A-Za-z0-9._-]{1,253}|\[[0-9A-Fa-f:]{2,39}\])(:[0-9]{1,5})?")


def is_allowed_redirect(uri: str) -> bool:
    if len(uri) > MAX_REDIRECT_LENGTH or not _PLAIN.fullmatch(uri) or not is_absolute_uri(uri):
        return False
    try:
        parts = urlsplit(uri)
        if parts.port == 0 or (parts.netloc and not _HOST.fullmatch(parts.netloc)):
            return False
    except ValueError:
        return False
    if parts.scheme == "http":
        return parts.hostname in LOOPBACK
    return bool(parts.hostname) if parts.scheme == "https" else not _NOT_AN_APP.fullmatch(parts.scheme)


def without_loopback_port(uri: str) -> str:
    """A program on the person's computer listens on whichever port is free (RFC 8252)."""
    parts = urlsplit(uri)
    if parts.scheme == "http" and parts.port:
        return uri.replace(parts.netloc, parts.netloc.rpartition(":")[0], 1)
    return uri


def describe_destination(uri: str) -> str:
    """For the person who decides. Unlike its name, a client cannot make this up."""
    parts = urlsplit(uri)
    if parts.scheme not in ("http", "https"):
        return f"the app that opens {parts.scheme}: links"
    return f"{parts.netloc} (a local program)" if parts.hostname in LOOPBACK else parts.netloc.lower()


# MERGED: Dynamic client registration (RFC 7591). Anyone may register, so a registration is small and grants nothing.
# MERGED: allauth's own endpoint would store any redirect URI, grant type and further metadata that it is sent.


# Keeps these apart from the command line's client, whose tokens are a person's.
CLIENT_ID_PREFIX = "agent-"
MAX_REGISTRATION_BYTES = 16 * 2**10
MAX_UNUSED = 1000
UNUSED_LIFETIME = timedelta(days=7)
NAME_LENGTH = 60
# Other scopes that no agent has are ignored, since clients add `offline_access` and the like by habit.
NEVER_GRANTED = {"person", "project:admin"}


def _redirect(uri: str) -> str:
    if not is_allowed_redirect(uri):
        raise ValueError(
            "Use https, http on 127.0.0.1, [::1] or localhost, or an app's own scheme, in at most "
            f"{MAX_REDIRECT_LENGTH} ASCII characters and with no user name, wildcard or fragment."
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
def register_client(asked: Registration) -> dict[str, Any]:
    # The oldest make room, so that a flood cannot close the door on everyone else.
    surplus = _unused().order_by("-created_at").values_list("pk", flat=True)[MAX_UNUSED - 1 :]
    _forget(_unused().filter(pk__in=list(surplus)))
    # No password hashes to this secret.
    client = Client(id=CLIENT_ID_PREFIX + uuid4().hex, name=asked.name, type=Client.Type.PUBLIC, secret="!")
    client.set_redirect_uris([without_loopback_port(uri) for uri in asked.redirect_uris])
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
    return Client.objects.filter(id__startswith=CLIENT_ID_PREFIX)


def find_client(client_id: str, *, lock: bool = False) -> Client | None:
    """Under its lock, a client's codes and refresh tokens are spent one at a time."""
    if not (client_id.isascii() and client_id.removeprefix(CLIENT_ID_PREFIX).isalnum()):
        return None
    return (registered().select_for_update() if lock else registered()).filter(id=client_id).first()


@transaction.atomic
def delete_unused_clients() -> None:
    _forget(_unused().filter(created_at__lt=timezone.now() - UNUSED_LIFETIME))


def _unused() -> Any:
    return registered().filter(~Exists(Token.objects.filter(client=OuterRef("pk"))))


def _forget(clients: Any) -> None:
    # One that is locked is being approved just now.
    free = list(clients.select_for_update(skip_locked=True).values_list("pk", flat=True))
    _unused().filter(pk__in=free).delete()
