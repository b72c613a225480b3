import json
from typing import Any

from django.core.management import BaseCommand

from portal.site.catalogue import catalogue


class Command(BaseCommand):
    help = "Print the CLI's catalogue of operations, for replayproof/cli/catalogue.json."

    def handle(self, *args: Any, **options: Any) -> str:
        return json.dumps(catalogue(), indent=1)
