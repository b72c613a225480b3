"""A column for exact amounts of money. Migrations import `DollarsField` from here, so it must not move."""

from decimal import Decimal
from math import ceil
from typing import TYPE_CHECKING, Any

from django.db import models

PARTS_OF_A_DOLLAR = 10**12

if TYPE_CHECKING:
    # For type checking, it behaves as a decimal column.
    DollarsField = models.DecimalField
else:

    class DollarsField(models.BigIntegerField):
        """A Decimal that is stored in trillionths, because SQLite keeps decimals as floating point."""

        def from_db_value(self, value: int | None, *context: Any) -> Decimal | None:
            return None if value is None else Decimal(value) / PARTS_OF_A_DOLLAR

        def to_python(self, value: Any) -> Decimal | None:
            return None if value is None else Decimal(value)

        def get_prep_value(self, value: Decimal | int | None) -> int | None:
            return None if value is None else ceil(value * PARTS_OF_A_DOLLAR)
