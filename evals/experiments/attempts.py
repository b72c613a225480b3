"""Each attempt that a variant made at a case, and how far its agent is shown to have worked."""

from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import datetime

from django.db.models import QuerySet

from evals.models import Binding, Variant
from evals.scoring.verdict import Conduct
from portal.runs.filters import RunSelection
from portal.runs.models import StoredRun, Tombstone

_READ = ("run_id", "revision", "replay_id", "erased_at", "status", "has_root", "occurred_at", "grew_at")
READ_FOR_AN_ANSWER = ("input", "output", "model_calls", "tool_list")


@dataclass(frozen=True, slots=True)
class Attempt:
    case_id: str
    conduct: Conduct
    # None for a replay's trial that had left no run to bind.
    binding: Binding | None = None


@dataclass
class TrialConduct:
    # By the primary key of the trial's run.
    bound: dict[int, Conduct] = field(default_factory=dict)
    # The trials of the same tests that had no run to bind, each with a bound run of its test.
    unbound: list[tuple[int, Conduct]] = field(default_factory=list)


class _Sources:
    """Replays register here, since this app cannot import them."""

    # For these runs, as they were bound at this time.
    trial_conduct: Callable[[QuerySet[StoredRun], datetime], TrialConduct]


sources = _Sources()


def trials_among(bindings: QuerySet[Binding], bound_at: datetime) -> TrialConduct:
    return sources.trial_conduct(StoredRun.across_projects.filter(pk__in=bindings.values("run")), bound_at)


def attempts_of(variant: Variant, bound_at: datetime) -> list[Attempt]:
    bindings = Binding.across_projects.filter(variant=variant)
    trials = trials_among(bindings, bound_at)
    columns = [column.name for column in Binding._meta.fields]
    columns += [f"run__{name}" for name in (*_READ, *READ_FOR_AN_ANSWER)]
    attempts = []
    for each in bindings.select_related("run").only(*columns).order_by("pk").iterator():
        attempts.append(Attempt(each.case_id, conduct_of(each, trials), each))
        # A report holds every binding at once, and has no further use for the text.
        del each.run.input, each.run.output
    if variant.filter and variant.filter.get("replay_id"):
        cases = {each.binding.run_id: each.case_id for each in attempts if each.binding}
        attempts += [Attempt(cases[run], conduct) for run, conduct in trials.unbound]
    return attempts


def may_have_lost_runs(variant: Variant, bound_at: datetime) -> bool:
    """Whether runs in its window were erased before binding. A tombstone cannot say whose it was."""
    if variant.filter is None or variant.filter.get("replay_id"):
        return False
    wanted = RunSelection.model_validate(variant.filter)
    runs = StoredRun.across_projects.filter(
        project=variant.project_id, replay_id=None, erased_at__lte=bound_at, **wanted.lookups("occurred_at")
    )
    if wanted.run_ids:
        runs = runs.filter(run_id__in={*wanted.run_ids, *map(str.lower, wanted.run_ids)})
    # Retention takes runs by their age, whatever they scored.
    return Tombstone.objects.filter(run__in=runs.values("pk")).exclude(erasure=None).exists()


def conduct_of(binding: Binding, trials: TrialConduct) -> Conduct:
    run = binding.run
    if run.pk in trials.bound:
        return trials.bound[run.pk]
    if run.in_flight:
        return Conduct(unfinished="The run's spans are still arriving.")
    return Conduct(crashed=run.failed or (not binding.valid if run.erased_at else never_answered(run)))


def never_answered(run: StoredRun) -> bool:
    """A trace that records no text at all cannot show an answer, so there its steps stand for one."""
    if run.input is None and run.output is None:
        return not (run.model_calls or run.tool_names)
    return not (run.output or "").strip()
