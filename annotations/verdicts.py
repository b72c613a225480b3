"""What people, taken together, said about each subject, set beside what an evaluator said."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from django.db.models import Q, QuerySet

from annotations.blinding import visible_items, visible_judgments
from annotations.models import Answer, Judgment, QueueItem
from annotations.questions import as_passed
from evals.blinding import visible
from evals.freshness import CURRENT
from evals.models import EvaluatorVersion, Result
from portal.core.actors import Actor
from portal.core.batches import in_batches

Key = tuple[str, str]


@dataclass(frozen=True)
class Verdicts:
    passed: dict[Key, bool]
    # Subjects on which people differ, with no adjudicator's decision.
    conflicting: int


def human_verdicts(actor: Actor, metric_name: str, *, trials_too: bool = False) -> Verdicts:
    said: dict[Key, set[bool]] = defaultdict(set)
    decided: dict[Key, set[bool]] = defaultdict(set)
    items = visible_items(actor).filter(_scope(trials_too)).exclude(final={}).select_related("queue__rubric")
    for item in items.only("subject_kind", "subject_ref", "status", "final", "queue__rubric__questions"):
        # A 1 on a scale of 1 to 5 is no pass.
        is_pass_fail = any(
            each["metric_name"] == metric_name and each["kind"] == "pass_fail"
            for each in item.queue.rubric.questions
        )
        if is_pass_fail and (passed := as_passed(item.final.get(metric_name))) is not None:
            (decided if item.status == QueueItem.Status.ADJUDICATED else said)[
                item.subject_kind, item.subject_ref
            ].add(passed)
    loose = visible_judgments(actor).filter(Judgment.CURRENT, _scope(trials_too), item=None)
    answers = (
        Answer.of(actor.project)
        .filter(metric_name=metric_name, judgment__in=loose)
        .select_related("judgment")
    )
    given = [
        (answer, as_passed(answer.numeric_value if answer.numeric_value is not None else answer.label))
        for answer in answers
    ]
    # Outside a queue nothing declares the kind of a metric. Any other number shows it to be a scale.
    is_scale = any(answer.numeric_value is not None and passed is None for answer, passed in given)
    for answer, passed in given:
        if passed is not None and not (is_scale and answer.numeric_value is not None):
            said[answer.judgment.subject_kind, answer.judgment.subject_ref].add(passed)
    verdicts = {**said, **decided}
    agreed = {key: next(iter(values)) for key, values in verdicts.items() if len(values) == 1}
    return Verdicts(agreed, len(verdicts) - len(agreed))


def beside(
    results: QuerySet[Result], passed: dict[Key, bool], key: str = "pk"
) -> Iterator[tuple[int, bool, bool]]:
    """Each result that people also judged: its `key` column, their verdict and its own."""
    for refs in in_batches({ref for _, ref in passed}):
        found = results.filter(subject_ref__in=refs)
        for pk, kind, ref, value in found.values_list(key, "subject_kind", "subject_ref", "numeric_value"):
            if (kind, ref) in passed:
                yield pk, passed[kind, ref], value == 1


def results_of(actor: Actor, *versions: EvaluatorVersion, trials_too: bool = False) -> QuerySet[Result]:
    results = Result.across_projects.filter(CURRENT, _scope(trials_too), evaluator__in=versions)
    return visible(results, actor)


def _scope(trials_too: bool) -> Q:
    """Trials repeat a few chosen cases, so they would bend a figure that describes production."""
    return Q() if trials_too else Q(run__replay_id=None)
