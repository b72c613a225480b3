"""The commands that work on the current folder's scenes: `scenes check`, `accept`, `upload` and `pull`."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from replayproof.cli.client import call, connect, packed_writer
from replayproof.cli.output import AsJson, Project, print_json, print_warnings, report, say, table, warn
from replayproof.common.refusals import Refusal
from replayproof.common.text import blank_controls, counted

if TYPE_CHECKING:
    from replays.engine.scenes.bundles import PullReport
    from replays.engine.scenes.validation import ValidatedScene

app = typer.Typer(help="Work with the scenes that `import` wrote.", no_args_is_help=True)

SceneNames = Annotated[list[str] | None, typer.Argument(help="Scenes' names or folders. Default: all.")]
SuiteFlag = Annotated[
    str | None, typer.Option(metavar="ID", help="The portal's suite. Default: this folder's name.")
]

NEXT = 'replayproof run --agent "python agent.py"'
_ROUTE = "/replays/suites"
_MOST_LEFT_OUT = 10


def next_command() -> str:
    """--agent would override the command that replayproof.yaml gives, so it is shown only without one."""
    from replays.engine.settings import read_replay_settings

    with suppress(Refusal):
        if read_replay_settings(Path()).agent.command:
            return "replayproof run"
    return NEXT


@app.command()
def check(scenes: SceneNames = None, as_json: AsJson = False) -> None:
    """Validate scenes, and grade production on their free checks. Calls no model and needs no server."""
    from replays.engine.scenes.validation import check_scenes, choose_scenes

    checked = check_scenes(Path(), choose_scenes(Path(), scenes or []))
    errors = [scene.error for scene in checked if scene.error]
    if as_json:
        print_json({"scenes": list(map(asdict, checked))} | ({"error": errors[0]} if errors else {}))
    else:
        _show(checked)
        for error in errors:
            warn(f"Error ({error['code']}): {error['message']}")
    if errors:
        raise typer.Exit(2)


def _show(checked: Sequence["ValidatedScene"]) -> None:
    results = [(scene.name, result) for scene in checked for result in scene.production]
    rows = [[name, result["name"], result["status"].replace("_", " ")] for name, result in results]
    if rows:
        say(table(["scene", "check", "production"], rows) + "\n")
    for name, result in results:
        for part in result.get("details", ()):
            if result["status"] == "failed" and part["held"] is False:
                found = f" Found: {part['observed']}" if part["observed"] else ""
                say(f"{name} failed {result['name']}: {part['description']}.{found}")
        if result["status"] == "not_graded" and result["kind"] != "judge":
            say(f"{name}, {result['name']}: {result['reason']}")
    counts = Counter(result["status"] for _, result in results)
    say(
        f"Valid scenes: {sum(not scene.error for scene in checked):,} of {len(checked):,}. "
        f"Production passed {counted(counts['passed'], 'check')} and failed {counts['failed']:,}; "
        f"{counts['not_graded']:,} not graded."
    )
    if any(result["kind"] == "judge" and result["status"] == "not_graded" for _, result in results):
        say("This command asks no judge. It grades only the checks that are free.")
    for scene in checked:
        print_warnings(scene.warnings)


@app.command()
def accept(
    scenes: Annotated[
        list[str] | None, typer.Argument(help="Default: those whose check of the writes did not pass.")
    ] = None,
    replay: Annotated[
        str | None, typer.Option(metavar="ID", help="A local replay's id or folder. Default: the newest.")
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only show what would change.")] = False,
    as_json: AsJson = False,
) -> None:
    """Accept the writes that the agent made in the last replay, as the ones that its scenes allow."""
    from replays.engine.trials.accept import accept_writes

    done = accept_writes(Path(), scenes or [], replay, dry_run=dry_run)
    if as_json:
        return print_json(asdict(done) | {"dry_run": dry_run})
    for name, changes in done.changes.items():
        say("\n".join([name, *(f"  {blank_controls(str(change))}" for change in changes)]))
    print_warnings(f"{name} is left as it is. {why}" for name, why in done.left_out.items())
    changed = f"the writes of {counted(len(done.changes), 'scene')} from the replay {done.run_id}"
    if done.left_out and not done.changes:
        return say("Nothing was accepted.")
    if not done.changes:
        return say(f"The replay {done.run_id} has no changed writes to accept.")
    if dry_run:
        return say(f"\nNothing was changed. Without --dry-run, this accepts {changed}.")
    return say(f"\nAccepted {changed}.\nThe replaced files are in {done.copies}.")


@app.command()
def upload(
    scenes: SceneNames = None, suite: SuiteFlag = None, project: Project = None, as_json: AsJson = False
) -> None:
    """Store scenes in the portal as a suite's next version. Needs evals:write."""
    from replays.engine.importer.secrets import refuse_secrets
    from replays.engine.scenes.validation import choose_scenes

    suite, folders = suite_id(suite), choose_scenes(Path(), scenes or [])
    refuse_secrets(Path(), folders)
    receipt = upload_scenes(suite, folders, project)
    report(receipt, describe_suite(receipt), as_json)
    if not as_json:
        print_warnings(receipt["warnings"])


def suite_id(given: str | None) -> str:
    if given is None:
        return re.sub(r"[^A-Za-z0-9_.-]+", "-", Path.cwd().name).strip("_.-")[:64] or "scenes"
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,63}", given):
        raise Refusal(
            "invalid_usage", "--suite: Use up to 64 letters, digits, underscores, dots and hyphens."
        )
    return given


def upload_scenes(suite: str, folders: Sequence[Path], project: str | None) -> dict[str, Any]:
    from replays.engine.compression import compress_fields
    from replays.engine.scenes.bundles import Bundle

    with packed_writer(project) as portal:
        bundle = Bundle.read(Path(), folders)
        fields = {"suite_id": suite, "tools": bundle.tools, "scenes": bundle.scenes}
        body = compress_fields(
            fields, "The suite", "Name fewer scenes in `replayproof scenes upload --suite ID SCENE...`."
        )
        preview = portal.preview(_ROUTE, body)
        return portal.confirm(_ROUTE, body, preview) | {"warnings": preview["details"]["warnings"]}


def describe_suite(receipt: dict[str, Any]) -> str:
    verb = "Stored" if receipt["created"] else "The portal already has"
    suite = f"{receipt['suite_id']} version {receipt['version']}"
    scenes = counted(receipt["scene_count"], "scene")
    return f"{verb} {scenes} as the suite {suite}: {receipt['proof_url']}"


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
    from replays.engine.scenes.bundles import Bundle, pull_into

    wanted = {"suite_id": suite, "dataset_id": dataset, "version": version, "project_id": project}
    query = {name: value for name, value in wanted.items() if value is not None}
    with connect() as client:
        answer = call(client, "GET", "/api/v1/replays/suites/files", params=query)
    pulled = pull_into(Path(), Bundle(answer.pop("tools"), answer.pop("scenes")), force=force)
    warnings = list(_pull_warnings(pulled, answer["left_out"]))
    if as_json:
        scenes = [{"name": name, "status": status} for name, status in pulled.statuses.items()]
        return print_json(
            answer | {"scenes": scenes, "copies": pulled.copies, "warnings": warnings, "next": next_command()}
        )
    counts = ", ".join(f"{count:,} {status}" for status, count in Counter(pulled.statuses.values()).items())
    say(f"Pulled {suite or dataset} version {answer['version']} into scenes/from-traces: {counts}.")
    if pulled.copies:
        say(f"The replaced files, with any edits of yours, are in {pulled.copies}.")
    print_warnings(warnings)
    return say(f"Next: {next_command()}")


def _pull_warnings(pulled: "PullReport", left_out: dict[str, str]) -> Iterator[str]:
    from evals.scoring.text import first_few

    if kept := [name for name, status in pulled.statuses.items() if status == "kept"]:
        yield (
            f"Kept {counted(len(kept), 'local scene')} where the portal's version differs: "
            f"{first_few(kept, 3)}. Add --force to replace them, which keeps a copy."
        )
    if pulled.kept_tools:
        yield f"Your edits to {first_few(pulled.kept_tools, 3)} in tools.json stay. --force replaces them."
    if pulled.others:
        yield (
            f"The folder has {counted(len(pulled.others), 'other scene')}, which `run` replays too: "
            f"{first_few(pulled.others, 3)}."
        )
    for case_id, why in list(left_out.items())[:_MOST_LEFT_OUT]:
        yield f"Case {case_id} has no scene. {why}"
    if len(left_out) > _MOST_LEFT_OUT:
        more = counted(len(left_out) - _MOST_LEFT_OUT, "more case")
        yield f"No scene was made for {more}. --json lists them all."
