from importlib import import_module

from django.apps import AppConfig


class SiteConfig(AppConfig):
    name = "portal.site"

    def ready(self) -> None:
        import_module("portal.site.cluster")
