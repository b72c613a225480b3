"""Looks up rows that are never edited but get a next version under the same id, such as evaluators."""

from dataclasses import dataclass
from typing import Generic, TypeVar

from django.db.models import Exists, OuterRef, QuerySet

from portal.core.models import AppendOnly, Project
from replayproof.common.refusals import did_you_mean, not_found

Row = TypeVar("Row", bound=AppendOnly)


@dataclass(frozen=True)
class Versioned(Generic[Row]):
    """Lookups for a model that has the columns `version` and `<noun>_id`."""

    model: type[Row]
    noun: str

    @property
    def _column(self) -> str:
        return f"{self.noun}_id"

    def versions(self, project: Project, name: str) -> QuerySet[Row]:
        return self.model.of(project).filter(**{self._column: name}).order_by("-version")

    def newest_of_each(self, project: Project) -> QuerySet[Row]:
        rows = self.model.of(project)
        later = {self._column: OuterRef(self._column), "version__gt": OuterRef("version")}
        return rows.exclude(Exists(rows.filter(**later)))

    def find(self, project: Project, name: str, version: int | None = None) -> Row:
        versions = self.versions(project, name)
        if found := (versions if version is None else versions.filter(version=version)).first():
            return found
        if newest := versions.values_list("version", flat=True).first():
            raise not_found(f"version {version} of {name}", f"Its newest is version {newest}.")
        hint = did_you_mean(name, self.newest_of_each(project).values_list(self._column, flat=True))
        raise not_found(f"{self.noun} with this id", hint.strip() or f"List the {self.noun}s, or create it.")
