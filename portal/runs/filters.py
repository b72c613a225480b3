"""The filters that select runs and conversations, for lists and for every operation that takes runs."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal
from uuid import UUID

from django.db.models import Exists, OuterRef, Q, QuerySet, TextField, Value
from django.db.models.functions import StrIndex
from django.db.models.lookups import Exact, GreaterThan
from pydantic import Field, StringConstraints

from portal.core.actors import Actor
from portal.core.models import Project
from portal.core.registry.arguments import Arguments, Window
from portal.runs.attributes import AttributeText, AttributeValues, attribute_text
from portal.runs.extensions import Verdict, extensions
from portal.runs.models import TOOL_SEPARATOR, StoredRun
from portal.runs.search import search_runs
from portal.traces.run import RunStatus
from replayproof.common.refusals import Refusal
from replayproof.common.text import counted

RECENT_RUNS = 500
MOST_SUGGESTED = 200

Text = Annotated[str, StringConstraints(min_length=1, max_length=500)]


class ContentFilter(Arguments):
    """Selects runs by what their traces hold."""

    q: Text | None = Field(None, description="Words that the run's messages or tool calls must all hold.")
    status: RunStatus | None = None
    tool: Text | None = Field(None, description="The name of a tool that the run called.")
    feedback: Literal["positive", "negative", "any", "none"] | None = Field(
        None, description="The feedback that arrived in the trace."
    )
    session_id: Text | None = None
    user_id: Text | None = None


class RunFilter(ContentFilter, Window):
    """Selects runs. An empty filter matches every run but erased ones and the trials of replays."""

    scored_by: Text | None = Field(None, description="An evaluator version, as EVALUATOR_ID@VERSION.")
    score: Verdict | None = Field(
        None, description="`failed`: a score is below 1. `passed`: there are scores, and none is."
    )
    attributes: AttributeValues | None = Field(
        None, description='Values that the run\'s attributes must all have, such as {"release": "1.4"}.'
    )
    conversation_id: Text | None = None
    replay_id: UUID | None = Field(None, description="The trials of this replay, in place of production.")


class RunSelection(RunFilter):
    run_ids: list[Text] | None = Field(None, min_length=1, max_length=1000, description="Only these runs.")


def called_tool(tool: str) -> Q:
    # `contains` would ignore letter case on SQLite but not on PostgreSQL.
    name = Value(TOOL_SEPARATOR + tool + TOOL_SEPARATOR, TextField())
    return Q(GreaterThan(StrIndex("tool_list", name), 0))


def record_listed(actor: Actor, wanted: RunFilter, listed: Sequence[StoredRun]) -> None:
    """Record that the actor has seen these runs' scores, since a filter on scores reveals them."""
    if wanted.score:
        extensions.scores.hidden(actor, listed)


def count_unfilterable(actor: Actor, wanted: RunFilter) -> int:
    """Count the runs that a filter on scores leaves out because a blind queue hides their scores."""
    if not (wanted.scored_by or wanted.score) or (hidden := extensions.scores.hidden(actor, ())) is None:
        return 0
    return (
        filter_runs(actor, wanted.model_copy(update={"scored_by": None, "score": None}))
        .filter(hidden)
        .count()
    )


def unfilterable_warning(count: int) -> str | None:
    if not count:
        return None
    return (
        f"The filter on scores leaves out {counted(count, 'run')} "
        "until you have done your part in a blind queue."
    )


def filter_runs(actor: Actor, wanted: RunFilter, partial: bool = False) -> QuerySet[StoredRun]:
    """The matching runs. It refuses if a blind queue hides some of the scores that the filter asks about.

    A caller that tells the person how many runs were left out passes `partial` to get the rest.
    """
    if not partial and (warning := unfilterable_warning(count_unfilterable(actor, wanted))):
        raise Refusal("blind_review_pending", f"{warning} Finish it, or use an API key.", 403)
    equal: dict[str, Any] = wanted.model_dump(
        mode="json", include={"status", "conversation_id", "session_id", "user_id"}, exclude_none=True
    )
    runs = StoredRun.of(actor.project).filter(erased_at=None, **equal, **wanted.lookups("occurred_at"))
    named = wanted.conversation_id or getattr(wanted, "run_ids", None)
    if wanted.replay_id or not named:
        runs = runs.filter(replay_id=wanted.replay_id)
    if isinstance(wanted, RunSelection) and wanted.run_ids:
        runs = runs.filter(run_id__in={*wanted.run_ids, *map(str.lower, wanted.run_ids)})
    for key, value in (wanted.attributes or {}).items():
        runs = runs.filter(Exact(AttributeText(key), attribute_text(value)))
    if wanted.tool:
        runs = runs.filter(called_tool(wanted.tool))
    if wanted.feedback in ("any", "none"):
        runs = runs.filter(sentiment__isnull=wanted.feedback == "none")
    elif wanted.feedback:
        runs = runs.filter(sentiment=wanted.feedback)
    if wanted.scored_by or wanted.score:
        runs = runs.filter(extensions.scores.condition(actor, wanted.scored_by, wanted.score))
    return search_runs(runs, wanted.q) if wanted.q else runs


def filter_conversations(actor: Actor, wanted: RunFilter, partial: bool = False) -> QuerySet[StoredRun]:
    """The matching runs, except in conversations that contradict the filter as a whole.

    For example, a conversation is not "completed" if any of its runs failed.
    """
    opposites = {
        ("status", RunStatus.COMPLETED): {"status": RunStatus.FAILED},
        ("feedback", "none"): {"feedback": "any"},
        ("score", "passed"): {"score": "failed", "scored_by": wanted.scored_by},
    }
    runs = filter_runs(actor, wanted, partial)
    for (name, value), opposite in opposites.items():
        if getattr(wanted, name) == value:
            against = filter_runs(actor, RunFilter.model_validate(opposite), partial)
            runs = runs.exclude(Exists(against.filter(conversation_id=OuterRef("conversation_id"))))
    return runs


def first_of_each_conversation(runs: QuerySet[StoredRun]) -> QuerySet[StoredRun]:
    earlier = runs.filter(
        Q(occurred_at__lt=OuterRef("occurred_at")) | Q(run_id__lt=OuterRef("run_id")),
        occurred_at__lte=OuterRef("occurred_at"),
        conversation_id=OuterRef("conversation_id"),
    )
    return runs.exclude(Exists(earlier))


def recent_tools(project: Project) -> list[str]:
    recent = StoredRun.production(project).order_by("-occurred_at", "-pk")[:RECENT_RUNS]
    lists = filter(None, recent.values_list("tool_list", flat=True))
    return sorted(set("".join(lists).split(TOOL_SEPARATOR)) - {""})[:MOST_SUGGESTED]
