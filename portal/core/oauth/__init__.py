"""The portal as an OAuth server, on top of django-allauth. It has two kinds of client.

A connected agent is an MCP client that a person lets act in one project. The client finds the server and
registers itself (`clients.py`), the person consents and the client gets tokens (`grants.py`), and each
request is then authenticated as a `ConnectedAgent` (`agents.py`). `views.py` serves these steps. An agent
works only at /mcp, has at most its person's scopes, and never counts as a person.

`replayproof login` uses the device flow (`cli_login.py`) with one built-in client. Its token is a
command-line session (`cli_sessions.py`), which does act as the person, in all of their projects.
"""
