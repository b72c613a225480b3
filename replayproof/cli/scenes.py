"""`replayproof scenes`: the tests in the current folder."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from replayproof.cli.output import AsJson, print_json, say, table, warn
from replayproof.common.refusals import Refusal
from replayproof.server.bootstrap import expose_server_packages

if TYPE_CHECKING:
    from replays.engine.scenes.validation import ValidatedScene

app = typer.Typer(help="Work with the tests that `import` wrote.", no_args_is_help=True)


@contextmanager
def engine() -> Iterator[None]:
    """A refusal inside becomes the command's failure."""
    expose_server_packages()

    try:
        yield
    except Refusal as refused:
        raise Refusal(refused.code, refused.message) from None


@app.command()
def check(
    scenes: Annotated[
        list[str] | None, typer.Argument(help="Scenes' names or folders. Default: all.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Validate scenes, and grade production on their free checks. Calls no model and needs no server."""
    with engine():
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
        f"{sum(not scene.error for scene in checked):,} of {len(checked):,} scene(s) are valid. "
        f"Production passed {counts['passed']:,} check(s) and failed {counts['failed']:,}; "
        f"{counts['not_graded']:,} were not graded."
    )
    if any(result["kind"] == "judge" and result["status"] == "not_graded" for _, result in results):
        say("This command asks no judge. It grades `deterministic` and `trajectory` checks, which are free.")
    for scene in checked:
        for warning in scene.warnings:
            warn(f"Warning: {warning}")
