"""Fills ninja's OpenAPI document from each operation's own input and output models."""

import re
from typing import Any

from pydantic import BaseModel
from pydantic.json_schema import JsonSchemaMode, models_json_schema

from portal.core.registry.invoke import Preview
from portal.core.registry.operation import OPERATIONS, Operation, Read

DESCRIPTION = (
    "A write without `confirm_token` changes nothing and returns a preview. Repeat the same request with "
    "the preview's token to apply it. Traces go to `POST /v1/traces` as OTLP/HTTP."
)

Schema = dict[str, Any]


class ErrorDetail(BaseModel):
    code: str
    message: str


class Error(BaseModel):
    error: ErrorDetail


def path_fields(operation: Operation[Any, Any]) -> list[str]:
    return re.findall(r"(\w+)}", operation.route)


def plain_route(operation: Operation[Any, Any]) -> str:
    return "/api/v1" + operation.route.replace("{path:", "{")


def describe_operations(document: Schema) -> None:
    models: list[tuple[type[BaseModel], JsonSchemaMode]] = [
        (Preview, "serialization"),
        (Error, "serialization"),
    ]
    for operation in OPERATIONS.values():
        models += [(operation.input, "validation"), (operation.output, "serialization")]
    refs, top = models_json_schema(models, ref_template="#/components/schemas/{model}")
    document["components"] = {
        "schemas": top["$defs"],
        "securitySchemes": {
            "bearer": {"type": "http", "scheme": "bearer"},
            "key": {"type": "apiKey", "in": "header", "name": "X-API-Key"},
        },
    }
    document["security"] = [{"bearer": []}, {"key": []}]
    error = _json("A refusal, with a stable code and what to do next.", refs[Error, "serialization"])
    for operation in OPERATIONS.values():
        given, answer = refs[operation.input, "validation"], refs[operation.output, "serialization"]
        fields = top["$defs"][given["$ref"].rpartition("/")[2]]["properties"]
        in_path = path_fields(operation)
        entry = document["paths"][plain_route(operation)][operation.method.lower()]
        entry["summary"] = operation.__doc__
        entry["description"] = f"Needs {', '.join(f'`{scope}`' for scope in operation.scopes)}."
        entry["tags"] = [operation.route.split("/")[1]]
        entry["parameters"] = [_parameter(name, "path", fields[name]) for name in in_path]
        if isinstance(operation, Read):
            entry["parameters"] += [
                _parameter(name, "query", fields[name]) for name in fields if name not in in_path
            ]
        else:
            entry["parameters"] += [
                _text("confirm_token", "query", "From the preview. With it, the write is applied."),
                _text("Idempotency-Key", "header", "Makes a create or an append safe to repeat."),
            ]
            if fields.keys() - in_path:
                entry["requestBody"] = _json("", given) | {"required": True}
            either = [_holding("preview", refs[Preview, "serialization"]), _holding("receipt", answer)]
            answer = _holding("structuredContent", {"oneOf": either})
        entry["parameters"].append(_text("project_id", "query", "For a person who is in several projects."))
        entry["responses"] = {"200": _json("Done.", answer), "4XX": error, "503": error}


def _parameter(name: str, place: str, schema: Schema) -> Schema:
    # A URL cannot say null: the parameter is left out instead.
    options = [option for option in schema.get("anyOf", [schema]) if option.get("type") != "null"]
    described = {"description": schema["description"]} if "description" in schema else {}
    return {"name": name, "in": place, "required": place == "path", "schema": options[0], **described}


def _text(name: str, place: str, description: str) -> Schema:
    return _parameter(name, place, {"type": "string", "description": description})


def _holding(name: str, schema: Schema) -> Schema:
    return {"type": "object", "properties": {name: schema}, "required": [name]}


def _json(description: str, schema: Schema) -> Schema:
    return {"description": description, "content": {"application/json": {"schema": schema}}}
