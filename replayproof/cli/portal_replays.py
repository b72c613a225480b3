"""Uploads a local replay to the portal (`upload-run`, `run --upload`), and waits for one (`replays wait`)."""

import time
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from replayproof.cli.client import call, connect, packed_writer, path_segment, project_query
from replayproof.cli.formatters import describe_replay
from replayproof.cli.output import AsJson, Project, added_to_refusals, progress_bar, report, warn
from replayproof.common.refusals import Refusal
from replayproof.common.text import counted
from replayproof.common.wire import MAX_EVENTS_AT_ONCE, MAX_TRIALS_AT_ONCE

if TYPE_CHECKING:
    from replays.engine.settings import ReplaySettings

ReplayName = Annotated[str | None, typer.Option(metavar="TEXT", help="The replay's name in the portal.")]
_ROUTE = "/replay-uploads"


def upload_run(
    run: Annotated[
        str | None, typer.Argument(help="A replay's id or folder in .replayproof/runs. Default: the newest.")
    ] = None,
    name: ReplayName = None,
    project: Project = None,
    as_json: AsJson = False,
) -> None:
    """Store a finished local replay in the portal, or the rest of one. Needs evals:write."""
    from replays.engine.importer.secrets import refuse_secrets
    from replays.engine.scenes.folders import IMPORTED
    from replays.engine.trials.replay_folder import find_replay_folder, read_replay_record

    folder = find_replay_folder(Path(), run)
    # A trial's events repeat its scene's messages and tool results.
    refuse_secrets(Path(), [IMPORTED / scene.name for scene in read_replay_record(folder).scenes])
    sent = upload_replay(folder, name, project)
    report(sent, describe_upload(sent), as_json)


def preview_upload(
    settings: "ReplaySettings", wanted: list[str], name: str | None, project: str | None
) -> None:
    """Checks that the portal would accept the planned replay, before any trial is paid for."""
    from replays.engine.compression import compress_fields
    from replays.engine.importer.secrets import refuse_secrets
    from replays.engine.scenes.validation import choose_scenes

    trials = list(range(1, settings.run.trials + 1))
    folders = choose_scenes(Path(), wanted)
    refuse_secrets(Path(), folders)
    scenes = [{"name": folder.name, "trials": trials} for folder in folders]
    faults = {"max_fault_trials": settings.run.max_fault_trials} if settings.run.faults else {}
    modes = faults | {"agent": "", "model_answers": settings.run.model_answers, "customer": "recorded"}
    body = compress_fields(
        {"run_id": "planned", "name": name, **modes, "tests": scenes}, "The replay", "Name fewer scenes."
    )
    with added_to_refusals("No trial was run, since --upload would fail."), packed_writer(project) as portal:
        portal.preview(_ROUTE, body)


def upload_replay(folder: Path, name: str | None, project: str | None) -> dict[str, Any]:
    try:
        with added_to_refusals(retry_advice(folder)):
            state = _send(folder, name, project)
    except KeyboardInterrupt:
        raise Refusal("interrupted", f"The upload was interrupted. {retry_advice(folder)}") from None
    if state["trials_missing"]:
        message = f"Replay {state['replay_id']} was cancelled in the portal before all its trials arrived."
        raise Refusal("upload_cancelled", f"{message} Run again with --upload to store a whole one.")
    return state


def retry_advice(folder: Path) -> str:
    return f"The replay is kept. Send it with `replayproof upload-run {folder.name}`."


def describe_upload(sent: dict[str, Any]) -> str:
    trials = counted(sent["trials"], "trial")
    mark = f", {sent['unsealed']:,} of them marked as unsealed" if sent.get("unsealed") else ""
    return f"Uploaded {trials} as replay {sent['replay_id']}{mark}\nProof: {sent['proof_url']}"


def _send(folder: Path, name: str | None, project: str | None) -> dict[str, Any]:
    from replays.engine.compression import compress_fields
    from replays.engine.trials.replay_folder import read_replay_record, replay_upload_body, trial_upload_body

    record = read_replay_record(folder)
    first = compress_fields(
        replay_upload_body(Path(), record) | {"name": name}, "The list of scenes", "Replay fewer at once."
    )
    with packed_writer(project) as portal, progress_bar("Uploading") as show:
        state = portal.write(_ROUTE, first)
        missing, missing_faults = state.pop("missing"), state.pop("missing_fault_trials", {})
        trials = (
            trial_upload_body(folder, scene.name, trial)
            for scene in record.scenes
            for trial in (*scene.trials, *scene.fault_trials)
            if trial.trial in (missing_faults if trial.injected else missing).get(scene.name, ())
        )
        while batch := list(islice(trials, MAX_TRIALS_AT_ONCE)):
            for body in _bodies(batch):
                state = portal.write(f"{_ROUTE}/{state['replay_id']}/trials", body)
                show(state["trials"] - state["trials_missing"], state["trials"])
    return state


def _bodies(trials: list[dict[str, Any]]) -> Iterator[str]:
    """Halves the trials until each part fits a request."""
    from replays.engine.compression import compress_fields

    result, half = trials[0]["result"], len(trials) // 2
    if not half or sum(len(trial["events"]) for trial in trials) <= MAX_EVENTS_AT_ONCE:
        try:
            yield compress_fields(
                {"trials": trials}, f"Trial {result['trial']} of {result['scene']}", "Replay without it."
            )
            return
        except Refusal:
            if not half:
                raise
    yield from _bodies(trials[:half])
    yield from _bodies(trials[half:])


POLL_SECONDS = 1.0


def wait(
    replay_id: Annotated[str, typer.Argument(metavar="REPLAY_ID")],
    timeout: Annotated[
        float | None,
        typer.Option(min=0, metavar="SECONDS", help="Stop waiting after this. The replay goes on."),
    ] = None,
    project: Project = None,
    as_json: AsJson = False,
) -> None:
    """Wait for a replay to end, show it, and exit as `run` does. Needs evals:read, traces:read."""
    route, started = f"/api/v1/replays/{path_segment(replay_id)}", time.monotonic()
    query = project_query(project)
    with connect() as client, progress_bar("Replaying", not as_json) as show:
        while (view := call(client, "GET", f"{route}/progress", params=query))["status"] == "running":
            show(view["progress"]["finished"], view["progress"]["total"])
            if timeout is not None and time.monotonic() - started >= timeout:
                warn(f"The replay is still running after {timeout:g} s. Wait again, or cancel it.")
                break
            time.sleep(POLL_SECONDS)
        answer = call(client, "GET", route, params=query)
    report(answer, describe_replay(answer), as_json)
    raise typer.Exit(answer["summary"]["exit_code"])
