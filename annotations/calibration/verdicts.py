"""Reduce people's labels on each run or conversation to one verdict, and pair that with an evaluator's."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from django.db.models import F, Q, QuerySet
from django.db.models.functions import Coalesce

from annotations.models import Answer, Judgment, QueueItem, RubricVersion
from annotations.rubrics.schemas import as_passed
from evals.models import EvaluatorVersion, Result
from evals.results.blind_review import TOTALS, blinding, is_hidden_row, visible
from evals.results.freshness import CURRENT
from portal.core.actors import Actor
from portal.core.bulk import in_batches

# A subject's kind and id.
Key = tuple[str, str]
Status = QueueItem.Status
# Why a labelled run or conversation has no verdict. If several reasons apply, the first counts.
REASONS = ("hidden", "trials", "conflicting", "unfinished", "not_pass_fail", "cannot_tell")


@dataclass(frozen=True)
class HumanVerdicts:
    passed: dict[Key, bool]
    # How many labelled runs or conversations have no verdict, by reason.
    left_out: dict[str, int]


def human_verdicts(actor: Actor, metric_name: str, *, trials_too: bool = False) -> HumanVerdicts:
    """People's verdicts on one metric. An adjudicator's decision overrides all other labels."""
    judgments = Judgment.of(actor.project).filter(Judgment.CURRENT)
    hidden = blinding.hidden_from(actor, TOTALS)
    unseen = (
        set() if hidden is None else set(judgments.filter(is_hidden_row(hidden)).values_list("pk", flat=True))
    )
    answers = Answer.of(actor.project).filter(metric_name=metric_name, judgment__in=judgments)
    rubrics = RubricVersion.of(actor.project).filter(pk__in=answers.values("judgment__rubric"))
    # A 1 on a scale of 1 to 5 is no pass.
    pass_fail = {
        rubric.pk
        for rubric in rubrics
        if any(
            each.metric_name == metric_name and each.kind == "pass_fail" for each in rubric.parsed_questions
        )
    }
    rows = answers.annotate(
        kind=F("judgment__subject_kind"),
        # Prefer the id on the queue item, since a conversation can be renamed between two reviews.
        ref=Coalesce("judgment__item__subject_ref", "judgment__subject_ref"),
        replay=F("judgment__run__replay_id"),
        rubric=F("judgment__rubric"),
        status=F("judgment__item__status"),
        final=F("judgment__item__final"),
    )
    # Outside a queue, no rubric says what a metric is. A number other than 0 or 1 shows that it is a scale.
    unqueued = [row for row in rows if row.status is None and row.judgment_id not in unseen]
    is_scale = any(row.numeric_value not in (None, 0, 1) for row in unqueued if trials_too or not row.replay)
    said: dict[Key, set[bool | str]] = defaultdict(set)
    decided: dict[Key, set[bool | str]] = defaultdict(set)
    for row in rows:
        if row.judgment_id in unseen:
            verdict: bool | str = "hidden"
        elif row.replay and not trials_too:
            verdict = "trials"
        elif row.status is None:
            verdict = _of_an_unqueued_label(row, is_scale)
        else:
            verdict = _of_an_item(row, row.final.get(metric_name), row.rubric in pass_fail)
        is_decision = row.status == Status.ADJUDICATED and isinstance(verdict, bool)
        (decided if is_decision else said)[row.kind, row.ref].add(verdict)
    passed, left_out = {}, dict.fromkeys(REASONS, 0)
    for key, verdicts in (said | decided).items():
        if verdicts >= {True, False}:
            verdicts.add("conflicting")
        if verdicts & {True, False} and not verdicts & {"conflicting", "hidden"}:
            passed[key] = True in verdicts
        else:
            left_out[next(reason for reason in REASONS if reason in verdicts)] += 1
    return HumanVerdicts(passed, left_out)


def _of_an_unqueued_label(answer: Answer, is_scale: bool) -> bool | str:
    number = answer.numeric_value
    passed = as_passed(answer.label) if number is None else None if is_scale else as_passed(number)
    return "not_pass_fail" if passed is None else passed


def _of_an_item(row: Any, final: str | float | None, is_pass_fail: bool) -> bool | str:
    if not is_pass_fail:
        return "not_pass_fail"
    if (passed := as_passed(final)) is not None:
        return passed
    if row.value is None:
        return "cannot_tell"
    return "unfinished" if row.status in (Status.OPEN, Status.ERASED) else "conflicting"


def pair_with_results(
    results: QuerySet[Result], passed: dict[Key, bool], key: str = "pk"
) -> Iterator[tuple[int, bool, bool]]:
    """For each result that people also judged, yield its `key` column, their verdict and its own."""
    for refs in in_batches({ref for _, ref in passed}):
        found = results.filter(subject_ref__in=refs)
        for pk, kind, ref, value in found.values_list(key, "subject_kind", "subject_ref", "numeric_value"):
            if (kind, ref) in passed:
                yield pk, passed[kind, ref], value == 1


def results_of(actor: Actor, *versions: EvaluatorVersion, trials_too: bool = False) -> QuerySet[Result]:
    # Trials repeat a few chosen scenes, so they would bias a figure about production.
    scope = Q() if trials_too else Q(run__replay_id=None)
    results = Result.across_projects.filter(CURRENT, scope, evaluator__in=versions)
    return visible(results, blinding.hidden_from(actor, TOTALS))
