"""Helpers for many rows at once: ids in batches that fit a query, and fast inserts."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import Any, TypeVar

from django.db import DEFAULT_DB_ALIAS, connections, models

# A database accepts only so many parameters in one query.
IDS_A_QUERY = 5000

Item = TypeVar("Item")


def in_batches(items: Iterable[Item], size: int = IDS_A_QUERY) -> Iterator[list[Item]]:
    rest = iter(items)
    while batch := list(islice(rest, size)):
        yield batch


# The database drivers accept the values of these fields without conversion.
_PLAIN = (
    models.CharField,
    models.TextField,
    models.IntegerField,
    models.FloatField,
    models.BooleanField,
    models.BinaryField,
    models.ForeignKey,
)


def insert_rows(
    model: type[models.Model], rows: Sequence[Mapping[str, Any]], *, skip_conflicts: bool = False
) -> None:
    """Insert the rows in order, far faster than `bulk_create`, which builds an object and SQL for each.

    All rows have the same keys, such as `project_id`. Other columns get their default.
    """
    if not rows:
        return
    connection = connections[DEFAULT_DB_ALIAS]
    fields = [field for field in model._meta.concrete_fields if field is not model._meta.auto_field]
    if unknown := rows[0].keys() - {field.attname for field in fields}:
        raise TypeError(f"{model.__name__} has no column {', '.join(sorted(unknown))}.")
    columns = [_column(field, rows, connection) for field in fields]
    quote = connection.ops.quote_name
    names = ", ".join(quote(str(field.column)) for field in fields)
    into = f"INSERT INTO {quote(model._meta.db_table)} ({names})"
    ending = "ON CONFLICT DO NOTHING" if skip_conflicts else ""
    with connection.cursor() as cursor:
        if connection.vendor == "sqlite":
            values = ", ".join("%s" for _ in fields)
            cursor.executemany(f"{into} VALUES ({values}) {ending}", list(zip(*columns, strict=True)))
        else:
            # Leave out the length, or the cast would silently cut a text that the column should refuse.
            types = (str(field.db_type(connection)).partition("(")[0] for field in fields)
            arrays = ", ".join(f"%b::{name}[]" for name in types)
            cursor.execute(f"{into} SELECT * FROM unnest({arrays}) {ending}", columns)


def _column(field: "models.Field[Any, Any]", rows: Sequence[Mapping[str, Any]], connection: Any) -> list[Any]:
    name = field.attname
    if name not in rows[0]:
        return [field.get_db_prep_save(field.get_default(), connection)] * len(rows)
    if isinstance(field, _PLAIN):
        return [row[name] for row in rows]
    return [field.get_db_prep_save(row[name], connection) for row in rows]
