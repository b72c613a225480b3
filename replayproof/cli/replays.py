"""Portal replays in a terminal, in the words of `replayproof run`."""

import time
from collections.abc import Callable
from typing import Annotated, Any
from urllib.parse import quote

import typer

from replayproof.cli.output import AsJson, Project, report, warn
from replayproof.cli.progress import progress_bar

Answer = dict[str, Any]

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
    from replayproof.cli.client import call, connect

    route, started = f"/api/v1/replays/{quote(replay_id, safe='', errors='replace')}", time.monotonic()
    query = {"project_id": project} if project else {}
    with connect() as client, progress_bar("Replaying", not as_json) as show:
        while (view := call(client, "GET", f"{route}/progress", params=query))["status"] == "running":
            show(view["progress"]["finished"], view["progress"]["total"])
            if timeout is not None and time.monotonic() - started >= timeout:
                warn(f"The replay is still running after {timeout:g} s. Wait again, or cancel it.")
                break
            time.sleep(POLL_SECONDS)
        answer = call(client, "GET", route, params=query)
    report(answer, _report(answer), as_json)
    raise typer.Exit(answer["summary"]["exit_code"])


def _state(replay: Answer) -> str:
    progress = replay["progress"]
    dropped = f", {progress['dropped']:,} dropped" if progress["dropped"] else ""
    return (
        f"{replay['name']}: {replay['status']}, {progress['finished']:,} of {progress['total']:,} "
        f"trial(s) finished{dropped}"
    )


def _with_proof(answer: Answer, *parts: str | None) -> str:
    return "\n\n".join(filter(None, (*parts, answer.get("warning"), f"Proof: {answer['proof_url']}")))


def _created(replay: Answer) -> str:
    return _with_proof(
        replay, f"{_state(replay)}\nTo follow it: replayproof replays wait {replay['replay_id']}"
    )


def _report(replay: Answer) -> str:
    from replays.engine.reports.summary import Summary
    from replays.engine.reports.text import summary_text

    return _with_proof(replay, summary_text(Summary.model_validate(replay["summary"])), _state(replay))


def _comparison(answer: Answer) -> str:
    from replays.engine.reports.comparison import BaselineComparison
    from replays.engine.reports.text import comparison_text

    comparison = BaselineComparison.model_validate(answer["comparison"])
    return _with_proof(answer, comparison_text(comparison, in_portal=True))


DESCRIPTIONS: dict[str, Callable[[Answer], str]] = {
    "replays cancel": lambda replay: _with_proof(replay, _state(replay)),
    "replays compare": _comparison,
    "replays create": _created,
    "replays get": _report,
    "replays progress": lambda replay: _with_proof(replay, _state(replay)),
}
