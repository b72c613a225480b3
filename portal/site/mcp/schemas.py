"""An operation's schemas, cut down to what helps a model. The operation itself checks the rest."""

from typing import Any

from portal.core.registry.operation import Operation, Read

Schema = dict[str, Any]

_KEPT = {"type", "description", "enum", "const", "required", "format", "default", "minimum", "maximum"}
_STEERING = {
    "project_id": {"type": "string", "description": "Only for a person in several projects."},
    "part": {"type": "string", "description": "From `shortened`, to read on."},
}
_WRITE_STEERING = {
    "confirm_token": {"type": "string", "description": "Omit to preview. Send the preview's to apply."},
    "idempotency_key": {"type": "string", "description": "Your own; makes a repeat safe."},
}
_PREVIEW = {
    "type": "object",
    "properties": {
        "details": {"type": "object"},
        "confirm_token": {"type": "string"},
        "expires_at": {"type": "string"},
    },
}
_PIECES = {"shortened": {"type": "array"}, "part": {"type": "object"}}


def steering(operation: Operation[Any, Any]) -> Schema:
    """The arguments that steer a call and are no argument of its operation."""
    return _STEERING if isinstance(operation, Read) else _WRITE_STEERING | _STEERING


def input_schema(operation: Operation[Any, Any]) -> Schema:
    whole = operation.input.model_json_schema()
    schema = _compact(whole, whole.get("$defs", {}))
    schema.pop("description", None)
    return schema | {"properties": schema["properties"] | steering(operation)}


def output_schema(operation: Operation[Any, Any]) -> Schema:
    """The answer's own fields. None is required, since a later part or an error has other ones."""
    whole = operation.output.model_json_schema(mode="serialization")
    fields = {name: _kind(field, whole.get("$defs", {})) for name, field in whole["properties"].items()}
    if not isinstance(operation, Read):
        fields = {"preview": _PREVIEW, "receipt": {"type": "object", "properties": fields}}
    return {"type": "object", "properties": fields | _PIECES}


def _compact(schema: Schema, definitions: Schema) -> Schema:
    """With no `$ref` and no null branch, which some clients cannot pass on to their model."""
    schema = _resolved(schema, definitions)
    kept = {
        word: value for word, value in schema.items() if word in _KEPT and value not in (None, "", [], {})
    }
    if "properties" in schema:
        # It would spell out each field as null, which the fields' own schemas no longer allow.
        kept.pop("default", None)
        kept["properties"] = {
            name: _compact(each, definitions) for name, each in schema["properties"].items()
        }
    if "items" in schema:
        kept["items"] = _compact(schema["items"], definitions)
    options = [_compact(option, definitions) for option in schema.get("anyOf") or schema.get("oneOf") or []]
    options = [option for option in options if option.get("type") != "null"]
    if len(options) == 1:
        return options[0] | kept
    return kept | {"anyOf": options} if options else kept


def _kind(schema: Schema, definitions: Schema) -> Schema:
    options = _resolved(schema, definitions).get("anyOf", [schema])
    kinds = list(dict.fromkeys(_resolved(option, definitions).get("type") for option in options))
    if None in kinds:
        return {}
    return {"type": kinds[0] if len(kinds) == 1 else kinds}


def _resolved(schema: Schema, definitions: Schema) -> Schema:
    if "$ref" not in schema:
        return schema
    # A model's docstring is written for programmers; the field's description is for callers.
    target = definitions[schema["$ref"].rpartition("/")[2]]
    return {word: value for word, value in target.items() if word != "description"} | schema
