"""Where an MCP client learns how to connect: RFC 9728 for /mcp, and RFC 8414 for its OAuth server."""

from typing import Any

from django.urls import reverse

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
