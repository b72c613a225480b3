"""What higher apps know about a candidate. They register here, since this one cannot import them."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from uuid import UUID

from evals.models import EvaluatorVersion
from evals.scoring.gates.evidence import Reading, SeenCall, Side
from portal.core.actors import Actor
from portal.core.batches import in_batches as in_batches  # Released under this module's name.
from portal.core.models import Project
from portal.core.refusals import Refusal
from portal.runs.models import StoredRun

MOST_RUNS = 20_000


@dataclass(frozen=True)
class Graded:
    """A trial's verdict, or one of its checks."""

    value: float | None
    missing: str | None = None
    rule: str | None = None


@dataclass(kw_only=True)
class Unit:
    """One run, or the place where one should have been."""

    case: str
    run: StoredRun | None = None
    trial: int | None = None
    # Why nothing that it shows counts in the agent's favour, or against its scores.
    void: str | None = None
    # Why it shows only part of what the agent would have done.
    cut_short: str | None = None
    crashed: bool = False
    simulated: bool = False
    # By metric. None when it is not known which checks it has.
    graded: dict[str, Graded] | None = field(default_factory=dict)
    # None when they are to be read from the run.
    calls: list[SeenCall] | None = None

    def reading(self) -> Reading:
        seen = {self.run.run_id: self.run.revision} if self.run else {}
        return Reading(
            case=self.case,
            trial=self.trial,
            run_id=next(iter(seen), None),
            run_revisions=seen,
            simulated=self.simulated,
            crashed=self.crashed,
        )


class _Sources:
    # Refuses an id that is none of the project's.
    find_replay: Callable[[Project, UUID], object]
    # The side, with no readings yet and its suite's tools as the known ones, and its trials.
    replay: Callable[[Project, UUID], tuple[Side, list[Unit]]]
    # Fills in the units whose runs are trials, and marks the side with what holds for their replays.
    describe_trials: Callable[[Project, Side, Sequence[Unit]], None]
    # The newest replays, as ids with their titles.
    replay_choices: Callable[[Project], dict[str, str]]
    # The names of checks in recent replays.
    check_names: Callable[[Project], list[str]]
    # Adds people's labels to the readings, and names the audit. None if no audit stands for them.
    audit: Callable[[Actor, EvaluatorVersion, Sequence[Reading]], str | None]


sources = _Sources()


def within_limit(found: Collection[object]) -> None:
    if len(found) > MOST_RUNS:
        message = (
            f"A gate reads at most {MOST_RUNS:,} runs on each side. Narrow the window or the attributes."
        )
        raise Refusal("too_many_runs", message, 413)
