"""Any model's rows as JSON values that mean the same on every database, and back.

No model code runs in either direction: no default, `auto_now`, `save()` or custom conversion.
"""

from base64 import b64decode, b64encode
from collections.abc import Callable, Iterator
from typing import Any

from django.db import connection, models
from django.db.migrations.state import ProjectState
from django.db.models.functions import Cast

Row = list[Any]

# They describe the processes of the portal that was backed up. Sweeps find its unfinished work again.
LEFT_OUT = ("django_q.", "core.Heartbeat")

_ROWS_A_FETCH = 100
_CHARACTERS_A_BATCH = 2**20
_NATIVE = models.BooleanField, models.CharField, models.FloatField, models.IntegerField, models.TextField


class Table:
    def __init__(self, model: type[models.Model]) -> None:
        self.model, self.name = model, model._meta.db_table
        self.fields = {
            str(field.column): field for field in model._meta.local_concrete_fields if not field.generated
        }

    def batches(self) -> Iterator[list[Row]]:
        fields = self.fields.values()
        encoders = [_encoder(_stored_as(field)) for field in fields]
        rows = self.model._base_manager.order_by("pk").values_list(*map(_selected, fields))
        batch, size = [], 0
        for row in rows.iterator(_ROWS_A_FETCH):
            batch.append(_converted(row, encoders))
            size += sum(len(value) if isinstance(value, str) else 16 for value in batch[-1])
            if size >= _CHARACTERS_A_BATCH:
                yield batch
                batch, size = [], 0
        if batch:
            yield batch

    def insert(self, columns: list[str], batch: list[Row]) -> None:
        decoders = [_decoder(_stored_as(self.fields[column])) for column in columns]
        rows = [_converted(row, decoders) for row in batch]
        quote = connection.ops.quote_name
        target = f"{quote(self.name)} ({', '.join(map(quote, columns))})"
        with connection.cursor() as cursor, connection.wrap_database_errors:
            if connection.vendor == "sqlite":
                cursor.executemany(f"INSERT INTO {target} VALUES ({', '.join(['%s'] * len(columns))})", rows)
                return
            with cursor.copy(f"COPY {target} FROM STDIN") as copy:
                for row in rows:
                    copy.write_row(row)

    def clear(self) -> None:
        with connection.cursor() as cursor:
            cursor.execute(f"DELETE FROM {connection.ops.quote_name(self.name)}")

    def last_id(self) -> int | None:
        """The last that was handed out. Its row may be gone, and cursors rely on ids never coming back."""
        if not (key := self.model._meta.auto_field):
            return None
        with connection.cursor() as cursor:
            if connection.vendor == "sqlite":
                cursor.execute("SELECT max(seq) FROM sqlite_sequence WHERE name = %s", [self.name])
            else:
                last = "SELECT pg_sequence_last_value(pg_get_serial_sequence(%s, %s)::regclass)"
                cursor.execute(last, [self.name, key.column])
            return cursor.fetchone()[0] or None

    def continue_after(self, last_id: int) -> None:
        key = self.model._meta.auto_field
        assert key
        with connection.cursor() as cursor:
            if connection.vendor == "sqlite":
                cursor.execute("DELETE FROM sqlite_sequence WHERE name = %s", [self.name])
                cursor.execute("INSERT INTO sqlite_sequence VALUES (%s, %s)", [self.name, last_id])
            else:
                move = "SELECT setval(pg_get_serial_sequence(%s, %s), %s)"
                cursor.execute(move, [self.name, key.column, last_id])


def tables_of(state: ProjectState) -> dict[str, Table]:
    kept = [
        Table(model)
        for model in state.apps.get_models(include_auto_created=True)
        if model._meta.managed and not model._meta.proxy and not model._meta.label.startswith(LEFT_OUT)
    ]
    return {table.name: table for table in sorted(kept, key=lambda table: table.name)}


def _converted(row: Any, converters: list[Callable[[Any], Any] | None]) -> Row:
    return [
        convert(value) if convert and value is not None else value
        for value, convert in zip(row, converters, strict=True)
    ]


def _stored_as(field: Any) -> Any:
    """Django's own field for the column."""
    while field.is_relation:
        field = field.target_field
    if type(field).__module__.startswith("django.db."):
        return field
    return getattr(models, field.get_internal_type())()


def _selected(field: Any) -> Any:
    if isinstance(stored := _stored_as(field), models.JSONField):
        # As text, JSON's null differs from SQL's, and numbers keep their digits.
        return Cast(field.attname, models.TextField())
    return models.ExpressionWrapper(models.F(field.attname), output_field=stored)


def _encoder(field: Any) -> Callable[[Any], Any] | None:
    if isinstance(field, models.BinaryField):
        return lambda value: b64encode(value).decode()
    return None if isinstance(field, (*_NATIVE, models.JSONField)) else str


def _decoder(field: Any) -> Callable[[Any], Any] | None:
    if isinstance(field, models.BinaryField):
        return b64decode
    if isinstance(field, (*_NATIVE, models.JSONField)):
        return None
    return lambda text: field.get_db_prep_save(field.to_python(text), connection)
