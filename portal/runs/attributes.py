"""Compares a run's attributes as text, so that 7, 7.0 and "7" agree however an exporter wrote them."""

import json
from typing import Annotated, Any

from django.db.models import F, Func, TextField
from pydantic import BeforeValidator, Field, StrictBool, StringConstraints

# The attribute that names the agent's version. An erased run keeps it, because otherwise erasing a failure
# would raise that release's mean.
RELEASE = "release"

AttributeName = Annotated[str, StringConstraints(min_length=1, max_length=200)]


def attribute_text(value: Any) -> str | None:
    """The value as text, or None if it is not text, a number or a boolean."""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if isinstance(value, int | float):
        return json.dumps(value)
    return value if isinstance(value, str) else None


def _scalars(given: Any) -> Any:
    example = 'Give a JSON object of texts, numbers or booleans, such as {"release": "1.4"}.'
    try:
        # A URL can carry it only as text.
        given = json.loads(given) if isinstance(given, str) else given
    except (ValueError, RecursionError):
        raise ValueError(example) from None
    if not isinstance(given, dict) or None in map(attribute_text, given.values()):
        raise ValueError(example)
    if any("\0" in f"{name}{value}" for name, value in given.items()):
        raise ValueError("Text cannot hold a NUL character.")
    return given


_Scalar = StrictBool | Annotated[str, StringConstraints(max_length=500)] | int | float
AttributeValues = Annotated[dict[AttributeName, _Scalar], Field(max_length=20), BeforeValidator(_scalars)]


class AttributeText(Func):
    """`attribute_text` in SQL. Django's key lookups would read a name such as 7 as an array index."""

    def __init__(self, name: str) -> None:
        super().__init__(F("attributes"), output_field=TextField())
        self.name = name

    def as_sqlite(self, compiler: Any, connection: Any, **context: Any) -> Any:
        column, _ = compiler.compile(self.source_expressions[0])
        text = (
            "CASE WHEN a.type IN ('true', 'false') THEN a.type "
            "WHEN a.type = 'real' AND a.atom = CAST(a.atom AS INTEGER) "
            "THEN CAST(CAST(a.atom AS INTEGER) AS TEXT) ELSE CAST(a.atom AS TEXT) END"
        )
        return f"(SELECT {text} FROM json_each({column}) a WHERE a.key = %s)", [self.name]

    def as_postgresql(self, compiler: Any, connection: Any, **context: Any) -> Any:
        column, _ = compiler.compile(self.source_expressions[0])
        text = (
            "CASE jsonb_typeof(a.value) WHEN 'number' THEN trim_scale(a.value::numeric)::text "
            "WHEN 'object' THEN NULL WHEN 'array' THEN NULL ELSE a.value #>> '{}' END"
        )
        return f"(SELECT {text} FROM (SELECT {column} -> %s::text AS value) a)", [self.name]
