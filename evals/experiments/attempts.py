"""Each attempt that a variant made at a case, and how far its agent is shown to have worked."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from datetime import datetime

from django.db.models import Q, QuerySet
from django.utils import timezone

from evals.models import Binding, Variant
from evals.results.conduct import recorded_conduct, recorded_faults
from evals.scoring.verdict import Conduct
from portal.runs.erasure.tombstones import tombstones_that_may_match
from portal.runs.filters import RunSelection
from portal.runs.models import TOOL_SEPARATOR, StoredRun, Tombstone

_READ = (
    "run_id",
    "revision",
    "replay_id",
    "erased_at",
    "status",
    "has_root",
    "occurred_at",
    "grew_at",
    "tool_list",
)


@dataclass(frozen=True, slots=True)
class Attempt:
    case_id: str
    conduct: Conduct
    # None for a replay's trial that had left no run to bind.
    binding: Binding | None = None

    @property
    def is_trial(self) -> bool:
        return self.binding is None or self.binding.run.replay_id is not None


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
    """A recorded run is among `bound` only if it does not show a working agent."""
    runs = StoredRun.across_projects.filter(pk__in=bindings.values("run"))
    trials = sources.trial_conduct(runs, bound_at)
    trials.bound |= faults_of_bound(runs.filter(replay_id=None, erased_at=None))
    return trials


def faults_of_bound(runs: QuerySet[StoredRun]) -> dict[int, Conduct]:
    # A trace that records no text at all cannot show an answer, so there its steps stand for one.
    no_calls = Q(tool_list=None) | Q(tool_list=TOOL_SEPARATOR)
    idle = runs.filter(no_calls, input=None, output=None, model_calls=0).values_list("pk", flat=True)
    return recorded_faults(runs) | dict.fromkeys(idle, Conduct(crashed=True))


def trials_cut_short(rows: Sequence[StoredRun]) -> set[int]:
    """The keys of those that are trials and did not run to their end. They earn no score above zero."""
    if not (trials := [row.pk for row in rows if row.replay_id]):
        return set()
    found = sources.trial_conduct(StoredRun.across_projects.filter(pk__in=trials), timezone.now())
    return {pk for pk, conduct in found.bound.items() if not conduct.ran_to_its_end}


def attempts_of(variant: Variant, bound_at: datetime) -> list[Attempt]:
    bindings = Binding.across_projects.filter(variant=variant)
    trials = trials_among(bindings, bound_at)
    columns = [column.name for column in Binding._meta.fields]
    columns += [f"run__{name}" for name in _READ]
    rows = bindings.select_related("run").only(*columns).order_by("pk")
    attempts = [Attempt(each.case_id, conduct_of(each, trials), each) for each in rows.iterator()]
    if variant.filter and variant.filter.get("replay_id"):
        cases = {each.binding.run_id: each.case_id for each in attempts if each.binding}
        attempts += [Attempt(cases[run], conduct) for run, conduct in trials.unbound]
    return attempts


def erased_before_binding(variant: Variant, bound_at: datetime) -> QuerySet[StoredRun]:
    """Those in its filter's window, which may have been its own."""
    if variant.filter is None or variant.filter.get("replay_id"):
        return StoredRun.across_projects.none()
    wanted = RunSelection.model_validate(variant.filter)
    runs = StoredRun.across_projects.filter(
        project=variant.project_id, replay_id=None, erased_at__lte=bound_at, **wanted.lookups("occurred_at")
    )
    if wanted.run_ids:
        runs = runs.filter(run_id__in={*wanted.run_ids, *map(str.lower, wanted.run_ids)})
    # Retention takes runs by their age, whatever they scored.
    on_request = Tombstone.objects.exclude(erasure=None).values("run")
    return tombstones_that_may_match(runs.filter(pk__in=on_request), wanted.attributes)


def conduct_of(binding: Binding, trials: TrialConduct) -> Conduct:
    run = binding.run
    if run.replay_id and run.pk in trials.bound:
        return trials.bound[run.pk]
    if run.erased_at and not binding.valid:
        return Conduct(crashed=True)
    return recorded_conduct(run, trials.bound)
