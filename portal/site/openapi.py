"""Fills in the OpenAPI document from each operation's own input and output models."""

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

REFUSALS = {
    "400": "The request is malformed, or a field is wrong.",
    "401": "There is no usable key or session.",
    "402": "The money limit does not cover the call.",
    "403": "The caller may not do this.",
    "404": "There is no such project or object.",
    "409": "The request does not fit what is stored.",
    "410": "The content was erased. The message says when and why.",
    "413": "The request is past a size limit.",
    "422": "The run or conversation cannot be scored, or the judge gave no verdict.",
    "429": "The rate limit is reached (`rate_limited`), or a daily limit is used up.",
    "503": "A fault that may pass, such as a busy database.",
}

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
    refusals = {status: _json(cause, refs[Error, "serialization"]) for status, cause in REFUSALS.items()}
    refusals["401"]["headers"] = {"WWW-Authenticate": {"required": True, "schema": {"type": "string"}}}
    refusals["429"]["headers"] = _retry_after("Seconds to wait. Sent with `rate_limited`.", required=False)
    refusals["503"]["headers"] = _retry_after("Seconds to wait.", required=True)
    for operation in OPERATIONS.values():
        given, answer = refs[operation.input, "validation"], refs[operation.output, "serialization"]
        model = top["$defs"][given["$ref"].rpartition("/")[2]]
        fields, required = model["properties"], model.get("required", [])
        in_path = path_fields(operation)
        entry = document["paths"][plain_route(operation)][operation.method.lower()]
        entry["summary"] = operation.__doc__
        entry["description"] = f"Needs {', '.join(f'`{scope}`' for scope in operation.scopes)}."
        entry["tags"] = [operation.route.split("/")[1]]
        entry["parameters"] = [_parameter(name, "path", fields[name], required=True) for name in in_path]
        if isinstance(operation, Read):
            entry["parameters"] += [
                _parameter(name, "query", fields[name], required=name in required)
                for name in fields
                if name not in in_path
            ]
        else:
            entry["parameters"] += [
                _text("confirm_token", "query", "From the preview. With it, the write is applied."),
                _text("Idempotency-Key", "header", "Makes a create or an append safe to repeat."),
            ]
            if fields.keys() - in_path:
                body = _without(in_path, model) if in_path else given
                entry["requestBody"] = _json("", body) | {"required": bool({*required} - {*in_path})}
            either = [
                _object_with("preview", refs[Preview, "serialization"]),
                _object_with("receipt", answer),
            ]
            answer = _object_with("structuredContent", {"oneOf": either})
        entry["parameters"].append(_text("project_id", "query", "For a person who is in several projects."))
        entry["responses"] = {"200": _json("Done.", answer), **refusals}


def _parameter(name: str, place: str, schema: Schema, *, required: bool = False) -> Schema:
    # A URL cannot say null: the parameter is left out instead.
    options = [option for option in schema.get("anyOf", [schema]) if option.get("type") != "null"]
    described = {"description": schema["description"]} if "description" in schema else {}
    # With a plain schema, a client would send each of an object's keys as a parameter of its own.
    form = _json("", options[0]) if options[0].get("type") == "object" else {"schema": options[0]}
    return {"name": name, "in": place, "required": required, **form, **described}


def _without(names: list[str], model: Schema) -> Schema:
    return model | {
        "properties": {name: field for name, field in model["properties"].items() if name not in names},
        "required": [name for name in model.get("required", []) if name not in names],
    }


def _retry_after(description: str, *, required: bool) -> Schema:
    seconds = {"type": "integer", "minimum": 1}
    return {"Retry-After": {"description": description, "required": required, "schema": seconds}}


def _text(name: str, place: str, description: str) -> Schema:
    return _parameter(name, place, {"type": "string", "description": description})


def _object_with(name: str, schema: Schema) -> Schema:
    return {"type": "object", "properties": {name: schema}, "required": [name]}


def _json(description: str, schema: Schema) -> Schema:
    return {"description": description, "content": {"application/json": {"schema": schema}}}
