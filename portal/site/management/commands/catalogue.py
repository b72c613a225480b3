"""Prints the operations as plain data, so that the command line can offer them without importing Django."""

import json
from collections.abc import Iterator
from typing import Any

from django.core.management import BaseCommand

from portal.core.actors import ActorKind
from portal.core.registry.operation import OPERATIONS, Operation, Read
from portal.site.openapi import plain_route


def catalogue() -> list[dict[str, Any]]:
    offered = [operation for operation in OPERATIONS.values() if operation.command]
    return [_entry(operation) for operation in sorted(offered, key=lambda each: each.command or "")]


def _entry(operation: Operation[Any, Any]) -> dict[str, Any]:
    schema = operation.input.model_json_schema()
    people_only = ActorKind.KEY not in operation.actor_kinds
    needs = "`replayproof login` and " * people_only + ", ".join(operation.scopes)
    return {
        "command": operation.command,
        "help": f"{operation.__doc__} Needs {needs}.",
        "people_only": people_only,
        "exports": operation.output.model_fields.keys() >= {"content", "pagination"},
        "method": operation.method,
        "route": plain_route(operation),
        "columns": list(operation.columns) if isinstance(operation, Read) else [],
        "fields": list(_fields(schema, schema.get("$defs", {}), [])),
    }


def _fields(
    model: dict[str, Any], definitions: dict[str, Any], path: list[str], required: bool = True
) -> Iterator[dict[str, Any]]:
    """Nested objects are flattened: each of their fields becomes a flag."""
    for name, field in model["properties"].items():
        shape = next(option for option in field.get("anyOf", [field]) if option.get("type") != "null")
        shape = _resolved(shape, definitions)
        if "properties" in shape:
            yield from _fields(shape, definitions, [*path, name], name in model.get("required", []))
            continue
        item = _resolved(shape.get("items", {}), definitions)
        yield {
            "path": [*path, name],
            "type": "json" if "object" in (shape["type"], item.get("type")) else shape["type"],
            "required": required and name in model.get("required", []),
            "choices": shape.get("enum") or item.get("enum", []),
            "verbatim": field.get("x-verbatim", False),
            "help": field.get("description", ""),
        }


def _resolved(shape: dict[str, Any], definitions: dict[str, Any]) -> dict[str, Any]:
    found: dict[str, Any] = definitions[shape["$ref"].rpartition("/")[2]] if "$ref" in shape else shape
    return found


class Command(BaseCommand):
    help = "Print the CLI's catalogue of operations, for replayproof/cli/catalogue.json."

    def handle(self, *args: Any, **options: Any) -> str:
        return json.dumps(catalogue(), indent=1)
