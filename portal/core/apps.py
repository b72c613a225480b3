"""Imports every app's features at start, which registers their operations, background work and pages."""

from importlib import import_module

from django.apps import AppConfig, apps
from django.utils.module_loading import module_has_submodule


def import_from_features(role: str) -> None:
    """Import the module of this name from each app that lists `FEATURES`, and from each of those features."""
    for app in apps.get_app_configs():
        if (features := getattr(app.module, "FEATURES", None)) is not None:
            for package in (app.name, *(f"{app.name}.{feature}" for feature in features)):
                if module_has_submodule(import_module(package), role):
                    import_module(f"{package}.{role}")


class CoreConfig(AppConfig):
    name = "portal.core"

    def ready(self) -> None:
        for role in ("queries", "operations", "erasers", "tasks", "admin"):
            import_from_features(role)
