from typing import Any

from django.core.management import BaseCommand

from portal.site.operations_table import operations_table


class Command(BaseCommand):
    help = "Print the table of operations, for docs/operations.md."

    def handle(self, *args: Any, **options: Any) -> str:
        return operations_table()
