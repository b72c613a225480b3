"""Compute one evaluator version's mean score for each release."""

import json
from collections import Counter, defaultdict
from datetime import datetime
from typing import Any

from django.db.models import Count, Max, Min, OuterRef, Q, QuerySet, Subquery
from pydantic import BaseModel, Field

from evals.evaluators.queries import find_version
from evals.evaluators.schemas import EvaluatorRef
from evals.gates.candidates import ERASED
from evals.models import Result
from evals.results.blind_review import TOTALS, blinding, count_hidden, hidden_notice, visible
from evals.results.freshness import CURRENT, STALE
from evals.results.metrics import Tally
from evals.results.subjects import recorded_faults
from evals.scoring.kinds import SubjectKind
from evals.scoring.verdict import Conduct
from portal.core.actors import Actor
from portal.core.bulk import in_batches
from portal.core.pages.routes import page_url
from portal.core.pagination import Paged, Pagination, page_of
from portal.core.registry.arguments import Window
from portal.runs.attributes import RELEASE, AttributeName, AttributeText
from portal.runs.filters import first_of_each_conversation
from portal.runs.models import StoredRun, Tombstone
from portal.traces.run import RunStatus
from replayproof.common.refusals import Refusal

MOST_RELEASES = 5000


class ReleaseSeriesQuery(EvaluatorRef, Window, Paged):
    attribute: AttributeName = Field(RELEASE, description="The run attribute that names the release.")


class ReleaseScore(BaseModel):
    release: str
    first_occurred_at: datetime
    last_occurred_at: datetime
    subjects: int
    scored: int
    missing: int = Field(description="With no result, one that a blind queue hides, or an unearned pass.")
    crashed: int = Field(
        description="Ended in an error or never answered. A score of 1 for one does not count."
    )
    stale: int = Field(description="Of those scored, how many have changed since. Their scores still count.")
    erased: int = Field(description="Of the subjects, how many were erased. Their scores still count.")
    mean: float | None = Field(description="Null with no score, and when `withheld`.")
    withheld: bool = Field(
        description="An erased subject that scored below the mean may have been this release's."
    )
    interval: tuple[float, float] | None = Field(description="95%, clustered by conversation.")
    proof_url: str


class ReleaseSeries(BaseModel):
    releases: list[ReleaseScore]
    subject_kind: SubjectKind
    without_release: int = Field(description="Subjects in the window that lack the attribute.")
    without_time: int = Field(description="Subjects that are in no window, since their time is unknown.")
    erased_until: datetime | None = Field(description="If a mean is withheld: a `from` after this shows it.")
    hidden: int = Field(
        description="Results in the window that count as missing, since you are blind to them."
    )
    warning: str | None
    pagination: Pagination


def scores_by_release(actor: Actor, arguments: ReleaseSeriesQuery) -> ReleaseSeries:
    version = find_version(actor.project, arguments.evaluator_id, arguments.version)
    runs = turns = StoredRun.production(actor.project)
    if version.subject_kind == SubjectKind.CONVERSATION:
        runs = first_of_each_conversation(runs)
    without_time = runs.filter(time_recorded=False).count()
    release = AttributeText(arguments.attribute)
    groups = (
        runs.filter(time_recorded=True, **arguments.lookups("occurred_at"))
        .annotate(release=release)
        .values("release")
        .annotate(
            subjects=Count("pk"),
            erased=Count("erased_at"),
            first_occurred_at=Min("occurred_at"),
            last_occurred_at=Max("occurred_at"),
            anchor=Min("pk"),
        )
    )
    by_anchor = {group["anchor"]: group for group in groups[: MOST_RELEASES + 2]}
    unnamed = [by_anchor.pop(pk)["subjects"] for pk, group in [*by_anchor.items()] if not group["release"]]
    if len(by_anchor) > MOST_RELEASES:
        message = f"The attribute has over {MOST_RELEASES:,} values. Narrow the window, or name another."
        raise Refusal("too_many_releases", message, 413)
    # A release is ordered by its first stored run, so later runs never move it between pages.
    anchors = StoredRun.of(actor.project).filter(pk__in=list(by_anchor)).only("occurred_at")
    page, pagination = page_of(anchors, actor, arguments, "occurred_at")
    shown = [by_anchor[anchor.pk] for anchor in page]
    names, window = [group["release"] for group in shown], arguments.lookups("occurred_at")
    # Select results by their own time and run, since late spans can move the start of a run or conversation.
    scored_run = turns.filter(pk=OuterRef("run")).annotate(release=release).values("release")
    stored = (
        Result.of(actor.project)
        .filter(CURRENT, evaluator=version, subject_kind=version.subject_kind)
        .filter(occurred_at__isnull=False, **window)
    )
    blind_to = blinding.hidden_from(actor, TOTALS)
    results, hidden = visible(stored, blind_to), count_hidden(stored, blind_to)
    lowest_lost, erased_until = _low_scores_of_unknown_release(results, arguments.attribute)
    scores = (
        results.annotate(release=Subquery(scored_run))
        .filter(release__in=names)
        .values_list("release", "run", "run__conversation_id", "numeric_value", STALE)
    )
    tallies: dict[str, Tally] = defaultdict(Tally)
    stale: Counter[str] = Counter()
    named = turns.annotate(release=release).filter(release__in=names, **window)
    crashed, unfinished = _without_a_working_agent(named, version.subject_kind)
    for name, run, conversation, value, is_stale in scores.iterator():
        subject = conversation if version.subject_kind == SubjectKind.CONVERSATION else run
        # Only a pass is dropped, since dropping a lower score could raise the mean.
        if value == 1 and (subject in crashed or subject in unfinished):
            continue
        tallies[name].add(conversation, value, 1, value == 1)
        stale[name] += is_stale
    releases, crashes = [], Counter(crashed.values())
    for group in shown:
        tally = tallies[group["release"]]
        wanted = arguments.model_dump(mode="json", include={"start", "end"})
        attributes = json.dumps({arguments.attribute: group["release"]})
        withheld = bool(tally.estimate and lowest_lost < tally.estimate.mean)
        estimate = None if withheld else tally.estimate
        releases.append(
            ReleaseScore(
                **group,
                scored=tally.scored,
                missing=max(0, group["subjects"] - tally.scored),
                crashed=crashes[group["release"]],
                stale=stale[group["release"]],
                mean=estimate.mean if estimate else None,
                withheld=withheld,
                interval=estimate.interval if estimate else None,
                proof_url=actor.base_url + page_url(actor, "runs", attributes=attributes, **wanted),
            )
        )
    return ReleaseSeries(
        releases=releases,
        subject_kind=SubjectKind(version.subject_kind),
        without_release=sum(unnamed),
        without_time=without_time,
        erased_until=erased_until if any(each.withheld for each in releases) else None,
        hidden=hidden,
        warning=hidden_notice(hidden, "result"),
        pagination=pagination,
    )


def _without_a_working_agent(runs: QuerySet[Any], kind: str) -> tuple[dict[Any, str], dict[Any, str]]:
    """The runs or conversations that crashed, and those not seen to their end, each with its release."""
    in_doubt = runs.filter(pk__in=Tombstone.objects.filter(unfinished=True).values("run"))
    faults = recorded_faults(runs)
    faults |= dict.fromkeys(in_doubt.values_list("pk", flat=True), Conduct(unfinished=ERASED))
    silent = Tombstone.objects.filter(unanswered=True).values("run")
    failed = set(runs.filter(Q(status=RunStatus.FAILED) | Q(pk__in=silent)).values_list("pk", flat=True))
    crashed: dict[Any, str] = {}
    unfinished: dict[Any, str] = {}
    subject = "conversation_id" if kind == SubjectKind.CONVERSATION else "pk"
    for batch in in_batches(failed | faults.keys()):
        for pk, key, release in runs.filter(pk__in=batch).values_list("id", subject, "release"):
            (crashed if pk in failed or faults[pk].crashed else unfinished)[key] = release
    return crashed, unfinished


def _low_scores_of_unknown_release(
    results: QuerySet[Result], attribute: str
) -> tuple[float, datetime | None]:
    """The lowest score among erased runs whose release is unknown, and when the last of them happened.

    Runs that retention removed do not count, because it goes by age whatever the score.
    """
    lost = results.filter(numeric_value__lt=1, run__in=Tombstone.objects.exclude(erasure=None).values("run"))
    if attribute == RELEASE:
        lost = lost.exclude(run__attributes__has_key=RELEASE)
    found = lost.aggregate(lowest=Min("numeric_value", default=1.0), last=Max("occurred_at"))
    return found["lowest"], found["last"]
