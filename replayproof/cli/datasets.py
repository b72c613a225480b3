"""`evals datasets import`, which reads a file before it calls its operation."""

import sys
from base64 import b64encode
from pathlib import Path
from typing import Annotated

import typer

from replayproof.cli.output import AsJson, Project
from replayproof.common.refusals import Refusal
from replayproof.common.wire import CASE_FILE_LIMITS, MAX_CASE_FILE_BYTES, packed_cases

OPERATION = {
    "command": "evals datasets import",
    "method": "POST",
    "route": "/api/v1/evaluation/datasets/{dataset_id}/import",
    "people_only": False,
    "exports": False,
}


def import_cases(
    dataset_id: Annotated[str, typer.Argument(help="The dataset's name.")],
    from_file: Annotated[Path, typer.Option(help="CSV, JSON lines or JSON, or - for standard input.")],
    on_conflict: Annotated[
        str | None,
        typer.Option(
            metavar="skip|replace|replace_keep_expected",
            help="For an id that the draft holds with another input or a later edit.",
        ),
    ] = None,
    project: Project = None,
    as_json: AsJson = False,
    confirm_token: Annotated[str | None, typer.Option(help="From the preview. Applies the write.")] = None,
    idempotency_key: Annotated[str | None, typer.Option(help="Makes the write safe to repeat.")] = None,
) -> None:
    """Add the cases of a file to a dataset's draft. A new dataset is created. Needs evals:write."""
    from replayproof.cli.calling import Options, run_operation

    name = "" if str(from_file) == "-" else from_file.name.encode(errors="replace").decode()
    given = {"dataset_id": dataset_id, "content_base64": _packed(from_file), "file_name": name}
    if on_conflict is not None:
        given["on_conflict"] = on_conflict
    values = [({"path": [key], "type": "string", "choices": []}, value) for key, value in given.items()]
    options = Options(
        project=project, as_json=as_json, confirm_token=confirm_token, idempotency_key=idempotency_key
    )
    run_operation(OPERATION, values, options)


def _packed(path: Path) -> str:
    try:
        with open(sys.stdin.fileno() if str(path) == "-" else path, "rb", closefd=str(path) != "-") as file:
            data = file.read(MAX_CASE_FILE_BYTES + 1)
    except OSError as error:
        raise Refusal("unreadable_file", f"Cannot read {path}: {error.strerror}. Check the path.") from None
    if not (packed := packed_cases(data)):
        raise Refusal("too_large", f"A file may hold {CASE_FILE_LIMITS}. Split it, and import each part.")
    return b64encode(packed).decode()
