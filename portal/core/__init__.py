"""The bottom Django app, which every other app builds on: projects, who may act in them, and how they act.

A request is authenticated as an `Actor` in one project (`authentication.py`, `actors.py`, `scopes.py`). The
actor calls an operation through `registry/`, which REST, MCP, the command line and pages all share. `pages/`
holds what every app's pages use. `background.py` wakes workers for what is too slow for a request.

The app's own features are the Settings pages: `people/`, `keys/`, `oauth/` and `audit/`, and the daily
operation limits in `limits.py`.
"""

FEATURES = ("people", "keys", "oauth", "audit", "limits")
