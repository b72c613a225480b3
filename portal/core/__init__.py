"""The bottom Django app, which every other app builds on: projects, who may act in them, and how they act.

A request is authenticated as an `Actor` in one project (`authentication.py`, `actors.py`, `scopes.py`). The
actor calls an operation through `registry/`, which REST, MCP, the command line and pages all share. `pages/`
holds what every app's pages use, and `background.py` what every app's workers use.
"""

FEATURES = ("people", "keys", "oauth", "audit", "limits")
