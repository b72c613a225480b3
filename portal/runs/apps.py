"""Restores dropped triggers of the tallies and the search index after every `migrate`."""

from typing import Any

from django.apps import AppConfig
from django.db.models.signals import post_migrate

from portal.runs.tallies.triggers import restore_missing_triggers


class RunsConfig(AppConfig):
    name = "portal.runs"

    def ready(self) -> None:
        post_migrate.connect(_after_migrate, sender=self)


def _after_migrate(**details: Any) -> None:
    restore_missing_triggers()
