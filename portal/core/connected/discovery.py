"""Where an MCP client learns how to connect."""

RESOURCE_METADATA = "/.well-known/oauth-protected-resource/mcp"


def challenge(base_url: str) -> str:
    """The WWW-Authenticate value for a 401 from /mcp."""
    return f'Bearer resource_metadata="{base_url}{RESOURCE_METADATA}"'
