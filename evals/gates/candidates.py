"""List the runs of a gate's candidate or baseline, including those that are lost, erased or never played."""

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
from evals.results.freshness import NEWEST
from evals.results.subjects import recorded_conduct, recorded_faults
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
_BULKY = ("span_keys", "input", "output", "attributes")
_UNATTRIBUTED = (
    "The run has no root span, which may have held the attributes that select it. "
    "Record those on the resource, or give a window that leaves the run out."
)


@dataclass(frozen=True)
class CheckScore:
    value: float | None
    missing: str | None = None
    rule: str | None = None


class MadeCall(NamedTuple):
    tool: str
    arguments: Any
    failed: bool
    # True if no recording in the scene answered it.
    is_new: bool = False


@dataclass(kw_only=True)
class CandidateRun:
    """One run of a candidate or a baseline, or a placeholder for a run that should exist and does not."""

    case: str
    run: StoredRun | None = None
    trial: int | None = None
    conduct: Conduct = field(default_factory=Conduct)
    # Why a trial stopped before its end, unless the agent crashed.
    ended_early: Literal["invalid", "limit"] | None = None
    # Retention has deleted the run.
    expired: bool = False
    # True if the attributes that would show whether it is on this side were erased or never arrived.
    may_not_belong: bool = False
    simulated: bool = False
    # The scores as the replay graded them, before `conduct` is applied. `evaluators` is by ID@VERSION.
    verdict: CheckScore | None = None
    checks: dict[str, CheckScore] = field(default_factory=dict)
    evaluators: dict[str, CheckScore] = field(default_factory=dict)
    # None if it is not known which checks its scene has.
    check_names: set[str] | None = None
    # None if the calls still have to be read from the run's spans.
    calls: list[MadeCall] | None = None
    calls_lost: bool = False
    # The tools that the agent is known to have had, even if it did not call them.
    tools: list[str] = field(default_factory=list)
    # The tools that were not wrapped, so that the trial would not have seen calls to them.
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
    """What gates need from `replays` and `annotations`. They fill it in, since `evals` is below them."""

    # Raises a refusal if the project has no such replay.
    find_replay: Callable[[Project, UUID], object]
    # A replay as a side without readings, and its trials.
    replay: Callable[[Project, UUID], tuple[GateSide, list[CandidateRun]]]
    # A replay's fault trials that have a result.
    fault_trials: Callable[[Project, UUID], list[CandidateRun]]
    # Fills in the entries whose runs are replay trials, and sets the side's flags from those replays.
    describe_trials: Callable[[Project, GateSide, Sequence[CandidateRun]], None]
    # Adds the tools and values that the suites of these replays declare or recorded.
    add_suites: Callable[[Project, Collection[UUID | None], Vocabulary], None]

    # These two look at recent replays only.
    check_names: Callable[[Project], list[str]]
    scene_names: Callable[[Project], list[str]]
    # Adds people's labels to the readings, and returns the audit's name. None if no audit sampled them all.
    audit: Callable[[Actor, EvaluatorVersion, Sequence[GateReading]], str | None]


sources = _GateSources()


def require_existing(project: Project, wanted: SideSelection) -> None:
    if wanted.replay_id:
        sources.find_replay(project, wanted.replay_id)
    elif wanted.experiment_id and wanted.variant:
        find_variant(find_experiment(project, wanted.experiment_id), wanted.variant)


def select_runs(actor: Actor, wanted: SideSelection) -> tuple[GateSide, list[CandidateRun]]:
    if wanted.replay_id:
        side, entries = sources.replay(actor.project, wanted.replay_id)
    elif wanted.production is not None:
        side, entries = _production_runs(actor, wanted.production)
    else:
        assert wanted.experiment_id and wanted.variant
        side, entries = _variant_runs(actor, wanted.experiment_id, wanted.variant)
    refuse_too_many_runs(len(entries))
    side.selection = wanted.model_dump(mode="json", exclude_none=True)
    return side, entries


def refuse_too_many_runs(count: int, erased: int = 0) -> None:
    if count > MOST_RUNS:
        advice = "Narrow the window or the attributes."
        if erased:
            advice = "The window holds erased runs, which count whatever the attributes. Give a later `from`."
        message = f"A gate reads at most {MOST_RUNS:,} runs on each side. {advice}"
        raise Refusal("too_many_runs", message, 413)


def _production_runs(actor: Actor, wanted: ProductionRuns) -> tuple[GateSide, list[CandidateRun]]:
    runs = filter_runs(actor, wanted.run_filter)
    if moved := _moved_out_of_window(actor.project, wanted):
        earlier = wanted.model_copy(update={"start": None}).run_filter
        runs = filter_runs(actor, earlier).filter(Q(occurred_at__gte=wanted.start) | Q(pk__in=moved))
    runs = runs.defer(*_BULKY).order_by("occurred_at", "pk")
    rows = list(runs[: MOST_RUNS + 1])
    refuse_too_many_runs(len(rows))
    faults = recorded_faults(runs)
    entries = [
        CandidateRun(case=run.conversation_id, run=run, conduct=recorded_conduct(run, faults)) for run in rows
    ]
    given = wanted.model_dump(mode="json", exclude_none=True)
    parts = [f"{name} = {phrase(value)}" for name, value in given.pop("attributes", {}).items()]
    parts += [f"{name} {value}" for name, value in given.items()]
    side = GateSide(kind="production", title=", ".join(["Production", *parts]), selection={})
    if wanted.attributes:
        entries += _unattributed_runs(_rootless_runs(actor, wanted.run_filter), entries)
    return side, entries + _erased_runs(actor.project, wanted, len(entries))


def _moved_out_of_window(project: Project, wanted: ProductionRuns) -> list[int]:
    """The runs that were scored in the window, and that a late span with an earlier start moved out of it."""
    if not wanted.start:
        return []
    versions = EvaluatorVersion.of(project).values("pk")
    scored = Result.of(project).filter(NEWEST, evaluator__in=versions, **wanted.lookups("occurred_at"))
    return list(scored.filter(run__occurred_at__lt=wanted.start).values_list("run", flat=True).distinct())


def _rootless_runs(actor: Actor, wanted: RunFilter) -> QuerySet[StoredRun]:
    """The runs that have no root span, and no attribute that rules them out of the filter."""
    runs = filter_runs(actor, wanted.model_copy(update={"attributes": None})).filter(has_root=False)
    for key, value in (wanted.attributes or {}).items():
        given = AttributeText(key)
        runs = runs.filter(Q(Exact(given, attribute_text(value))) | Q(IsNull(given, True)))
    return runs


def _unattributed_runs(runs: QuerySet[StoredRun], selected: Sequence[CandidateRun]) -> list[CandidateRun]:
    """A killed run loses its root span's attributes. That must not take a crash out of its release."""
    rows = list(runs.defer(*_BULKY).order_by("occurred_at", "pk")[: MOST_RUNS + 1])
    refuse_too_many_runs(len(rows))
    counted = {entry.run.pk for entry in selected if entry.run}
    lost = runs_without_an_end([row for row in rows if row.pk not in counted])
    conduct = Conduct(unfinished=_UNATTRIBUTED)
    return [
        CandidateRun(case=run.conversation_id, run=run, conduct=conduct, may_not_belong=True)
        for run in rows
        if run.pk in lost
    ]


def _erased_runs(project: Project, wanted: ProductionRuns, others: int) -> list[CandidateRun]:
    """The erased and expired runs in the window. Each counts unless it is known to be another release's."""
    tombstones = StoredRun.production(project).filter(**wanted.lookups("occurred_at")).exclude(erased_at=None)
    tombstones = tombstones_that_may_match(tombstones, wanted.attributes)
    expired = ExpiredRuns.overlapping(project, wanted.start, wanted.end)
    count = tombstones.count() + expired.aggregate(runs=Sum("runs", default=0))["runs"]
    refuse_too_many_runs(others + count, erased=count)
    silent = set(Tombstone.objects.filter(run__in=tombstones, unanswered=True).values_list("run", flat=True))
    entries = [
        CandidateRun(
            case=run.conversation_id,
            run=run,
            conduct=Conduct(crashed=run.failed or run.pk in silent, unfinished=ERASED),
        )
        for run in tombstones.defer(*_BULKY).order_by("occurred_at", "pk")
    ]
    endings = [group.failed for group in expired.order_by("pk") for _ in range(group.runs)]
    entries += [
        CandidateRun(
            case=f"Expired run {number}", expired=True, conduct=Conduct(crashed=failed, unfinished=ERASED)
        )
        for number, failed in enumerate(endings, 1)
    ]
    return [
        replace(entry, calls_lost=True, may_not_belong=bool(wanted.attributes or wanted.tool))
        for entry in entries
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
    entries = [
        CandidateRun(case=each.case_id, run=each.run, conduct=conducts[each.pk])
        for each in bindings.defer(*(f"run__{column}" for column in _BULKY))
    ]
    for entry in entries:
        if entry.erased:
            entry.conduct, entry.calls_lost = replace(entry.conduct, unfinished=ERASED), True
    sources.describe_trials(actor.project, side, entries)
    entries += [
        CandidateRun(case=each.case_id, conduct=each.conduct) for each in attempts if not each.binding
    ]
    unbound = set(case_ids(experiment.dataset_version)) - {entry.case for entry in entries}
    absent = Conduct(unfinished="No run is bound to the case.")
    entries += [CandidateRun(case=case, conduct=absent) for case in sorted(unbound)]
    if variant.filter is not None and not variant.filter.get("replay_id"):
        rootless = _rootless_runs(actor, RunSelection.model_validate(variant.filter))
        entries += _unattributed_runs(rootless.filter(occurred_at__lte=experiment.created_at), entries)
    lost = erased_before_binding(variant, experiment.created_at).defer(*_BULKY).order_by("pk")
    conduct = Conduct(unfinished=ERASED)
    return side, entries + [
        CandidateRun(
            case=f"Erased run {run.run_id}", run=run, conduct=conduct, calls_lost=True, may_not_belong=True
        )
        for run in lost[: MOST_RUNS + 1]
    ]
