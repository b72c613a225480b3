"""The portal as an OAuth server, on top of django-allauth. It has two kinds of client.

A connected agent is an MCP client that a person lets act in one project. It registers itself (`clients.py`),
gets consent and tokens (`grants.py`), and is then authenticated by them (`agents.py`). It works only at /mcp,
has at most its person's scopes, and never counts as a person.

`replayproof login` uses the device flow (`cli_login.py`) with one built-in client. Its token is a
command-line session (`cli_sessions.py`), which does act as the person, in all of their projects.
"""
