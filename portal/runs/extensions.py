"""Where higher apps add to the run list and the proof pages, since this app cannot import them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Protocol

from django.db.models import Q

from portal.core.actors import Actor
from portal.core.models import Project
from portal.runs.models import StoredRun

Verdict = Literal["passed", "failed", "unmeasurable", "not_scored"]


@dataclass(frozen=True)
class Panel:
    template: str
    context: Mapping[str, Any]


class ScoreSource(Protocol):
    def choices(self, project: Project) -> dict[str, str]:
        """The values that `scored_by` takes, with their names."""

    def condition(self, project: Project, scored_by: str | None, verdict: Verdict | None) -> Q: ...

    def badges(self, project: Project, rows: Sequence[StoredRun], conversations: bool) -> dict[int, Panel]:
        """What to show in a list beside each run, or beside the conversation that it opens."""


class _Extensions:
    scores: ScoreSource
    # Given the run (None on a conversation's page) and its conversation's runs.
    proof_panels: list[Callable[[Actor, StoredRun | None, Sequence[StoredRun]], Panel]] = []
    # Given the overview's period, a `portal.runs.periods.Period`.
    overview_panels: list[Callable[[Actor, Any], Panel]] = []
    # Label and page name of what can be done with the runs that a list selects.
    list_actions: list[tuple[str, str]] = []


extensions = _Extensions()
