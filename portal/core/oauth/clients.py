"""How an MCP client finds this OAuth server (RFC 9728, RFC 8414) and registers with it (RFC 7591).

Anyone may register, so a registration is small and grants nothing. allauth's own registration endpoint is not
used, because it would store any redirect URI, grant type and other metadata that it is sent.
"""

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
# Only the scopes that MCP tools need. Granting another would silently widen the agent once a tool used it.
AGENT_SCOPES = [
    Scope.TRACES_READ,
    Scope.EVALS_READ,
    Scope.EVALS_WRITE,
    Scope.SCORES_READ,
    Scope.MCP_READ,
    Scope.MCP_WRITE,
]
# Tells agents' clients from the command line's client, whose tokens act as a person.
CLIENT_ID_PREFIX = "agent-"
MAX_REGISTRATION_BYTES = 16 * 2**10
MAX_UNUSED = 1000
UNUSED_LIFETIME = timedelta(days=7)
NAME_LENGTH = 60
# Asking for these is refused. Other unknown scopes are ignored, since clients often add `offline_access`.
NEVER_GRANTED = {"person", "project:admin"}

LOOPBACK = {"127.0.0.1", "::1", "localhost"}
MAX_REDIRECT_LENGTH = 500
# Apps choose their URI schemes freely, so this lists the ones that mean something to a browser or system.
_NOT_AN_APP = re.compile(
    r"about|blob|chrome.*|content|data|dav|davs|file|filesystem|ftps?|gopher|intent|jar|javascript|ldaps?"
    r"|mailto|microsoft-edge|ms-.*|nfs|search(-ms)?|sftp|smb|sms|ssh|tel|telnet|vbscript|view-source|wss?"
    r"|googlechromes?|x-safari-.*"
)
# ASCII with no space, backslash, quote or fragment: a browser and `urlsplit` then agree on the host.
_PLAIN = re.compile(r"[a-z][a-z0-9+.-]{1,63}:/([A-Za-z0-9._~:/?@!$&()+,;=\[\]-]|%[0-9A-Fa-f]{2})+")
_HOST = re.compile(r"([A-Za-z0-9._-]{1,253}|\[[0-9A-Fa-f:]{2,39}\])(:[0-9]{1,5})?")


def challenge(base_url: str) -> str:
    """The WWW-Authenticate value for a 401 from /mcp."""
    return f'Bearer resource_metadata="{base_url}{RESOURCE_METADATA}"'


def resource(base_url: str) -> str:
    return f"{base_url}/mcp"


def names_other_resource(given: list[str], base_url: str) -> bool:
    """Whether a `resource` parameter (RFC 8707) names anything but /mcp, which is also the default."""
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
    """The URI as it is stored and compared. A local program listens on any free port (RFC 8252)."""
    parts = urlsplit(uri)
    if parts.scheme == "http" and parts.port:
        return uri.replace(parts.netloc, parts.netloc.rpartition(":")[0], 1)
    return uri


def describe_destination(uri: str) -> str:
    """Where the code will go, for the consent page. A client can make up its name, but not this."""
    parts = urlsplit(uri)
    if parts.scheme not in ("http", "https"):
        return f"the app that opens {parts.scheme}: links"
    return f"{parts.netloc} (a local program)" if parts.hostname in LOOPBACK else parts.netloc.lower()


def _check_redirect(uri: str) -> str:
    if not is_allowed_redirect(uri):
        raise ValueError(
            "Use https, http on 127.0.0.1, [::1] or localhost, or an app's own scheme, in at most "
            f"{MAX_REDIRECT_LENGTH} ASCII characters and with no user name, wildcard or fragment."
        )
    return uri


def _check_grant_types(grant_types: list[str]) -> list[str]:
    if "authorization_code" not in grant_types:
        raise ValueError("Only authorization_code and refresh_token are served. A script uses an API key.")
    return grant_types


def _check_scope(scope: str) -> str:
    if barred := NEVER_GRANTED.intersection(scope.split()):
        raise ValueError(f"No agent can have {min(barred)}. Choose from {', '.join(AGENT_SCOPES)}.")
    return scope


class Registration(BaseModel):
    """The part of a registration request that is used. Anything else that a client sends is dropped."""

    redirect_uris: list[Annotated[str, AfterValidator(_check_redirect)]] = Field(min_length=1, max_length=10)
    client_name: str | None = None
    grant_types: Annotated[list[str], AfterValidator(_check_grant_types)] | None = None
    scope: Annotated[str, AfterValidator(_check_scope)] | None = None

    @property
    def name(self) -> str:
        printable = "".join(filter(str.isprintable, " ".join((self.client_name or "").split())))
        return printable[:NAME_LENGTH].strip() or "Unnamed"


@transaction.atomic
def register_client(registration: Registration) -> dict[str, Any]:
    # Delete the oldest unused clients to make room, so that a flood of registrations cannot block others.
    surplus = _unused().order_by("-created_at").values_list("pk", flat=True)[MAX_UNUSED - 1 :]
    _delete_unless_locked(_unused().filter(pk__in=list(surplus)))
    # No password hashes to this secret.
    client = Client(
        id=CLIENT_ID_PREFIX + uuid4().hex, name=registration.name, type=Client.Type.PUBLIC, secret="!"
    )
    client.set_redirect_uris([without_loopback_port(uri) for uri in registration.redirect_uris])
    client.set_grant_types(GRANT_TYPES)
    client.set_scopes(AGENT_SCOPES)
    client.save()
    return {
        "client_id": client.id,
        "client_id_issued_at": int(client.created_at.timestamp()),
        "client_name": client.name,
        "redirect_uris": registration.redirect_uris,
        "grant_types": GRANT_TYPES,
        "response_types": ["code"],
        "token_endpoint_auth_method": "none",
    }


def registered() -> Any:
    return Client.objects.filter(id__startswith=CLIENT_ID_PREFIX)


def find_client(client_id: str, *, lock: bool = False) -> Client | None:
    """Find an agent's client. Locking it makes its codes and refresh tokens be redeemed one at a time."""
    if not (client_id.isascii() and client_id.removeprefix(CLIENT_ID_PREFIX).isalnum()):
        return None
    return (registered().select_for_update() if lock else registered()).filter(id=client_id).first()


@transaction.atomic
def delete_unused_clients() -> None:
    _delete_unless_locked(_unused().filter(created_at__lt=timezone.now() - UNUSED_LIFETIME))


def _unused() -> Any:
    return registered().filter(~Exists(Token.objects.filter(client=OuterRef("pk"))))


def _delete_unless_locked(clients: Any) -> None:
    # A locked client is skipped, because a person is approving it right now.
    free = list(clients.select_for_update(skip_locked=True).values_list("pk", flat=True))
    _unused().filter(pk__in=free).delete()
