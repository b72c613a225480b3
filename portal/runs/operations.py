"""Importing these registers the export, erasure's operations and its sweep, and each app's erasers."""

from django.utils.module_loading import autodiscover_modules

from portal.runs import exporting
from portal.runs.erasure import operations, records

__all__ = ["exporting", "operations", "records"]

autodiscover_modules("erasers")
