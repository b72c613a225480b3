"""The doctor's checks of the current folder: its settings, its scenes and its agent. Nothing is written."""

import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

from replayproof.cli.doctor.findings import Finding, not_checked, not_configured, ok
from replayproof.common.refusals import Refusal
from replays.engine.agent.command import read_command
from replays.engine.scenes.folders import scene_folders
from replays.engine.scenes.validation import scene_warnings
from replays.engine.settings import SETTINGS_FILE, ReplaySettings, read_replay_settings
from replays.engine.spending import Spending
from replays.engine.trial_server.log import TrialLog
from replays.engine.trials.context import open_replay_context
from replays.engine.trials.loaded_scene import LoadedScene, SceneLoader
from replays.engine.trials.result import TrialResult
from replays.engine.trials.trial import run_trial

_HERE = Path()


def check_folder(agent: str | None, try_agent: bool) -> Iterator[tuple[str, Finding]]:
    settings, cases = None, list[LoadedScene]()
    try:
        settings = read_replay_settings(_HERE)
        absent = not_configured(f"There is no {SETTINGS_FILE} here, so the defaults apply.")
        yield "settings", ok(f"{SETTINGS_FILE} is valid.") if Path(SETTINGS_FILE).exists() else absent
    except Refusal as refused:
        yield "settings", _failed(refused)
    try:
        cases = list(map(SceneLoader(_HERE).read, scene_folders(_HERE)))
        yield "scenes", _scenes(cases)
    except Refusal as refused:
        yield "scenes", _failed(refused)
    if settings is None:
        yield "agent", not_checked(f"It needs a valid {SETTINGS_FILE}.")
        return
    try:
        yield "agent", _agent(settings, settings.agent.command if agent is None else agent, cases, try_agent)
    except Refusal as refused:
        yield "agent", _failed(refused)


def _failed(refused: Refusal) -> Finding:
    return Finding("failed", refused.code, refused.message)


def _scenes(cases: list[LoadedScene]) -> Finding:
    if not cases:
        return not_configured("There are none here. `replayproof import FILE` makes them from traces.")
    found = f"{len(cases):,} scene(s) are valid."
    if doubts := [f"{case.name}: {doubt}" for case in cases for doubt in scene_warnings(case.scene)]:
        return Finding("warning", "scene_doubtful", f"{found} {doubts[0]} See `replayproof scenes check`.")
    return ok(found)


def _agent(settings: ReplaySettings, command: str | None, cases: list[LoadedScene], start: bool) -> Finding:
    if command is None:
        message = f'Name it with --agent "python agent.py", or as agent.command in {SETTINGS_FILE}.'
        return Finding("failed", "agent_not_named", message) if start else not_configured(message)
    program, *arguments = read_command(command, _HERE, os.environ)
    # Only an interpreter's first argument is surely a file of this folder.
    interpreted = Path(program).name.startswith(("python", "node")) and arguments
    if interpreted and not arguments[0].startswith("-") and not os.path.lexists(arguments[0]):
        message = f"There is no {arguments[0]} in this folder. Change to the agent's, or correct its command."
        return Finding("failed", "agent_not_found", message)
    if not start:
        return ok(f"Its program is {program}. It was not started: --try-agent plays one trial.")
    if not cases:
        return Finding(
            "failed", "no_scenes", "A trial needs valid scenes. Make some with `replayproof import`."
        )
    return _tried(_trial(settings, command, cases[0]))


def _trial(settings: ReplaySettings, command: str, case: LoadedScene) -> TrialResult:
    """On recorded answers and with no judge, so that no model is paid."""
    chosen = {
        "agent": settings.agent.model_copy(update={"command": command}),
        "run": settings.run.model_copy(update={"model_answers": "recorded", "customer": "recorded"}),
    }
    with (
        tempfile.TemporaryDirectory() as scratch,
        open_replay_context(
            settings.model_copy(update=chosen), _HERE, os.environ, None, Spending(0, None, {})
        ) as stage,
    ):
        return run_trial(stage, case, 1, TrialLog(), Path(scratch, "agent.log"))


def _tried(trial: TrialResult) -> Finding:
    """Whether its checks pass is the agent's behaviour, not the set-up."""
    if cause := trial.fault or trial.crash:
        again = f"`replayproof run {trial.scene} --model-answers recorded` keeps all that it prints."
        message = f"{cause.message} {again}"
        return Finding("warning" if cause.party == "replay" else "failed", cause.code, message)
    found = (
        f"It played {trial.turns} turn(s) of {trial.scene}, with {sum(trial.answers.values())} tool call(s) "
        f"and {trial.model_calls.recorded} model call(s) answered by the trial."
    )
    if trial.model_calls.recorded:
        return ok(found)
    advice = "If it asks a model, that call is live and paid: have its client read OPENAI_BASE_URL."
    return Finding("warning", "model_calls_unseen", f"{found} {advice}")
