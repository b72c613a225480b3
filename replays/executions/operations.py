"""Operations that start and cancel a replay, with previews of what it could send and spend."""

import json
import operator
from collections.abc import Sequence
from dataclasses import dataclass

from django.conf import settings
from django.utils import timezone
from pydantic import Field

from evals.budgets.judge_requests import policy_of
from evals.budgets.limits import price_of_model
from evals.budgets.queries import budget_view
from evals.datasets.versions import find_dataset_version
from evals.evaluators.queries import find_version
from evals.evaluators.schemas import EvaluatorRef
from evals.models import EvaluatorVersion
from evals.scoring.kinds import scene_key
from portal.core.actors import Actor
from portal.core.background import wake
from portal.core.models import Project
from portal.core.pages.template_tags import usd
from portal.core.registry.arguments import Arguments, Name, invalid_argument
from portal.core.registry.operation import Plan, Write, register
from portal.core.scopes import Scope
from portal.traces.values import safe_value
from replayproof.common.refusals import Refusal, did_you_mean, not_found
from replayproof.common.text import counted
from replays.engine.fault_trials.plan import describe_plan
from replays.engine.scenes.scene import Check
from replays.engine.settings import MAX_FAULT_TRIALS, CustomerKind, TrialCount
from replays.engine.trials.result import Cause, ModelAnswerMode
from replays.executions.model_calls import usable_model
from replays.executions.queries import replay_views
from replays.executions.records import MAX_REPLAY_TRIALS, find_replay, production_traces, stop, worker_slots
from replays.executions.schemas import AgentName, ReplayRef, ReplayView
from replays.executions.tasks import run_replays
from replays.models import AnnouncedAgent, Replay, ReplayTest, Trial
from replays.suites.versions import SuiteRef, describe_suite, resolve_suite

_LIVE = (
    "at its own provider, with the operator's key. They count against the month's money limit, and the "
    "content policy does not cover them."
)
AGENT_CALLS = {
    "recorded": "The agent's own model calls are answered from production's recordings, at no cost.",
    "recorded-then-live": f"The agent's own model calls are recorded until it diverges, then live {_LIVE}",
    "live": f"The agent's own model calls are live {_LIVE}",
}
WITHOUT_A_MODEL = (
    "No model judges, plays the customer or simulates, so nothing is sent to one and no paid evaluation "
    "is used. The customer repeats production's messages, an unrecorded write "
    "is only acknowledged, and an unrecorded read makes its trial invalid."
)


def _effects_with_model(
    project: Project, model: str, customer: str, evaluators: Sequence[EvaluatorVersion]
) -> list[str]:
    assert settings.GATEWAY
    policy, price, budget = policy_of(project), price_of_model(project, model), budget_view(project)
    parts = ", plays the customer (once a turn)" if customer == "model" else ""
    cost = f"costs at most {usd(price.max_charge_usd)}" if price else "has no known price"
    money = "" if budget.spend.left_usd is None else f" and {usd(budget.spend.left_usd)} of the month's limit"
    effects = [
        f"{model} at {settings.GATEWAY.host} judges (once a judged check that is not skipped, "
        f"for production and for each trial){parts}"
        " and simulates unrecorded tool calls (once each). A judged check may name another model.",
        f"It can be sent each scene's and trial's "
        f"{', '.join(each.replace('_', ' ') for each in policy.allow)}, "
        f"after {counted(len(policy.redact), 'redaction pattern')}.",
        f"Each call uses one of the day's paid evaluations, and {cost}. At most the {budget.count.left:,} "
        f"that are left today{money} can be used. If they run out, the replay stops and keeps its trials.",
    ]
    for version in evaluators:
        if version.is_paid and not set(version.judge.evidence) <= set(policy.allow):
            effects.append(f"{version} reads more than the content policy lets leave, so it is not graded.")
    return effects


def _as_check(version: EvaluatorVersion) -> Check:
    config = json.loads(version.config_json) | ({"model": version.model} if version.model else {})
    return Check.model_validate({"name": version.handle, scene_key(version.kind): config})


CANCELLED = Cause(
    party="harness",
    code="cancelled",
    message="The replay was cancelled. The trials that had finished are kept.",
)


class NewReplay(Arguments):
    suite: SuiteRef
    agent: AgentName | None = Field(None, description="A registered agent. Without one, a sandbox replay.")
    trials: TrialCount = Field(3, description="Of each scene. Default: 3. A sandbox replay has one.")
    model_answers: ModelAnswerMode = Field("live", description="Who answers the agent's model calls.")
    customer: CustomerKind | None = Field(
        None, description="Default: a model if one may be asked and answers are live."
    )
    skip_judged: bool = Field(
        False, description="Ask no judge, and rest each verdict on the free checks.", exclude_if=operator.not_
    )
    faults: bool = Field(
        False, description="Also replay each scene with one tool answer spoiled.", exclude_if=operator.not_
    )
    max_fault_trials: TrialCount | None = Field(
        None,
        description=f"The most that `faults` adds to a scene. Default: {MAX_FAULT_TRIALS}.",
        exclude_if=operator.not_,
    )
    name: Name | None = None
    evaluators: list[EvaluatorRef] = Field(
        [], max_length=20, description="Exact versions, added to every scene as checks."
    )


@dataclass(frozen=True, kw_only=True)
class _FilledRequest:
    agent: AnnouncedAgent | None
    evaluators: list[EvaluatorVersion]
    trials: int = 1
    model_answers: ModelAnswerMode = "recorded"
    customer: CustomerKind = "recorded"
    skip_judged: bool = False
    max_fault_trials: int | None = None
    model: str | None = None
    why_no_model: Refusal | None = None


def _fill_request(actor: Actor, arguments: NewReplay) -> _FilledRequest:
    versions = [
        find_version(actor.project, **ref.model_dump()) for ref in dict.fromkeys(arguments.evaluators)
    ]
    if versions and arguments.agent is None:
        problem = "A sandbox replay runs no agent, so it grades none. Name an agent, or no evaluator."
        raise invalid_argument("evaluators", problem)
    if comparing := next((version for version in versions if version.scorer.expects), None):
        message = f"{comparing} compares with a case, and a scene's check has none. Use it in an experiment."
        raise Refusal("case_required", message, 422, field="evaluators")
    if arguments.skip_judged and (judged := next((each for each in versions if each.is_paid), None)):
        problem = f"{judged} is judged, so it would be skipped. Leave it out, or skip no checks."
        raise invalid_argument("evaluators", problem)
    if arguments.max_fault_trials and not arguments.faults:
        raise invalid_argument("max_fault_trials", "This limits the fault trials. Also set `faults`.")
    if arguments.faults and arguments.agent is None:
        raise invalid_argument("faults", "A sandbox replay runs no agent to meet a fault. Name an agent.")
    if arguments.agent is None:
        return _FilledRequest(agent=None, evaluators=[])
    agent, usable = _find_agent(actor, arguments.agent), usable_model(actor.project)
    if arguments.customer == "model" and isinstance(usable, Refusal):
        message = f"No model can play the customer. {usable.message} Or use the recorded customer."
        raise Refusal(usable.code, message, usable.status, field="customer")
    # Recorded answers fit only production's messages, so a model plays the customer only if answers are live.
    played = isinstance(usable, str) and arguments.model_answers == "live"
    return _FilledRequest(
        agent=agent,
        evaluators=versions,
        trials=arguments.trials,
        model_answers=arguments.model_answers,
        customer=arguments.customer or ("model" if played else "recorded"),
        skip_judged=arguments.skip_judged,
        max_fault_trials=(arguments.max_fault_trials or MAX_FAULT_TRIALS) if arguments.faults else None,
        model=usable if isinstance(usable, str) else None,
        why_no_model=usable if isinstance(usable, Refusal) else None,
    )


def _find_agent(actor: Actor, name: str) -> AnnouncedAgent:
    agents = {agent.name: agent for agent in AnnouncedAgent.of(actor.project)}
    if name in agents:
        return agents[name]
    advice = "The operator registers agents in a worker's agents.yaml. A sandbox replay needs none."
    raise not_found("agent with this name", did_you_mean(name, agents).strip() or advice)


@register
class CreateReplay(Write[NewReplay, ReplayView]):
    """Have the workers replay a suite against a registered agent, or in a sandbox with none."""

    name = "create_replay"
    route = "/replays"
    command = "replays create"
    scopes = (Scope.EVALS_WRITE,)

    def plan(self, actor: Actor, arguments: NewReplay) -> Plan:
        title = str(arguments.suite)
        scenes, left_out = describe_suite(actor.project, arguments.suite)
        if not scenes:
            why = f" {next(iter(left_out.values()))}" if actor.reads_traces else ""
            raise Refusal(
                "erased", f"No scene of {title} is left, so use another suite.{why}", 410, field="suite"
            )
        request = _fill_request(actor, arguments)
        if (total := scenes * request.trials) > MAX_REPLAY_TRIALS:
            message = f"That is {total:,} trials, and a replay has at most {MAX_REPLAY_TRIALS:,}."
            raise Refusal("too_many_trials", f"{message} Ask for fewer.", 413, field="trials")
        if (most := total + scenes * (request.max_fault_trials or 0)) > MAX_REPLAY_TRIALS:
            message = f"That is up to {most:,} trials, and a replay has at most {MAX_REPLAY_TRIALS:,}."
            raise Refusal("too_many_trials", f"{message} Lower max_fault_trials.", 413, field="faults")
        filled = {name: getattr(request, name) for name in ("trials", "model_answers", "customer", "model")}
        totals = {"total_trials": total}
        if request.max_fault_trials:
            totals = {"ordinary_trials": total, "most_fault_trials": most - total, "most_trials_in_all": most}
        effects = _effects(actor, request, title, scenes)
        if left_out:
            case, why = next(iter(left_out.items()))
            cases = counted(len(left_out), "case")
            effects.insert(1, f"{cases} cannot become a scene and will be left out, such as {case}: {why}")
        return Plan(
            before=None,
            proposed=arguments.model_dump(mode="json", exclude_none=True) | filled | totals,
            effects=effects,
        )

    def outline(self, actor: Actor, arguments: NewReplay) -> Plan | None:
        # Which cases make a scene, and why the others do not, depends on their traces.
        if not (dataset_id := arguments.suite.dataset_id):
            return None
        find_dataset_version(actor.project, dataset_id, arguments.suite.version)
        request = _fill_request(actor, arguments)
        effects = [f"Workers replay each scene of {arguments.suite}, {counted(request.trials, 'time')}."]
        if request.max_fault_trials:
            effects.append(f"Each scene then gets up to {counted(request.max_fault_trials, 'fault trial')}.")
        if request.agent:
            effects += _agent_effects(actor, request, request.agent)
        return Plan(
            before=None, proposed=arguments.model_dump(mode="json", exclude_none=True), effects=effects
        )

    def apply(self, actor: Actor, arguments: NewReplay) -> ReplayView:
        suite, request = resolve_suite(actor, arguments.suite), _fill_request(actor, arguments)
        project = actor.project
        replay = Replay.across_projects.create(
            project=project,
            name=arguments.name or f"{arguments.agent or 'Sandbox'} on {suite}"[:120],
            kind=Replay.Kind.AGENT if request.agent else Replay.Kind.SANDBOX,
            suite=suite,
            agent=arguments.agent or "",
            model_answers=request.model_answers,
            customer=request.customer,
            skip_judged=request.skip_judged,
            max_fault_trials=request.max_fault_trials,
            model=request.model,
            checks=[safe_value(_as_check(each).model_dump(exclude_none=True)) for each in request.evaluators],
            origin=actor.origin,
            requested_by=actor.label,
            cost_usd=0,
        )
        # A sandbox grades no check of a scene, so there is nothing to grade production on.
        production: list[object] | None = None if request.agent else []
        rows = ReplayTest.across_projects.bulk_create(
            ReplayTest(
                project=project,
                replay=replay,
                name=scene.name,
                production=production,
                trace_ids=production_traces(scene),
            )
            for scene in suite.scenes.order_by("name").iterator(50)
        )
        now, numbers = timezone.now(), range(1, request.trials + 1)
        trials = (
            Trial(project=project, test=row, number=n, leased_until=now) for row in rows for n in numbers
        )
        for slot in worker_slots()[: len(Trial.across_projects.bulk_create(trials, batch_size=1000))]:
            wake(run_replays, slot)
        return replay_views(actor, [replay])[0]

    def summarise(self, arguments: NewReplay, receipt: ReplayView) -> str:
        return f"Started the replay {receipt.name}, of {counted(receipt.progress.total, 'trial')}."


def _effects(actor: Actor, request: _FilledRequest, title: str, scenes: int) -> list[str]:
    if not (agent := request.agent):
        return [
            f"Workers walk the {counted(scenes, 'scene')} of {title} against their recorded answers, "
            "one trial each, and report whether each is complete enough to replay.",
            "No agent runs and no model is asked, so nothing is sent or spent.",
        ]
    return [
        f"Workers run the agent {agent.name} on the {counted(scenes, 'scene')} of {title}, "
        f"{counted(request.trials, 'time')} each: {counted(scenes * request.trials, 'trial')}. "
        "Its tool calls are answered from production.",
        *([describe_plan(request.max_fault_trials, scenes)] if request.max_fault_trials else []),
        *_agent_effects(actor, request, agent),
    ]


def _agent_effects(actor: Actor, request: _FilledRequest, agent: AnnouncedAgent) -> list[str]:
    effects = [
        AGENT_CALLS[request.model_answers],
        *(f"Every scene also gets {version} as a check." for version in request.evaluators),
    ]
    if request.skip_judged:
        effects.append(
            "Judged checks are skipped: no judge is asked, and each verdict rests on the free checks."
        )
    elif not request.model:
        effects.append(
            "Judged checks are not graded, so a scene that has one cannot pass unless they are skipped."
        )
    if request.model:
        effects += _effects_with_model(actor.project, request.model, request.customer, request.evaluators)
    elif why := request.why_no_model:
        effects += [WITHOUT_A_MODEL, f"The reason is {why.code}. {why.message}"]
    if not agent.online:
        seen = f"{agent.seen_at:%Y-%m-%d %H:%M} UTC"
        effects.append(f"No worker with this agent has been seen since {seen}. The replay waits for one.")
    return effects


@register
class CancelReplay(Write[ReplayRef, ReplayView]):
    """Stop a replay. Running trials are ended, and finished ones stay."""

    name = "cancel_replay"
    route = "/replays/{replay_id}/cancel"
    command = "replays cancel"
    scopes = (Scope.EVALS_WRITE,)
    limited = False

    def plan(self, actor: Actor, arguments: ReplayRef) -> Plan:
        replay = find_replay(actor.project, arguments.replay_id)
        effect = (
            "Nothing changes: the replay has already ended."
            if replay.finished_at
            else "Running trials are ended and waiting ones are dropped. Finished trials stay. "
            "A model call that is under way still ends, and is charged."
        )
        proposed = {"replay_id": str(replay.replay_id), "name": replay.name}
        return Plan(before=None, proposed=proposed, effects=[effect])

    def apply(self, actor: Actor, arguments: ReplayRef) -> ReplayView:
        stop(find_replay(actor.project, arguments.replay_id), CANCELLED, running_too=True)
        return replay_views(actor, [find_replay(actor.project, arguments.replay_id)])[0]

    def summarise(self, arguments: ReplayRef, receipt: ReplayView) -> str:
        return f"Cancelled the replay {receipt.name}."
