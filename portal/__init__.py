"""The portal's own packages, which stand at both ends of the import order.

    portal.site                           top: settings, URLs, REST and MCP. It may import every app
      replays, annotations, evals         the apps, each in its own top-level folder
    portal.runs                           stored runs, which every app builds on
    portal.core                           projects, people, keys and the registry of operations
    portal.traces, .gateway and .stats    bottom: libraries with no Django

Only the command imports `portal.site`. import-linter checks the order, as `pyproject.toml` states it.
"""
