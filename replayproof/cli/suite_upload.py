"""`replayproof scenes upload`: the folder's scenes become a suite's next version."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

from replayproof.cli.output import AsJson, Project, report, warn
from replayproof.cli.scenes import engine
from replayproof.common.refusals import Refusal

SuiteFlag = Annotated[
    str | None, typer.Option(metavar="ID", help="The portal's suite. Default: this folder's name.")
]
_ROUTE = "/replays/suites"


def upload(
    scenes: Annotated[
        list[str] | None, typer.Argument(help="Scenes' names or folders. Default: all.")
    ] = None,
    suite: SuiteFlag = None,
    project: Project = None,
    as_json: AsJson = False,
) -> None:
    """Store scenes in the portal as a suite's next version. Needs evals:write."""
    with engine():
        from replays.engine.scenes.validation import choose_scenes

        receipt = upload_scenes(suite_id(suite), choose_scenes(Path(), scenes or []), project)
    report(receipt, about_suite(receipt), as_json)
    for warning in [] if as_json else receipt["warnings"]:
        warn(f"Warning: {warning}")


def suite_id(given: str | None) -> str:
    if given is None:
        return re.sub(r"[^A-Za-z0-9_.-]+", "-", Path.cwd().name).strip("_.-")[:64] or "scenes"
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,63}", given):
        raise Refusal(
            "invalid_usage", "--suite: Use up to 64 letters, digits, underscores, dots and hyphens."
        )
    return given


def upload_scenes(suite: str, folders: Sequence[Path], project: str | None) -> dict[str, Any]:
    from replayproof.cli.sending import sender
    from replays.engine.compression import packed
    from replays.engine.scenes.bundles import Bundle

    with engine(), sender(project) as portal:
        bundle = Bundle.read(Path(), folders)
        fields = {"suite_id": suite, "tools": bundle.tools, "scenes": bundle.scenes}
        body = packed(
            fields, "The suite", "Name fewer scenes in `replayproof scenes upload --suite ID SCENE...`."
        )
        preview = portal.preview(_ROUTE, body)
        return portal.confirm(_ROUTE, body, preview) | {"warnings": preview["details"]["warnings"]}


def about_suite(receipt: dict[str, Any]) -> str:
    verb = "Stored" if receipt["created"] else "The portal already has"
    suite = f"{receipt['suite_id']} version {receipt['version']}"
    return f"{verb} {receipt['scene_count']:,} scene(s) as the suite {suite}: {receipt['proof_url']}"
