"""What higher apps know about a candidate. They register here, since this one cannot import them."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple
from uuid import UUID

from evals.models import EvaluatorVersion
from evals.scoring.gates.evidence import Reading, Side
from evals.scoring.tool_calls.vocabulary import Vocabulary
from evals.scoring.verdict import Conduct
from portal.core.actors import Actor
from portal.core.models import Project
from portal.runs.models import StoredRun
from replayproof.common.refusals import Refusal

MOST_RUNS = 20_000
ERASED = "The run was erased."


@dataclass(frozen=True)
class Graded:
    """A trial's verdict, or one of its checks."""

    value: float | None
    missing: str | None = None
    rule: str | None = None


class MadeCall(NamedTuple):
    tool: str
    arguments: Any
    failed: bool
    # No recording answered it.
    is_new: bool = False


@dataclass(kw_only=True)
class Unit:
    """One run, or the place where one should have been."""

    case: str
    run: StoredRun | None = None
    trial: int | None = None
    conduct: Conduct = field(default_factory=Conduct)
    # For a trial that did not reach its end, and in which the agent did not crash.
    ended_early: Literal["invalid", "limit"] | None = None
    # Retention deleted its run.
    expired: bool = False
    # What would say whether it is the candidate's was erased, or never arrived.
    may_not_belong: bool = False
    simulated: bool = False
    # As graded, whatever the conduct. `evaluators` holds a replay's further checks, by handle.
    verdict: Graded | None = None
    checks: dict[str, Graded] = field(default_factory=dict)
    evaluators: dict[str, Graded] = field(default_factory=dict)
    # None when it is not known which checks its test has.
    check_names: set[str] | None = None
    # None when they are to be read from the run.
    calls: list[MadeCall] | None = None
    calls_lost: bool = False
    # Those that the agent is known to have had, beyond what it called.
    tools: list[str] = field(default_factory=list)
    # Those whose calls its trial would not have seen.
    unwrapped: list[str] = field(default_factory=list)

    @property
    def erased(self) -> bool:
        return self.expired or bool(self.run and self.run.erased_at)

    def reading(self) -> Reading:
        seen = {self.run.run_id: self.run.revision} if self.run else {}
        return Reading(
            case=self.case,
            trial=self.trial,
            run_id=next(iter(seen), None),
            run_revisions=seen,
            simulated=self.simulated,
            crashed=self.conduct.crashed,
            unfinished=self.conduct.unfinished is not None,
            erased=self.erased,
        )


class _Sources:
    # Refuses an id that is none of the project's.
    find_replay: Callable[[Project, UUID], object]
    # The side, with no readings yet, and its trials.
    replay: Callable[[Project, UUID], tuple[Side, list[Unit]]]
    # Fills in the units whose runs are trials, and marks the side with what holds for their replays.
    describe_trials: Callable[[Project, Side, Sequence[Unit]], None]
    # Adds what the suites of these replays declare and recorded.
    add_suites: Callable[[Project, Collection[UUID | None], Vocabulary], None]
    # The newest replays, as ids with their titles.
    replay_choices: Callable[[Project], dict[str, str]]
    # The names of checks and tests in recent replays.
    check_names: Callable[[Project], list[str]]
    test_names: Callable[[Project], list[str]]
    # Adds people's labels to the readings, and names the audit. None if no audit stands for them.
    audit: Callable[[Actor, EvaluatorVersion, Sequence[Reading]], str | None]


sources = _Sources()


def within_limit(count: int, erased: int = 0) -> None:
    if count > MOST_RUNS:
        advice = "Narrow the window or the attributes."
        if erased:
            advice = "The window holds erased runs, which count whatever the attributes. Give a later `from`."
        message = f"A gate reads at most {MOST_RUNS:,} runs on each side. {advice}"
        raise Refusal("too_many_runs", message, 413)
