"""Tool definitions in the JSON shapes of OpenAI, Anthropic, Gemini, Bedrock, MCP and the Vercel AI SDK."""

from collections.abc import Iterable
from typing import Any

from portal.traces.chat import first_of
from portal.traces.reading import ToolDefinition
from portal.traces.values import as_name, safe_value, structured

_SCHEMA_KEYS = (
    *("parameters", "parameters_json_schema", "parametersJsonSchema"),
    *("input_schema", "inputSchema", "params_json_schema"),
)


def definitions_in(value: Any) -> list[ToolDefinition]:
    """Takes one definition or a list, each an object or JSON text. Skips what has no name."""
    found = []
    for tool in _objects(value):
        for item in _objects(first_of(tool, "function_declarations", "functionDeclarations")) or [tool]:
            inner = first_of(item, "function", "toolSpec")
            fields = inner if isinstance(inner, dict) else item
            for each in defined(
                fields.get("name"), fields.get("description"), first_of(fields, *_SCHEMA_KEYS)
            ):
                each.read_only = agreed_hint([read_only_hint(item), read_only_hint(fields)])
                found.append(each)
    return found


def read_only_hint(holder: Any) -> bool | None:
    """From a tool's definition or metadata, in the spellings of MCP, its SDKs and Pydantic AI."""
    if not isinstance(fields := structured(holder), dict):
        return None
    metadata = _objects(fields.get("metadata"))
    annotations = [found for each in (fields, *metadata) for found in _objects(each.get("annotations"))]
    hints = []
    for place in (fields, *metadata, *annotations):
        for key, value in place.items():
            name = key.lower().replace("_", "")
            said = str(value).lower() if isinstance(value, bool | str) else None
            if any(place is each for each in annotations):
                name = name.removesuffix("hint") + "hint"
            if name == "readonlyhint" and said in ("true", "false"):
                hints.append(said == "true")
            elif name == "destructivehint" and said == "true":
                hints.append(False)
    return agreed_hint(hints)


def agreed_hint(hints: Iterable[bool | None]) -> bool | None:
    """One record that a tool is not read-only outweighs any that it is."""
    return min((hint for hint in hints if hint is not None), default=None)


def offered_in(request: Any) -> list[ToolDefinition]:
    """The tools in a whole request to a model."""
    for fields in _objects(request)[:1]:
        holder = first_of(fields, "config", "toolConfig")
        nested = holder.get("tools") if isinstance(holder, dict) else None
        return definitions_in(first_of(fields, "tools", "functions") or nested)
    return []


def defined(name: Any, description: Any, parameters: Any) -> list[ToolDefinition]:
    """One definition, or none if it has no name."""
    schema = structured(parameters)
    if isinstance(schema, dict) and schema.keys() == {"json"}:
        schema = structured(schema["json"])
    if not (name := as_name(name)):
        return []
    if not isinstance(schema, dict):
        return [ToolDefinition(name, as_name(description), None)]
    if schema.get("type") == "OBJECT":
        schema = _with_plain_types(safe_value(schema))
    return [ToolDefinition(name, as_name(description), schema)]


def _with_plain_types(schema: Any) -> Any:
    """Gemini writes types in capitals, which JSON Schema does not allow."""
    if isinstance(schema, list):
        return [_with_plain_types(item) for item in schema]
    if not isinstance(schema, dict):
        return schema
    return {
        key: value.lower() if key == "type" and isinstance(value, str) else _with_plain_types(value)
        for key, value in schema.items()
    }


def _objects(value: Any) -> list[dict[str, Any]]:
    value = structured(value)
    items = [structured(item) for item in value] if isinstance(value, list) else [value]
    return [item for item in items if isinstance(item, dict)]
