"""The checks of `replayproof doctor`: the portal, this machine's model, and the current folder.

They write nothing, and they contact a portal only if the user has named one.
"""

import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any, Literal, Self

import httpx

from portal.gateway.chat import UNPROXIED, request_body, send, ssl_context
from portal.gateway.config import Gateway, gateway_from
from portal.gateway.replies import ModelFailure, member, parse_json, refuses_key
from replayproof.cli.client import (
    call,
    client_with,
    connect,
    portal_is_named,
    portal_url,
    send_once,
    unexpected_answer,
)
from replayproof.common.refusals import Refusal
from replayproof.common.text import counted
from replays.engine.agent.launcher import read_command
from replays.engine.model_client import local_model_client
from replays.engine.scenes.folders import scene_folders
from replays.engine.scenes.validation import scene_warnings
from replays.engine.settings import SETTINGS_FILE, ReplaySettings, read_replay_settings
from replays.engine.spending import Spending
from replays.engine.trial_server.log import TrialLog
from replays.engine.trials.context import open_replay_context
from replays.engine.trials.loaded_scenes import LoadedScene, SceneLoader
from replays.engine.trials.result import TrialResult
from replays.engine.trials.trial import run_trial

# "warning" means that it works in part. "skipped" means that it is not configured or was not checked.
Status = Literal["ok", "warning", "failed", "skipped"]

TIMEOUT_SECONDS = 15


@dataclass(frozen=True, slots=True)
class Diagnosis:
    status: Status
    code: str
    # What was seen, then what to do about it.
    message: str

    @classmethod
    def of(cls, failure: Refusal) -> Self:
        return cls("failed", failure.code, failure.message)


def ok(message: str) -> Diagnosis:
    return Diagnosis("ok", "ok", message)


def not_configured(message: str) -> Diagnosis:
    return Diagnosis("skipped", "not_configured", message)


def not_checked(message: str) -> Diagnosis:
    return Diagnosis("skipped", "not_checked", message)


Get = Callable[[str], dict[str, Any]]

CHECKS = ("portal", "workers", "key", "portal_judge", "portal_agents")
# What an engineer does with a key, and the scopes that each takes.
_USES = {
    "send traces": {"traces:write"},
    "export traces": {"traces:read"},
    "upload a replay": {"evals:write"},
    "check a gate": {"evals:read", "evals:write"},
}


def diagnoses(
    agent: str | None, try_agent: bool, try_model: bool, project: str | None
) -> Iterator[tuple[str, Diagnosis]]:
    yield from check_portal(project)
    yield "local_model", check_model(try_model)
    yield from check_folder(agent, try_agent)


def check_portal(project: str | None) -> Iterator[tuple[str, Diagnosis]]:
    """Runs the portal's checks in order. If one stops the rest, those are reported as skipped."""
    left, last = list(CHECKS), not_checked("")
    try:
        for last in _portal_diagnoses(project):
            yield left.pop(0), last
    except Refusal as failure:
        last = Diagnosis.of(failure)
        yield left.pop(0), last
    needed = CHECKS[len(CHECKS) - len(left) - 1]
    for name in left:
        yield name, not_checked(f"It needs {'a' if last.status == 'skipped' else 'a working'} {needed}.")


def _portal_diagnoses(project: str | None) -> Iterator[Diagnosis]:
    if not portal_is_named():
        yield not_configured(
            "None is named, and `import` and `run` need none. To use one, set REPLAYPROOF_URL, and "
            "REPLAYPROOF_API_KEY or run `replayproof login`."
        )
        return
    with client_with(None) as client:
        client.timeout = httpx.Timeout(TIMEOUT_SECONDS)
        yield _release(client)
        yield _workers(client)
    with connect() as client:
        client.timeout = httpx.Timeout(TIMEOUT_SECONDS)
        who = call(client, "GET", "/api/auth/whoami")
        access = _chosen_project(who, project)
        yield _key(who, access)
        get = partial(call, client, "GET", params={"project_id": access["project"]})
        for check in (_judge, _agents):
            yield _run_check(check, get, access["scopes"])


def _release(client: httpx.Client) -> Diagnosis:
    response = send_once(client, "GET", "/api/v1/openapi.json")
    if response.is_redirect:
        target = response.headers.get("Location", "").removesuffix("/api/v1/openapi.json")
        message = f"{portal_url()} redirects to {target}, and commands follow no redirect."
        raise Refusal("redirected", f"{message} Set REPLAYPROOF_URL to the portal's own address.")
    try:
        if response.status_code == 503 and isinstance((error := response.json()["error"])["code"], str):
            raise Refusal(error["code"], str(error["message"]))
        title, theirs = (response.json()["info"][name] for name in ("title", "version"))
    except (ValueError, KeyError, TypeError, AttributeError):
        raise unexpected_answer(response) from None
    if title != "Replayproof":
        raise unexpected_answer(response)
    found = f"Replayproof {theirs} answers at {portal_url()}."
    if theirs == (ours := version("replayproof")):
        return ok(found)
    return Diagnosis("warning", "version_differs", f"{found} This command is {ours}. Upgrade the older one.")


def _workers(client: httpx.Client) -> Diagnosis:
    response = send_once(client, "GET", "/healthz/strict")
    try:
        health = response.json()
        if response.status_code == 503:
            return Diagnosis("failed", health["error"]["code"], health["error"]["message"])
        return ok(f"{health['workers']['live']} alive, and no work is overdue.")
    except (ValueError, KeyError, TypeError):
        return not_checked(
            f"/healthz/strict answered HTTP {response.status_code}. Upgrade the portal, or have its proxy "
            "pass that address on."
        )


def _chosen_project(who: dict[str, Any], wanted: str | None) -> dict[str, Any]:
    projects: dict[str, dict[str, Any]] = {each["project"]: each for each in who["projects"]}
    if not projects:
        raise Refusal("no_project", f"{who['name']} is in no project. Ask an admin for an invitation.")
    if wanted is None and len(projects) == 1:
        return next(iter(projects.values()))
    if wanted in projects:
        return projects[wanted]
    reaches = f"{who['name']} reaches {', '.join(projects)}"
    if wanted is None:
        raise Refusal("project_required", f"{reaches}. Name one with --project.")
    raise Refusal("wrong_project", f"{reaches}, not {wanted}. Use a key or a login of that project.")


def _key(who: dict[str, Any], access: dict[str, Any]) -> Diagnosis:
    source = f"Your login, as {access['role']}," if who["kind"] == "person" else "REPLAYPROOF_API_KEY"
    found = f"{source} reaches the project {access['project']} with {', '.join(access['scopes'])}."
    if who["expires_at"]:
        found += f" It expires at {who['expires_at'][:16].replace('T', ' ')} UTC."
    lacking = {use: missing for use, scopes in _USES.items() if (missing := scopes - set(access["scopes"]))}
    if not lacking:
        return ok(found)
    scopes = ",".join(sorted(set().union(*lacking.values())))
    fix = f"If it should, use a key that also has {scopes}: an admin creates one under Settings."
    return Diagnosis("warning", "scope_missing", f"{found} It cannot {' or '.join(lacking)}. {fix}")


def _run_check(check: Callable[[Get], Diagnosis], get: Get, scopes: list[str]) -> Diagnosis:
    if "evals:read" not in scopes:
        return not_checked("It needs a key with evals:read.")
    try:
        return check(get)
    except Refusal as failure:
        if failure.code in ("not_found", "unexpected_answer"):
            return not_checked("This portal does not tell. Upgrade it.")
        return Diagnosis.of(failure)


def _judge(get: Get) -> Diagnosis:
    judge = get("/api/v1/evaluation/judge")
    if not judge["host"]:
        return not_configured(
            "The portal has no model, and rules need none. For judges, set OPENROUTER_API_KEY or "
            "REPLAYPROOF_JUDGE_BASE_URL, with REPLAYPROOF_JUDGE_MODEL, where `serve` and `worker` run."
        )
    found = f"The portal asks {judge['default_model'] or 'the model that a judge names'} at {judge['host']}."
    if obstacles := judge["obstacles"]:
        return Diagnosis(
            "warning", obstacles[0]["code"], " ".join([found, *(o["message"] for o in obstacles)])
        )
    return ok(f"{found} The policy and the budget allow a call. None was made.")


def _agents(get: Get) -> Diagnosis:
    agents = get("/api/v1/replays/agents")["agents"]
    if not agents:
        return not_configured(
            "None is registered. Only replays that the portal runs need one, in agents.yaml."
        )
    if offline := [agent["name"] for agent in agents if not agent["online"]]:
        message = f"No running worker has {', '.join(offline)}. Start the worker whose agents.yaml names it."
        return Diagnosis("warning", "agent_offline", message)
    return ok(f"Workers can run {', '.join(agent['name'] for agent in agents)}.")


_QUESTION = [{"role": "user", "content": 'Answer with the level "ready".'}]
_SCHEMA = {
    "type": "object",
    "properties": {"level": {"type": "string", "enum": ["ready"]}},
    "required": ["level"],
    "additionalProperties": False,
}
# This is generous because a model's reasoning counts against it.
_MOST_TOKENS = 1000


def check_model(ask: bool) -> Diagnosis:
    """Checks the model that `import` and `run` call from this machine. A portal has its own."""
    try:
        models = local_model_client(os.environ, Spending(None, None, {}))
    except Refusal as refused:
        return Diagnosis.of(refused)
    gateway = gateway_from(os.environ)
    if not (models and gateway and gateway.default_model):
        unset = "" if gateway else "OPENROUTER_API_KEY or REPLAYPROOF_JUDGE_BASE_URL, and "
        return not_configured(
            "`run` leaves judged checks ungraded, and the customer repeats production. "
            f"For a model, set {unset}REPLAYPROOF_JUDGE_MODEL."
        )
    return (_call_model if ask else _list_models)(gateway, gateway.default_model)


def _list_models(gateway: Gateway, model: str) -> Diagnosis:
    """Asks for the list of models, which is free. Not every server has one, or checks the key for it."""
    headers = {"Authorization": f"Bearer {gateway.api_key}"} if gateway.api_key else {}
    try:
        with httpx.Client(mounts=UNPROXIED, timeout=TIMEOUT_SECONDS, verify=ssl_context()) as client:
            response = client.get(f"{gateway.base_url}/models", headers=headers)
    except httpx.HTTPError as error:
        message = (
            f"No answer from {gateway.host} ({type(error).__name__}). "
            "Start that server, or correct REPLAYPROOF_JUDGE_BASE_URL."
        )
        return Diagnosis("failed", "judge_unreachable", message)
    if refuses_key(response.status_code, response.content):
        variable = "OPENROUTER_API_KEY" if gateway.is_openrouter else "REPLAYPROOF_JUDGE_API_KEY"
        message = (
            f"{gateway.host} refused the key (HTTP {response.status_code}). Set {variable} to a valid one."
        )
        return Diagnosis("failed", "judge_unauthorized", message)
    to_be_sure = "--try-model asks it once, which may cost money."
    with suppress(ValueError, KeyError, TypeError):
        if model in [each["id"] for each in response.json()["data"]]:
            return ok(f"{gateway.host} lists {model}. {to_be_sure}")
        message = f"{gateway.host} does not list {model}. Check REPLAYPROOF_JUDGE_MODEL. {to_be_sure}"
        return Diagnosis("warning", "model_not_listed", message)
    message = (
        f"{gateway.host} answers, but with no list of models (HTTP {response.status_code}). "
        f"Check that its address ends in /v1. {to_be_sure}"
    )
    return Diagnosis("warning", "model_not_listed", message)


def _call_model(gateway: Gateway, model: str) -> Diagnosis:
    answer = send(gateway, request_body(gateway, model, _QUESTION, _SCHEMA, _MOST_TOKENS))
    if isinstance(answer, ModelFailure):
        return Diagnosis("failed", answer.code, answer.message)
    if member(parse_json(answer.content.encode(errors="replace")), "level") != "ready":
        message = f"{model} at {gateway.host} answered, but ignored the JSON schema. Choose another model."
        return Diagnosis("warning", "judge_reply_invalid", message)
    return ok(f"{model} at {gateway.host} answered one call, in the JSON schema that it was given.")


_HERE = Path()


def check_folder(agent: str | None, try_agent: bool) -> Iterator[tuple[str, Diagnosis]]:
    settings, scenes = None, list[LoadedScene]()
    try:
        settings = read_replay_settings(_HERE)
        absent = not_configured(f"There is no {SETTINGS_FILE} here, so the defaults apply.")
        yield "settings", ok(f"{SETTINGS_FILE} is valid.") if Path(SETTINGS_FILE).exists() else absent
    except Refusal as refused:
        yield "settings", Diagnosis.of(refused)
    try:
        scenes = list(map(SceneLoader(_HERE).read, scene_folders(_HERE)))
        yield "scenes", _scenes(scenes)
    except Refusal as refused:
        yield "scenes", Diagnosis.of(refused)
    if settings is None:
        yield "agent", not_checked(f"It needs a valid {SETTINGS_FILE}.")
        return
    try:
        yield "agent", _agent(settings, settings.agent.command if agent is None else agent, scenes, try_agent)
    except Refusal as refused:
        yield "agent", Diagnosis.of(refused)


def _scenes(scenes: list[LoadedScene]) -> Diagnosis:
    if not scenes:
        return not_configured("There are none here. `replayproof import FILE` makes them from traces.")
    found = f"Found {counted(len(scenes), 'valid scene')}."
    if warnings := [f"{loaded.name}: {text}" for loaded in scenes for text in scene_warnings(loaded.scene)]:
        return Diagnosis(
            "warning", "scene_doubtful", f"{found} {warnings[0]} See `replayproof scenes check`."
        )
    return ok(found)


def _agent(
    settings: ReplaySettings, command: str | None, scenes: list[LoadedScene], start: bool
) -> Diagnosis:
    if command is None:
        message = f'Name it with --agent "python agent.py", or as agent.command in {SETTINGS_FILE}.'
        return Diagnosis("failed", "agent_not_named", message) if start else not_configured(message)
    program, *arguments = read_command(command, _HERE, os.environ)
    # Only an interpreter's first argument is surely a file of this folder.
    interpreted = Path(program).name.startswith(("python", "node")) and arguments
    if interpreted and not arguments[0].startswith("-") and not os.path.lexists(arguments[0]):
        message = f"There is no {arguments[0]} in this folder. Change to the agent's, or correct its command."
        return Diagnosis("failed", "agent_not_found", message)
    if not start:
        return ok(f"Its program is {program}. It was not started: --try-agent plays one trial.")
    if not scenes:
        return Diagnosis(
            "failed", "no_scenes", "A trial needs valid scenes. Make some with `replayproof import`."
        )
    return _diagnose_trial(_trial(settings, command, scenes[0]))


def _trial(settings: ReplaySettings, command: str, loaded: LoadedScene) -> TrialResult:
    """Plays one trial on recorded answers and with no judge, so that it costs nothing."""
    chosen = {
        "agent": settings.agent.model_copy(update={"command": command}),
        "run": settings.run.model_copy(update={"model_answers": "recorded", "customer": "recorded"}),
    }
    with (
        tempfile.TemporaryDirectory() as scratch,
        open_replay_context(
            settings.model_copy(update=chosen), _HERE, os.environ, None, Spending(0, None, {})
        ) as context,
    ):
        return run_trial(context, loaded, 1, TrialLog(), Path(scratch, "agent.log"))


def _diagnose_trial(trial: TrialResult) -> Diagnosis:
    """Ignores whether the scene's checks passed, which depends on the agent and not on the set-up."""
    if cause := trial.fault or trial.crash:
        again = f"`replayproof run {trial.scene} --model-answers recorded` keeps all that it prints."
        message = f"{cause.message} {again}"
        return Diagnosis("warning" if cause.party == "replay" else "failed", cause.code, message)
    found = (
        f"It played {counted(trial.turns, 'turn')} of {trial.scene}, "
        f"with {counted(sum(trial.answers.values()), 'tool call')} "
        f"and {counted(trial.model_calls.recorded, 'model call')} answered by the trial."
    )
    if trial.model_calls.recorded:
        return ok(found)
    advice = "If it asks a model, have its client read the provider's variable, such as OPENAI_BASE_URL."
    return Diagnosis("warning", "model_calls_unseen", f"{found} {advice}")
