"""`replayproof pull`: a portal's suite or dataset version becomes scenes in the current folder."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from replayproof.cli.importing import NEXT
from replayproof.cli.output import AsJson, Project, print_json, say, warn
from replayproof.cli.scenes import engine
from replayproof.common.refusals import Refusal

if TYPE_CHECKING:
    from replays.engine.scenes.bundles import PullReport

_MOST_LEFT_OUT = 10


def pull(
    suite: Annotated[str | None, typer.Argument(help="A suite of uploaded scenes.")] = None,
    dataset: Annotated[str | None, typer.Option(metavar="ID", help="A dataset, in place of a suite.")] = None,
    version: Annotated[int | None, typer.Option(help="Default: the newest.")] = None,
    force: Annotated[
        bool, typer.Option("--force", help="Also replace scenes that you edited, keeping a copy.")
    ] = False,
    project: Project = None,
    as_json: AsJson = False,
) -> None:
    """Write a suite or a dataset version as scenes under scenes/. Needs evals:read, traces:read."""
    if (suite is None) == (dataset is None):
        raise Refusal(
            "invalid_usage", "Name a suite or give --dataset. See `replayproof replays suites list`."
        )
    with engine():
        from replayproof.cli.client import call, connect
        from replays.engine.scenes.bundles import Bundle, pull_into

        asked = {"suite_id": suite, "dataset_id": dataset, "version": version, "project_id": project}
        query = {name: value for name, value in asked.items() if value is not None}
        with connect() as client:
            answer = call(client, "GET", "/api/v1/replays/suites/files", params=query)
        pulled = pull_into(Path(), Bundle(answer.pop("tools"), answer.pop("scenes")), force=force)
    warnings = list(_warnings(pulled, answer["left_out"]))
    if as_json:
        scenes = [{"name": name, "status": status} for name, status in pulled.statuses.items()]
        return print_json(
            answer | {"scenes": scenes, "copies": pulled.copies, "warnings": warnings, "next": NEXT}
        )
    counts = ", ".join(f"{count:,} {status}" for status, count in Counter(pulled.statuses.values()).items())
    say(f"Pulled {suite or dataset} version {answer['version']} into scenes/from-traces: {counts}.")
    if pulled.copies:
        say(f"The replaced files, with any edits of yours, are in {pulled.copies}.")
    for warning in warnings:
        warn(f"Warning: {warning}")
    return say(f"Next: {NEXT}")


def _warnings(pulled: "PullReport", left_out: dict[str, str]) -> Iterator[str]:
    from evals.scoring.text import first_few

    if kept := [name for name, status in pulled.statuses.items() if status == "kept"]:
        yield (
            f"{len(kept):,} scene(s) differ from the portal's, and were kept as they are: "
            f"{first_few(kept, 3)}. Add --force to replace them, which keeps a copy."
        )
    if pulled.kept_tools:
        yield f"Your edits to {first_few(pulled.kept_tools, 3)} in tools.json stay. --force replaces them."
    if pulled.others:
        yield (
            f"The folder has {len(pulled.others):,} other scene(s), which `run` replays too: "
            f"{first_few(pulled.others, 3)}."
        )
    for case_id, why in list(left_out.items())[:_MOST_LEFT_OUT]:
        yield f"Case {case_id} has no scene. {why}"
    if len(left_out) > _MOST_LEFT_OUT:
        yield f"{len(left_out) - _MOST_LEFT_OUT:,} more case(s) have no scene. --json lists them all."
