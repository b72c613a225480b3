"""Where higher apps add to the overview, the lists and the proof pages, since this app cannot import them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Protocol

from django.db.models import Q

from portal.core.actors import Actor
from portal.core.models import Project
from portal.core.scopes import Scope
from portal.runs.models import StoredRun
from portal.runs.tallies.queries import Period

Verdict = Literal["passed", "failed", "unmeasurable", "not_scored"]


@dataclass(frozen=True)
class Panel:
    """A part of a page: a template with its context, which `{% panel %}` renders."""

    template: str
    context: Mapping[str, Any]


@dataclass(frozen=True)
class ListAction:
    """A button on the run list. Its page gets the list's filters, and `run_ids` for the ticked rows."""

    label: str
    page: str
    scope: Scope


@dataclass(frozen=True)
class TrialParts:
    """What a run's page gains when the run is a trial of a replay."""

    heading: Panel
    verdict: Panel
    below: Panel
    # Panels inside the dialogue, each with the number of messages and calls that come before it.
    asides: Sequence[tuple[int, Panel]]


class ScoreSource(Protocol):
    """What the lists need to know about scores. The `evals` app provides it."""

    def choices(self, project: Project) -> dict[str, str]:
        """The values that `scored_by` takes, with their names."""

    def condition(self, actor: Actor, scored_by: str | None, verdict: Verdict | None) -> Q:
        """The condition that applies the `scored_by` and `score` filters."""

    def hidden(self, actor: Actor, listed: Sequence[StoredRun]) -> Q | None:
        """The condition for runs whose scores a blind queue hides from the actor.

        It also records that the actor has now seen the scores of the listed runs.
        """

    def badges(
        self, actor: Actor, groups: Sequence[Sequence[StoredRun]], conversations: bool = True
    ) -> list[Panel]:
        """What to show in a list for each group of runs, with or without their conversation's own scores."""


class _Extensions:
    scores: ScoreSource
    # The first steps that follow the first trace. Its context says whether there is a score, as `has_score`.
    scoring_steps: Callable[[Actor], Panel]
    trial_parts: Callable[[Actor, StoredRun], TrialParts]
    # Each is called with the run (None on a conversation's page) and its conversation's runs.
    proof_panels: list[Callable[[Actor, StoredRun | None, Sequence[StoredRun]], Panel]] = []
    overview_panels: list[Callable[[Actor, Period], Panel]] = []
    list_actions: list[ListAction] = []


extensions = _Extensions()
