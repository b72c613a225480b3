"""The top of the portal: its settings, and the adapters between the outside world and the apps.

This package may import every app, and no app imports it. A request passes `metrics` and `overload`, then goes
to `mcp` or, through `wsgi`, to Django, where `urls` routes it to `rest`, the `admin` site or `health`. REST,
MCP, the command line and pages all call the same operation classes, so these modules only translate.
`cluster` and `heartbeats` run the workers. `migrate`, `backup` and `demo` serve the operator's commands.
"""
