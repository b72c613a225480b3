"""Choose the runs or conversations that go into a queue, and add them."""

import random

from django.db.models import Exists, OuterRef, Q, QuerySet
from django.utils import timezone

from annotations.calibration.verdicts import human_verdicts, pair_with_results, results_of
from annotations.models import Queue, QueueItem
from annotations.queues.schemas import Fill
from evals.evaluators.queries import find_handle
from evals.models import Result
from evals.results.blind_review import hidden_notice
from evals.results.freshness import NEWEST
from evals.results.subjects import matching_runs, ref_column
from evals.scoring.kinds import SubjectKind
from portal.core.actors import Actor
from portal.core.registry.arguments import Window
from portal.runs.erasure.tombstones import has_erased_turn
from portal.runs.filters import RunSelection
from portal.runs.settled_runs import quiet_period
from replayproof.common.refusals import Refusal

Source = QueueItem.Source
# The primary key of one run of each candidate, by the id of the run or conversation.
Candidates = dict[str, int]
OF_PRODUCTION = ~Q(window__has_key="replay_id")


def audit_population(queue: Queue) -> QuerySet[Result]:
    """The results from which an audit's sample is drawn: those that counted when the audit began.

    Later results had no chance of being drawn, and may have read more of a run than the reviewers did.
    """
    edges = dict(queue.window)
    # An audit is of production or of one replay's trials. A rate over both would describe neither.
    runs = {"run__replay_id": edges.pop("replay_id", None)} | Window.model_validate(edges).lookups(
        "occurred_at"
    )
    then = Q(pk__lte=queue.last_result) & (NEWEST | Q(replacement__by__gt=queue.last_result))
    return Result.across_projects.filter(
        then, evaluator=queue.audited, subject_kind=queue.subject_kind, expectation="", **runs
    )


def candidates(actor: Actor, queue: Queue, fill: Fill) -> Candidates:
    """The runs or conversations that the fill could add, newest first. The queue may be unsaved."""
    if queue.audited:
        if fill.source != Source.RANDOM or fill.filter != RunSelection():
            message = (
                "An audit takes only a random sample, with no filter. Anything else would bias its rate."
            )
            raise Refusal("audit_needs_random_sample", message, 409, field="source")
        intact = audit_population(queue).filter(run__erased_at=None)
        if queue.subject_kind == SubjectKind.CONVERSATION:
            intact = intact.exclude(has_erased_turn(actor.project, "subject_ref"))
        found = dict(intact.values_list("subject_ref", "run"))
    else:
        runs = matching_runs(actor, SubjectKind(queue.subject_kind), fill.filter)
        found = dict(runs.order_by("-occurred_at", "-pk").values_list(ref_column(queue.subject_kind), "pk"))
    if fill.disagrees_with:
        disputed = _disagreements(actor, queue, fill.disagrees_with)
        found = {ref: run for ref, run in found.items() if ref in disputed}
    # A late span can rename a conversation, so look for both its stored id and its current one.
    items = _items(queue) if queue.pk else QueueItem.across_projects.none()
    names = items.values_list("subject_ref", f"run__{ref_column(queue.subject_kind)}")
    present = {ref for both in names for ref in both}
    return {ref: run for ref, run in found.items() if ref not in present}


def fill_queue(actor: Actor, queue: Queue, fill: Fill) -> int:
    found = list(candidates(actor, queue, fill).items())
    if fill.source == Source.STANDING:
        queue.standing_filter = fill.filter.model_dump(mode="json", exclude_none=True)
        queue.standing_limit = fill.count
        return top_up(actor, queue)
    # Add a sample in random order, so that the part that has been labelled so far is a random sample too.
    if fill.source == Source.RANDOM:
        found = random.SystemRandom().sample(found, min(fill.count, len(found)))
    return _add(queue, found[: fill.count], fill.source)


def top_up(actor: Actor, queue: Queue) -> int:
    """Add what the queue's standing filter matches now. This keeps no cursor, so it cannot miss a run."""
    queue.filled_at = timezone.now()
    queue.save()
    room = (queue.standing_limit or 0) - _items(queue).filter(status=QueueItem.Status.OPEN).count()
    if room <= 0:
        return 0
    column = ref_column(queue.subject_kind)
    wanted = RunSelection.model_validate(queue.standing_filter)
    runs = matching_runs(actor, SubjectKind(queue.subject_kind), wanted).filter(
        ~Exists(_items(queue).filter(subject_ref=OuterRef(column))),
        ~Exists(_items(queue).filter(**{f"run__{column}": OuterRef(column)})),
        grew_at__lte=queue.filled_at - quiet_period(),
    )
    found = dict(runs.order_by("-occurred_at", "-pk").values_list(column, "pk")[:room])
    return _add(queue, list(found.items()), Source.STANDING)


def _items(queue: Queue) -> QuerySet[QueueItem]:
    return QueueItem.across_projects.filter(queue=queue)


def _disagreements(actor: Actor, queue: Queue, handle: str) -> set[str]:
    version = find_handle(actor.project, handle, "disagrees_with")
    results = results_of(actor, version, trials_too=True).filter(subject_kind=queue.subject_kind)
    people = human_verdicts(actor, version.metric_name, trials_too=True)
    if hidden := hidden_notice(people.left_out["hidden"], "labelled item"):
        raise Refusal("blind_review_pending", f"{hidden} Finish it, or ask someone else to add these.", 403)
    differing = [pk for pk, human, judge in pair_with_results(results, people.passed) if human != judge]
    return set(results.filter(pk__in=differing).values_list("subject_ref", flat=True))


def _add(queue: Queue, chosen: list[tuple[str, int]], source: QueueItem.Source) -> int:
    own = {"project": queue.project, "queue": queue, "subject_kind": queue.subject_kind, "source": source}
    QueueItem.across_projects.bulk_create(
        QueueItem(subject_ref=ref, run_id=run, **own) for ref, run in chosen
    )
    return len(chosen)
