"""Give gates and experiments, which cannot import this app, what they need to know about trials."""

import json
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from datetime import datetime
from uuid import UUID

from django.db.models import QuerySet

from evals.experiments.trials import TrialConduct
from evals.gates.candidates import ERASED, CandidateRun, CheckScore, MadeCall
from evals.scoring.gates.records import GateSide
from evals.scoring.text import quote
from evals.scoring.tool_calls.vocabulary import Vocabulary
from evals.scoring.verdict import Conduct, held_by
from portal.core.bulk import in_batches
from portal.core.models import Project
from portal.core.registry.receipts import digest
from portal.runs.models import StoredRun
from replays.engine.scenes.check_results import Result
from replays.engine.scenes.folders import OBSERVATIONS, PRODUCTION
from replays.engine.trials.result import TrialResult
from replays.executions.fault_trials import add_fault_readings
from replays.executions.records import find_replay
from replays.models import Replay, ReplayTest, Suite, SuiteScene, Trial, unpack

RECENT_REPLAYS = 100
RECENT_SCENES = 1000
# A trial with this fault is invalid, but a gate counts it as a crash because the agent never answered.
_NEVER_ANSWERED = "agent_not_connected"
_FAULT_TRIAL = Conduct(unfinished="It is a fault trial, in which a tool's answer was spoiled on purpose.")


def replay_side(project: Project, replay_id: UUID) -> tuple[GateSide, list[CandidateRun]]:
    # Read the replay before its trials, so that a replay which counts as finished has all of them.
    replay = find_replay(project, replay_id)
    side = GateSide(
        kind="replay",
        title=replay.name if "replay" in replay.name.lower() else f"Replay {replay.name}",
        selection={},
    )
    _mark_side(side, [replay])
    scenes = {scene.pk: scene for scene in ReplayTest.of(project).filter(replay=replay)}
    trials = Trial.of(project).filter(test__replay=replay, is_fault_trial=False).select_related("run")
    entries = []
    for trial in trials.defer("output", "run__span_keys").iterator():
        entries.append(CandidateRun(case=scenes[trial.test_id].name, run=trial.run))
        _describe_trial(entries[-1], side, trial, scenes[trial.test_id], replay)
    if replay.max_fault_trials:
        add_fault_readings(side, replay)
    played, unplayed = {entry.case for entry in entries}, Conduct(unfinished="The scene has no trial.")
    entries += [
        CandidateRun(case=scene.name, conduct=unplayed, check_names=_expected_checks(scene, replay), calls=[])
        for scene in scenes.values()
        if scene.name not in played
    ]
    return side, sorted(entries, key=lambda entry: (entry.case, entry.trial or 0))


def fault_trial_runs(project: Project, replay_id: UUID) -> list[CandidateRun]:
    replay = find_replay(project, replay_id)
    scenes = {scene.pk: scene for scene in ReplayTest.of(project).filter(replay=replay)}
    trials = Trial.of(project).filter(test__replay=replay, is_fault_trial=True, run__isnull=False)
    # `add_fault_readings` has marked the real side for these trials.
    unused, entries = GateSide(kind="replay", title="", selection={}), []
    for trial in trials.select_related("run").defer("output", "run__span_keys").iterator():
        entries.append(CandidateRun(case=scenes[trial.test_id].name, run=trial.run))
        _describe_trial(entries[-1], unused, trial, scenes[trial.test_id], replay)
    return sorted(entries, key=lambda entry: (entry.case, entry.trial or 0))


def describe_trials(project: Project, side: GateSide, entries: Sequence[CandidateRun]) -> None:
    by_run = {entry.run.pk: entry for entry in entries if entry.run and entry.run.replay_id}
    replay_ids = {entry.run.replay_id for entry in by_run.values() if entry.run and entry.run.replay_id}
    replays = {each.pk: each for each in Replay.of(project).filter(replay_id__in=replay_ids)}
    _mark_side(side, replays.values())
    for batch in in_batches(by_run):
        for trial in Trial.of(project).filter(run__in=batch).select_related("test").defer("output"):
            assert trial.run_id
            if trial.is_fault_trial:
                by_run[trial.run_id].conduct = _FAULT_TRIAL
                continue
            _describe_trial(by_run[trial.run_id], side, trial, trial.test, replays[trial.test.replay_id])


def _mark_side(side: GateSide, replays: Iterable[Replay]) -> None:
    for replay in replays:
        side.client_reported |= replay.kind == Replay.Kind.CLIENT
        side.tests_left_out += replay.scenes_left_out
        side.sandbox |= replay.kind == Replay.Kind.SANDBOX
        side.running |= replay.finished_at is None
        if replay.stopped:
            side.stopped = replay.stopped.get("message") or "No reason was recorded."


def add_suites(project: Project, replay_ids: Collection[UUID | None], vocabulary: Vocabulary) -> None:
    suites = Replay.of(project).filter(replay_id__in=list(filter(None, replay_ids))).values("suite")
    for packed in Suite.of(project).filter(pk__in=suites).values_list("packed_tools", flat=True):
        tools = json.loads(unpack(packed))["tools"]
        vocabulary.add_tools(tool["name"] for tool in tools)
        for tool in tools:
            vocabulary.add_definition(tool["name"], tool.get("parameters"), tool.get("description"))
    for scene in SuiteScene.of(project).filter(suite__in=suites).iterator():
        files = scene.files
        # scene.yaml is not read, because a check there would confirm its own misspelling.
        vocabulary.add_data(files.get(PRODUCTION, "").split("\n"))
        for line in filter(str.strip, files.get(OBSERVATIONS, "").split("\n")):
            call = json.loads(line)
            vocabulary.add_call(call["tool"], call.get("arguments"), call.get("result"))


def _describe_trial(
    entry: CandidateRun, side: GateSide, trial: Trial, scene: ReplayTest, replay: Replay
) -> None:
    entry.trial, entry.calls, entry.check_names = trial.number, [], _expected_checks(scene, replay)
    if (result := trial.outcome) is None:
        why = "The trial was cancelled." if trial.finished_at else "The trial has not finished."
        entry.conduct = Conduct(unfinished=why)
        return
    entry.conduct, entry.calls = result.conduct, _calls(trial, result)
    entry.tools, entry.unwrapped = result.tools, result.unwrapped
    entry.calls_lost = len(entry.calls) < sum(result.answers.values())
    if result.conduct.unfinished and not result.conduct.crashed:
        entry.ended_early = "limit" if result.valid else "invalid"
    if result.fault and result.fault.code == _NEVER_ANSWERED:
        entry.conduct = replace(entry.conduct, crashed=True)
    if entry.erased:
        entry.conduct = replace(entry.conduct, unfinished=ERASED)
        # Without `other_calls`, nothing is left of a call that went unanswered.
        entry.calls_lost |= not result.valid and result.other_calls is None
    side.add_network(result.ran_unsealed, result.reached)
    side.repeats_a_recording |= result.model_calls.recorded > 0
    # Look at the result as it was stored, because the amendments of an upgrade fill this field in.
    if (trial.result or {}).get("other_calls") is None:
        side.graded_earlier = True
        side.unwatched |= not (result.model_calls.recorded or result.model_calls.live)
    side.skipped = sorted({*side.skipped, *result.skipped})
    entry.simulated = bool(result.answers.get("simulated"))
    by_name = {str(check.get("name")): _with_stubs(check, result) for check in result.checks}
    entry.checks = {name: _graded(check, check.get("passed")) for name, check in by_name.items()}
    # Use the replay's own list, or a scene's check with the same name could be taken for the evaluator.
    further = by_name.keys() & (check["name"] for check in replay.checks)
    entry.evaluators = {name: _graded(by_name[name], by_name[name].get("score")) for name in further}
    entry.verdict = _verdict(result, [entry.checks[name] for name in by_name if name not in result.skipped])
    if result.valid:
        entry.check_names = set(by_name)


def _expected_checks(scene: ReplayTest, replay: Replay) -> set[str] | None:
    if not scene.production:
        return None
    return {str(check.get("name")) for check in (*scene.production, *replay.checks)}


def _with_stubs(check: Result, result: TrialResult) -> Result:
    """With other stubs a scene is another test, so a gate must pair it no more than an edited check."""
    return check | {"digest": digest([check.get("digest"), result.stubs])} if result.stubs else check


def _graded(check: Result, score: float | None) -> CheckScore:
    rule, name = str(check.get("digest")), quote(str(check.get("name")))
    if check.get("passed") is not None and score is not None:
        return CheckScore(float(score), None, rule)
    if check.get("status") == "skipped":
        return CheckScore(None, f"The check {name} was skipped on purpose.", rule)
    # The check's own reason could quote the conversation to someone who may not read traces.
    advice = " Give the replay a judge, or skip judged checks." * (check.get("kind") == "judge")
    return CheckScore(None, f"The check {name} was not graded. The trial's page says why.{advice}", rule)


def _verdict(result: TrialResult, asked: list[CheckScore]) -> CheckScore:
    rule = digest(sorted(str(check.rule) for check in asked))
    if (held := held_by(result.verdict)) is not None:
        return CheckScore(float(held), None, rule)
    gaps = (check.missing for check in asked if check.missing)
    return CheckScore(None, next(gaps, "The scene has no check that was graded."), rule)


def _calls(trial: Trial, result: TrialResult) -> list[MadeCall]:
    """Every call of the trial, whatever its effect, since the scene may have taken a write for a read."""
    made = [
        MadeCall(
            str(event.get("tool")),
            event.get("arguments"),
            event.get("source", "failed") == "failed" or bool(event.get("error")),
            event.get("source") in (None, "stubbed", "simulated", "failed"),
        )
        for event in trial.events
        if event.get("kind") in ("tool_call", "unanswered_call")
    ]
    logged = [(call.tool, call.arguments) for call in made]
    # An erased trial has no events, but its result still names the tools that it called.
    return made + [
        MadeCall(action.tool, action.arguments, action.source in ("failed", "unanswered"))
        for action in (*result.actions, *(result.other_calls or ()))
        if (action.tool, action.arguments) not in logged
    ]


def replay_choices(project: Project) -> dict[str, str]:
    recent = Replay.of(project).order_by("-pk")[:RECENT_REPLAYS]
    return {str(each.replay_id): f"{each.name} ({each.created_at:%Y-%m-%d %H:%M})" for each in recent}


def check_names(project: Project) -> list[str]:
    scenes = ReplayTest.of(project).order_by("-pk").values_list("production", flat=True)[:RECENT_SCENES]
    trials = Trial.of(project).filter(number=1).order_by("-pk").values_list("result__checks", flat=True)
    listed = [*scenes, *trials[:RECENT_SCENES]]
    return sorted({str(check.get("name")) for checks in listed for check in checks or ()})


def scene_names(project: Project) -> list[str]:
    recent = (
        model.of(project).order_by("-pk").values_list("name", flat=True) for model in (ReplayTest, SuiteScene)
    )
    return sorted({name for names in recent for name in names[:RECENT_SCENES]})


_READ = ("test", "run", "result", "amendments")
_NOT_PLAYED = Conduct(unfinished="The replay had not played the trial when the experiment began.")
_NO_AGENT = Conduct(unfinished="The trial is a sandbox walk, in which no agent ran.")
_ERASED = Conduct(unfinished="The trial was erased before the experiment began.")


def trial_conduct(runs: QuerySet[StoredRun], bound_at: datetime) -> TrialConduct:
    """How the trial of each run ended, and which other trials of their scenes the experiment lacks."""
    played = Trial.across_projects.filter(run__in=runs.values("pk"))
    found, run_of_scene = TrialConduct(), {}
    walked = set(played.filter(test__replay__kind=Replay.Kind.SANDBOX).values_list("pk", flat=True))
    for trial in played.only(*_READ).iterator():
        if trial.run_id and (outcome := trial.outcome):
            own = _FAULT_TRIAL if outcome.injected else outcome.conduct
            found.bound[trial.run_id] = _NO_AGENT if trial.pk in walked else own
            run_of_scene[trial.test_id] = trial.run_id
            if outcome.ran_unsealed:
                found.unsealed.add(trial.run_id)
    if not run_of_scene:
        return found
    others = Trial.across_projects.filter(test__in=played.values("test"), is_fault_trial=False)
    others = others.exclude(pk__in=played.values("pk"))
    for trial in others.select_related("run").only(*_READ, "finished_at", "run__erased_at"):
        outcome = trial.outcome
        if not (outcome and trial.run and trial.finished_at and trial.finished_at <= bound_at):
            found.unbound.append((run_of_scene[trial.test_id], _NOT_PLAYED))
        elif trial.run.erased_at and trial.run.erased_at <= bound_at:
            conduct = outcome.conduct if outcome.conduct.crashed else _ERASED
            found.unbound.append((run_of_scene[trial.test_id], conduct))
    return found
