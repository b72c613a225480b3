"""Prints the manual's table of operations."""

from typing import Any

from django.core.management import BaseCommand

from portal.core.actors import ActorKind
from portal.core.registry.operation import OPERATIONS, Operation
from portal.site.mcp.tools import DESCRIPTIONS
from portal.site.openapi import plain_route

_HEAD = """\
# Operations

`make catalogue` writes this page from the registry. Routes are under `/api/v1`: see the [API](api.md).
[Commands](commands.md) follow `replayproof`. An [MCP tool](mcp.md) also needs `mcp:read` for a `GET`, and
`mcp:write` for the rest. An operation marked "a person" refuses keys and connected agents.

| Operation | Route | Scopes | Command | MCP tool |
|---|---|---|---|---|
"""


def operations_table() -> str:
    ordered = sorted(OPERATIONS.values(), key=lambda each: (each.route, each.method))
    return _HEAD + "".join(f"| {' | '.join(_cells(operation))} |\n" for operation in ordered)


def _cells(operation: Operation[Any, Any]) -> list[str]:
    needs = [f"`{scope}`" for scope in operation.scopes]
    if ActorKind.KEY not in operation.actor_kinds:
        needs.append("a person")
    return [
        operation.name,
        f"`{operation.method} {plain_route(operation).removeprefix('/api/v1')}`",
        ", ".join(needs),
        f"`{operation.command}`" if operation.command else "none",
        f"`{operation.name}`" if operation.name in DESCRIPTIONS else "none",
    ]


class Command(BaseCommand):
    help = "Print the table of operations, for docs/reference/operations.md."

    def handle(self, *args: Any, **options: Any) -> str:
        return operations_table()
