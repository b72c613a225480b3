"""Operations that read replays, their trials, comparisons and the registered agents."""

from collections.abc import Sequence
from typing import Any, Literal
from uuid import UUID

from django.db.models import Count, Q
from django.utils import timezone
from pydantic import BaseModel, Field

from portal.core.actors import Actor
from portal.core.pages.routes import page_url
from portal.core.pagination import Paged, Pagination, page_of
from portal.core.registry.operation import Read, register
from portal.core.scopes import Scope
from portal.runs.filters import Text
from portal.runs.links import run_path
from replayproof.common.text import counted
from replays.engine.reports.comparison import compare
from replays.engine.reports.summary import summarise, trial_status
from replays.engine.trials.result import BREACHES
from replays.executions.records import find_replay, hidden_runs, replay_record
from replays.executions.schemas import (
    AgentView,
    ReplayComparison,
    ReplayProgress,
    ReplayRef,
    ReplayReport,
    ReplayTrialView,
    ReplayView,
    Status,
    SuiteUsed,
)
from replays.models import AnnouncedAgent, Replay, Trial

# Results quote the conversation and its tool calls.
READS_TRIALS = (Scope.EVALS_READ, Scope.TRACES_READ)
_STATUSES = {
    "running": Q(finished_at=None),
    "stopped": Q(finished_at__isnull=False, stopped__isnull=False),
    "done": Q(finished_at__isnull=False, stopped__isnull=True),
}


def replay_views(actor: Actor, replays: Sequence[Replay]) -> list[ReplayView]:
    """Each replay with its counts of trials, in a fixed number of queries."""
    hidden = hidden_runs(actor)
    unseen = Q(pk=None) if hidden is None else Q(run__in=hidden.values("pk"))
    leased = Q(leased_until__gt=timezone.now())
    passed, failed = (
        (Q(amendments__passed=held) | Q(amendments__isnull=True, result__passed=held)) & ~unseen
        for held in (True, False)
    )
    crashed = Q(result__crash__party="agent") & ~Q(result__crash__code__in=list(BREACHES))
    kinds = {
        "total": Q(),
        "finished": Q(result__isnull=False),
        "running": Q(finished_at=None) & leased,
        "waiting": Q(finished_at=None) & ~leased,
        "dropped": Q(finished_at__isnull=False, result__isnull=True),
        "passed": passed,
        "verdicts": passed | failed,
        "invalid": (Q(result__valid=False) | Q(amendments__valid=False)) & ~unseen,
        "crashed": (crashed | Q(amendments__crash__party="agent")) & ~unseen,
        "hidden": unseen,
    }
    trials = Trial.of(actor.project).filter(test__replay__in=replays).values("test__replay")
    of_faults = {"total": Q(), "finished": kinds["finished"], "passed": passed, "failed": failed}
    kinds = {name: kind & Q(is_fault_trial=False) for name, kind in kinds.items()}
    kinds |= {f"faults_{name}": kind & Q(is_fault_trial=True) for name, kind in of_faults.items()}
    # These and the count of `unsealed` below are `TrialResult.ran_unsealed` in SQL, for both kinds of trial.
    played = Q(result__valid=True) | Q(result__turns__gt=0)
    kinds |= {"played": played, "sealed": played & Q(result__sealed=True)}
    rows = trials.annotate(**{name: Count("pk", filter=kind) for name, kind in kinds.items()})
    counts: dict[int, dict[str, Any]] = {row["test__replay"]: dict(row) for row in rows}
    # If all trials passed or none did, the count reveals each verdict, so record them as seen.
    if alike := [
        pk
        for pk, row in counts.items()
        if (row["verdicts"] and row["passed"] in (0, row["verdicts"]))
        or bool(row["faults_passed"]) != bool(row["faults_failed"])
    ]:
        hidden_runs(actor, Trial.of(actor.project).filter(test__replay__in=alike).values("run"))
    views = []
    for replay in replays:
        found, suite = counts.get(replay.pk) or dict.fromkeys(kinds, 0), replay.suite
        progress = ReplayProgress.model_validate(found)
        derived = {
            "suite": suite and SuiteUsed.model_validate(vars(suite) | {"title": str(suite)}),
            "agent": replay.agent or None,
            "evaluators": [check["name"] for check in replay.checks],
            "status": replay.status,
            "no_verdict": progress.total - found["verdicts"],
            "unsealed": 0 if replay.kind == Replay.Kind.SANDBOX else found["played"] - found["sealed"],
            "fault_trials": replay.max_fault_trials and {name: found[f"faults_{name}"] for name in of_faults},
            "progress": progress,
            "proof_url": actor.base_url + page_url(actor, "replay", replay.replay_id),
        }
        views.append(ReplayView.model_validate(vars(replay) | found | derived))
    return views


def _warning(*views: ReplayView) -> str | None:
    notes = []
    for view in views:
        if view.status == "running":
            notes.append(f"{view.name} is still running, so only its finished trials are counted.")
        if view.hidden:
            notes.append(
                f"{view.name} has {counted(view.hidden, 'trial')} left out until you have reviewed them."
            )
    return " ".join(notes) or None


@register
class GetReplay(Read[ReplayRef, ReplayReport]):
    """Read a replay's progress, and the results of its finished trials."""

    name = "get_replay"
    route = "/replays/{replay_id}"
    command = "replays get"
    scopes = READS_TRIALS

    def read(self, actor: Actor, arguments: ReplayRef) -> ReplayReport:
        replay = find_replay(actor.project, arguments.replay_id)
        (view,) = replay_views(actor, [replay])
        summary = summarise(replay_record(replay, actor))
        return ReplayReport(**dict(view), summary=summary, warning=_warning(view))


@register
class GetReplayProgress(Read[ReplayRef, ReplayView]):
    """Read only a replay's status and counts, which is cheap enough to poll."""

    name = "get_replay_progress"
    route = "/replays/{replay_id}/progress"
    command = "replays progress"
    scopes = (Scope.EVALS_READ,)

    def read(self, actor: Actor, arguments: ReplayRef) -> ReplayView:
        return replay_views(actor, [find_replay(actor.project, arguments.replay_id)])[0]


class ReplayQuery(Paged):
    status: Status | None = None
    kind: Literal["agent", "sandbox", "client"] | None = None
    agent: Text | None = None
    suite_id: Text | None = Field(None, description="A suite's id, or a dataset's.")


class ReplayList(BaseModel):
    replays: list[ReplayView]
    pagination: Pagination


@register
class ListReplays(Read[ReplayQuery, ReplayList]):
    """List replays and their progress, newest first."""

    name = "list_replays"
    route = "/replays"
    command = "replays list"
    scopes = (Scope.EVALS_READ,)
    columns = (
        "replay_id",
        "name",
        "agent",
        "status",
        "progress.finished",
        "passed",
        "verdicts",
        "no_verdict",
        "crashed",
        "unsealed",
        "fault_trials.total",
        "fault_trials.passed",
        "fault_trials.failed",
    )

    def read(self, actor: Actor, arguments: ReplayQuery) -> ReplayList:
        wanted = {"kind": arguments.kind, "agent": arguments.agent, "suite__suite_id": arguments.suite_id}
        found = Replay.of(actor.project).filter(
            _STATUSES[arguments.status] if arguments.status else Q(),
            **{column: value for column, value in wanted.items() if value},
        )
        rows, pagination = page_of(
            found.select_related("suite").defer("suite__packed_tools"), actor, arguments
        )
        return ReplayList(replays=replay_views(actor, rows), pagination=pagination)


class ReplayPair(ReplayRef):
    baseline_replay_id: UUID = Field(description="The replay from before the change.")


@register
class CompareReplays(Read[ReplayPair, ReplayComparison]):
    """Show what moved since a baseline replay, and whether it could be chance."""

    name = "compare_replays"
    route = "/replays/{replay_id}/comparison"
    command = "replays compare"
    scopes = READS_TRIALS

    def read(self, actor: Actor, arguments: ReplayPair) -> ReplayComparison:
        pair = [
            find_replay(actor.project, each) for each in (arguments.baseline_replay_id, arguments.replay_id)
        ]
        before, after = replay_views(actor, pair)
        return ReplayComparison(
            baseline=before,
            replay=after,
            comparison=compare(replay_record(pair[0], actor), replay_record(pair[1], actor)),
            warning=_warning(before, after),
            proof_url=actor.base_url + page_url(actor, "compare_replays", **arguments.model_dump()),
        )


class TrialQuery(Paged, ReplayRef):
    test: Text | None = Field(None, description="Only the trials of the scene with this name.")
    faults: bool = Field(False, description="List its fault trials, in place of the ordinary ones.")


class TrialList(BaseModel):
    trials: list[ReplayTrialView]
    pagination: Pagination


@register
class ListReplayTrials(Read[TrialQuery, TrialList]):
    """List a replay's trials, each with its result and the run that it became."""

    name = "list_replay_trials"
    route = "/replays/{replay_id}/trials"
    command = "replays trials"
    scopes = READS_TRIALS
    columns = ("test", "number", "status", "run_id")

    def read(self, actor: Actor, arguments: TrialQuery) -> TrialList:
        found = Trial.of(actor.project).filter(test__replay=find_replay(actor.project, arguments.replay_id))
        found = found.filter(is_fault_trial=arguments.faults)
        found = found.filter(test__name=arguments.test) if arguments.test else found
        shown = (
            "number",
            "is_fault_trial",
            "attempts",
            "leased_until",
            "finished_at",
            "result",
            "amendments",
        )
        rows, pagination = page_of(
            found.select_related("test", "run").only(*shown, "test__name", "run__run_id"), actor, arguments
        )
        runs = [row.run_id for row in rows if row.run_id]
        hidden = hidden_runs(actor, runs)
        unseen = set() if hidden is None else set(hidden.filter(pk__in=runs).values_list("pk", flat=True))
        return TrialList(
            trials=[_trial_view(actor, row, row.run_id in unseen) for row in rows], pagination=pagination
        )


def _trial_view(actor: Actor, trial: Trial, hidden: bool) -> ReplayTrialView:
    result = None if hidden else trial.outcome
    if trial.finished_at is None:
        status = "running" if trial.leased_until > timezone.now() else "waiting"
    else:
        status = "hidden" if hidden else trial_status(result) if result else "dropped"
    run_id = trial.run.run_id if trial.run else None
    derived = {
        "test": trial.test.name,
        "status": status,
        "result": result,
        "run_id": run_id,
        "proof_url": run_id and actor.base_url + run_path(actor.project, run_id),
    }
    return ReplayTrialView.model_validate(vars(trial) | derived)


class AgentList(BaseModel):
    agents: list[AgentView]
    pagination: Pagination


@register
class ListReplayAgents(Read[Paged, AgentList]):
    """List the agents that the operator has registered for this project."""

    name = "list_replay_agents"
    route = "/replays/agents"
    command = "replays agents"
    scopes = (Scope.EVALS_READ,)
    columns = ("name", "online", "seen_at")

    def read(self, actor: Actor, arguments: Paged) -> AgentList:
        rows, pagination = page_of(AnnouncedAgent.of(actor.project), actor, arguments)
        agents = [AgentView.model_validate(row, from_attributes=True) for row in rows]
        return AgentList(agents=agents, pagination=pagination)
