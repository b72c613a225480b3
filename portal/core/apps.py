from importlib import import_module

from django.apps import AppConfig
from django.utils.module_loading import autodiscover_modules


class CoreConfig(AppConfig):
    name = "portal.core"

    def ready(self) -> None:
        # First, so that no other sweep can hold up the heartbeat.
        import_module("portal.core.heartbeats")
        # Importing these registers each app's operations and periodic work.
        for module in ("queries", "operations", "tasks"):
            autodiscover_modules(module)
        import_module("portal.core.account_audit")
