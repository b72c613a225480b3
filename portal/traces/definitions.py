"""Tool definitions in the JSON shapes of OpenAI, Anthropic, Gemini, Bedrock, MCP and the Vercel AI SDK."""

from typing import Any

from portal.traces.chat import first_of
from portal.traces.reading import ToolDefinition
from portal.traces.values import as_name, structured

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
            found += defined(fields.get("name"), fields.get("description"), first_of(fields, *_SCHEMA_KEYS))
    return found


def defined(name: Any, description: Any, parameters: Any) -> list[ToolDefinition]:
    """One definition, or none if it has no name."""
    schema = structured(parameters)
    if isinstance(schema, dict) and schema.keys() == {"json"} and "properties" in str(schema["json"]):
        schema = structured(schema["json"])
    if not (name := as_name(name)):
        return []
    return [ToolDefinition(name, as_name(description), schema if isinstance(schema, dict) else None)]


def _objects(value: Any) -> list[dict[str, Any]]:
    value = structured(value)
    items = [structured(item) for item in value] if isinstance(value, list) else [value]
    return [item for item in items if isinstance(item, dict)]
