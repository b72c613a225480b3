"""The MCP server at `/mcp`, which offers the everyday operations as tools.

`asgi` stands in front of Django and authenticates each request itself, because a 401 or a 429 must be an HTTP
status and not a tool's answer. It then hands the request to `server`, which is the official SDK in stateless
mode. The SDK takes a second to import, so that happens at the first authenticated request.

`tools` lists which operations are tools, with their descriptions for a model, and calls them through the same
`invoke` as REST. `truncation` keeps each answer small enough for a model's context.
"""
