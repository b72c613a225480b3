"""What higher apps know about a candidate. They register here, since this one cannot import them."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple
from uuid import UUID

from django.db.models import Q, QuerySet, Sum
from django.db.models.lookups import Exact, IsNull

from evals.experiments.bindings import find_experiment, find_variant
from evals.experiments.trials import case_ids, erased_before_binding, trials_of
from evals.gates.schemas import ProductionRuns, SideSelection
from evals.models import BackfillBatch, EvaluatorVersion, Result
from evals.results.conduct import recorded_conduct, recorded_faults
from evals.results.freshness import NEWEST
from evals.scoring.gates.records import GateReading, GateSide
from evals.scoring.tool_calls.vocabulary import Vocabulary
from evals.scoring.verdict import Conduct
from portal.core.actors import Actor
from portal.core.models import Project
from portal.core.pages.template_tags import phrase
from portal.runs.attributes import AttributeText, attribute_text
from portal.runs.erasure.tombstones import tombstones_that_may_match
from portal.runs.filters import RunFilter, RunSelection, filter_runs
from portal.runs.models import ExpiredRuns, StoredRun, Tombstone
from portal.runs.unanswered import runs_without_an_end
from replayproof.common.refusals import Refusal

MOST_RUNS = 20_000
ERASED = "The run was erased."


@dataclass(frozen=True)
class CheckScore:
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
class CandidateRun:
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
    verdict: CheckScore | None = None
    checks: dict[str, CheckScore] = field(default_factory=dict)
    evaluators: dict[str, CheckScore] = field(default_factory=dict)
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

    def reading(self) -> GateReading:
        seen = {self.run.run_id: self.run.revision} if self.run else {}
        return GateReading(
            case=self.case,
            trial=self.trial,
            run_id=next(iter(seen), None),
            run_revisions=seen,
            simulated=self.simulated,
            crashed=self.conduct.crashed,
            unfinished=self.conduct.unfinished is not None,
            erased=self.erased,
        )


class _GateSources:
    # Refuses an id that is none of the project's.
    find_replay: Callable[[Project, UUID], object]
    # The side, with no readings yet, and its trials.
    replay: Callable[[Project, UUID], tuple[GateSide, list[CandidateRun]]]
    # Fills in the units whose runs are trials, and marks the side with what holds for their replays.
    describe_trials: Callable[[Project, GateSide, Sequence[CandidateRun]], None]
    # Adds what the suites of these replays declare and recorded.
    add_suites: Callable[[Project, Collection[UUID | None], Vocabulary], None]
    # The newest replays, as ids with their titles.
    replay_choices: Callable[[Project], dict[str, str]]
    # The names of checks and tests in recent replays.
    check_names: Callable[[Project], list[str]]
    test_names: Callable[[Project], list[str]]
    # Adds people's labels to the readings, and names the audit. None if no audit stands for them.
    audit: Callable[[Actor, EvaluatorVersion, Sequence[GateReading]], str | None]


sources = _GateSources()


def refuse_too_many_runs(count: int, erased: int = 0) -> None:
    if count > MOST_RUNS:
        advice = "Narrow the window or the attributes."
        if erased:
            advice = "The window holds erased runs, which count whatever the attributes. Give a later `from`."
        message = f"A gate reads at most {MOST_RUNS:,} runs on each side. {advice}"
        raise Refusal("too_many_runs", message, 413)


# MERGED: The runs that a candidate or a baseline stands for.


_BULKY = ("span_keys", "input", "output", "attributes")
_UNATTRIBUTED = (
    "The run has no root span, which may have held the attributes that select it. "
    "Record those on the resource, or give a window that leaves the run out."
)


def require_existing(project: Project, wanted: SideSelection) -> None:
    if wanted.replay_id:
        sources.find_replay(project, wanted.replay_id)
    elif wanted.experiment_id and wanted.variant:
        find_variant(find_experiment(project, wanted.experiment_id), wanted.variant)


def select_runs(actor: Actor, wanted: SideSelection) -> tuple[GateSide, list[CandidateRun]]:
    if wanted.replay_id:
        side, units = sources.replay(actor.project, wanted.replay_id)
    elif wanted.production is not None:
        side, units = _production_runs(actor, wanted.production)
    else:
        assert wanted.experiment_id and wanted.variant
        side, units = _variant_runs(actor, wanted.experiment_id, wanted.variant)
    refuse_too_many_runs(len(units))
    side.selection = wanted.model_dump(mode="json", exclude_none=True)
    return side, units


def _production_runs(actor: Actor, wanted: ProductionRuns) -> tuple[GateSide, list[CandidateRun]]:
    runs = filter_runs(actor, wanted.run_filter)
    if moved := _moved_out_of_window(actor.project, wanted):
        earlier = wanted.model_copy(update={"start": None}).run_filter
        runs = filter_runs(actor, earlier).filter(Q(occurred_at__gte=wanted.start) | Q(pk__in=moved))
    runs = runs.defer(*_BULKY).order_by("occurred_at", "pk")
    rows = list(runs[: MOST_RUNS + 1])
    refuse_too_many_runs(len(rows))
    faults = recorded_faults(runs)
    units = [
        CandidateRun(case=run.conversation_id, run=run, conduct=recorded_conduct(run, faults)) for run in rows
    ]
    given = wanted.model_dump(mode="json", exclude_none=True)
    parts = [f"{name} = {phrase(value)}" for name, value in given.pop("attributes", {}).items()]
    parts += [f"{name} {value}" for name, value in given.items()]
    side = GateSide(kind="production", title=", ".join(["Production", *parts]), selection={})
    units += _unattributed_runs(_rootless_runs(actor, wanted.run_filter), units) if wanted.attributes else []
    return side, units + _erased_runs(actor.project, wanted, len(units))


def _rootless_runs(actor: Actor, wanted: RunFilter) -> QuerySet[StoredRun]:
    """Runs with no root span, and no attribute that rules them out."""
    runs = filter_runs(actor, wanted.model_copy(update={"attributes": None})).filter(has_root=False)
    for key, value in (wanted.attributes or {}).items():
        given = AttributeText(key)
        runs = runs.filter(Q(Exact(given, attribute_text(value))) | Q(IsNull(given, True)))
    return runs


def _unattributed_runs(runs: QuerySet[StoredRun], selected: Sequence[CandidateRun]) -> list[CandidateRun]:
    """A run that is killed loses its root span's attributes, and must not leave its release that way."""
    rows = list(runs.defer(*_BULKY).order_by("occurred_at", "pk")[: MOST_RUNS + 1])
    refuse_too_many_runs(len(rows))
    counted = {unit.run.pk for unit in selected if unit.run}
    lost = runs_without_an_end([row for row in rows if row.pk not in counted])
    conduct = Conduct(unfinished=_UNATTRIBUTED)
    return [
        CandidateRun(case=run.conversation_id, run=run, conduct=conduct, may_not_belong=True)
        for run in rows
        if run.pk in lost
    ]


def _moved_out_of_window(project: Project, wanted: ProductionRuns) -> list[int]:
    """Runs that were scored in the window, until a late span that began earlier moved them before it."""
    if not wanted.start:
        return []
    versions = EvaluatorVersion.of(project).values("pk")
    scored = Result.of(project).filter(NEWEST, evaluator__in=versions, **wanted.lookups("occurred_at"))
    return list(scored.filter(run__occurred_at__lt=wanted.start).values_list("run", flat=True).distinct())


def _erased_runs(project: Project, wanted: ProductionRuns, others: int) -> list[CandidateRun]:
    tombstones = StoredRun.production(project).filter(**wanted.lookups("occurred_at")).exclude(erased_at=None)
    tombstones = tombstones_that_may_match(tombstones, wanted.attributes)
    expired = ExpiredRuns.overlapping(project, wanted.start, wanted.end)
    count = tombstones.count() + expired.aggregate(runs=Sum("runs", default=0))["runs"]
    refuse_too_many_runs(others + count, erased=count)
    silent = set(Tombstone.objects.filter(run__in=tombstones, unanswered=True).values_list("run", flat=True))
    units = [
        CandidateRun(
            case=run.conversation_id,
            run=run,
            conduct=Conduct(crashed=run.failed or run.pk in silent, unfinished=ERASED),
        )
        for run in tombstones.defer(*_BULKY).order_by("occurred_at", "pk")
    ]
    endings = [group.failed for group in expired.order_by("pk") for _ in range(group.runs)]
    units += [
        CandidateRun(
            case=f"Expired run {number}", expired=True, conduct=Conduct(crashed=failed, unfinished=ERASED)
        )
        for number, failed in enumerate(endings, 1)
    ]
    return [
        replace(unit, calls_lost=True, may_not_belong=bool(wanted.attributes or wanted.tool))
        for unit in units
    ]


def _variant_runs(actor: Actor, experiment_id: str, name: str) -> tuple[GateSide, list[CandidateRun]]:
    experiment = find_experiment(actor.project, experiment_id)
    scoring = BackfillBatch.objects.filter(backfill__in=experiment.backfills.all(), finished_at=None)
    title = f"Variant {name} of the experiment {experiment_id}"
    side = GateSide(kind="experiment", title=title, selection={}, running=scoring.exists())
    variant = find_variant(experiment, name)
    bindings = variant.bindings.select_related("run").order_by("case_id", "pk")
    refuse_too_many_runs(bindings.count())
    attempts = trials_of(variant, experiment.created_at)
    conducts = {each.binding.pk: each.conduct for each in attempts if each.binding}
    units = [
        CandidateRun(case=each.case_id, run=each.run, conduct=conducts[each.pk])
        for each in bindings.defer(*(f"run__{column}" for column in _BULKY))
    ]
    for unit in units:
        if unit.erased:
            unit.conduct, unit.calls_lost = replace(unit.conduct, unfinished=ERASED), True
    sources.describe_trials(actor.project, side, units)
    units += [CandidateRun(case=each.case_id, conduct=each.conduct) for each in attempts if not each.binding]
    unbound = set(case_ids(experiment.dataset_version)) - {unit.case for unit in units}
    absent = Conduct(unfinished="No run is bound to the case.")
    units += [CandidateRun(case=case, conduct=absent) for case in sorted(unbound)]
    if variant.filter is not None and not variant.filter.get("replay_id"):
        rootless = _rootless_runs(actor, RunSelection.model_validate(variant.filter))
        units += _unattributed_runs(rootless.filter(occurred_at__lte=experiment.created_at), units)
    lost = erased_before_binding(variant, experiment.created_at).defer(*_BULKY).order_by("pk")
    erased: dict[str, Any] = {
        "conduct": Conduct(unfinished=ERASED),
        "calls_lost": True,
        "may_not_belong": True,
    }
    return side, units + [
        CandidateRun(case=f"Erased run {run.run_id}", run=run, **erased) for run in lost[: MOST_RUNS + 1]
    ]
