"""Importing these registers the export, erasure's operations and its sweep."""

from portal.runs import exporting
from portal.runs.erasure import operations, records

__all__ = ["exporting", "operations", "records"]
