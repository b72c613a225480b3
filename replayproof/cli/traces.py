from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from replayproof.cli.output import AsJson, Failure, Project, print_json, report, say, table, warn
from replayproof.cli.progress import progress_bar
from replayproof.server.bootstrap import expose_server_packages

if TYPE_CHECKING:
    from portal.traces.gathering import Gathered

app = typer.Typer(help="Read trace files, or send them to the portal.", no_args_is_help=True)

Files = Annotated[
    list[Path],
    typer.Argument(help="Trace exports or chat transcripts: files, folders, or - for standard input."),
]
MessagesKey = Annotated[str, typer.Option(help="The key that holds a chat transcript's messages.")]


@contextmanager
def _reading_files() -> Iterator[None]:
    expose_server_packages()
    from portal.traces.errors import UnreadableTraces

    try:
        yield
    except UnreadableTraces as error:
        raise Failure(error.code, error.message) from None


@contextmanager
def reading(files: Sequence[Path], messages_key: str) -> Iterator["Gathered"]:
    expose_server_packages()
    from portal.traces.errors import UnreadableTraces
    from portal.traces.gathering import gather

    with ExitStack() as stack:
        try:
            with progress_bar("Reading") as show:
                gathered = stack.enter_context(gather(files, messages_key, show))
        except UnreadableTraces as error:
            raise Failure(error.code, error.message) from None
        yield gathered


@app.command()
def inspect(files: Files, as_json: AsJson = False) -> None:
    """Show the runs in trace files, and what the instrumentation failed to record. Needs no server."""
    from pydantic_core import to_jsonable_python

    with _reading_files():
        from portal.traces.inspection import inspect_files

        found = inspect_files(files)
    if as_json:
        runs = [
            to_jsonable_python(run, exclude={"thread"}) | {"conversation_id": found.conversations[run.run_id]}
            for run in found.runs
        ]
        return print_json({"runs": runs, "warnings": found.warnings})
    headings = ["run_id", "status", "spans", "model_calls", "tool_calls", "input"]
    rows = [
        [
            run.run_id,
            run.status,
            run.span_count,
            run.model_calls,
            None if run.tool_names is None else len(run.tool_names),
            run.input,
        ]
        for run in found.runs
    ]
    say(table(headings, rows))
    calls = sum(len(run.tool_calls) for run in found.runs)
    conversations = len(set(found.conversations.values()))
    say(f"\n{len(found.runs):,} run(s) in {conversations:,} conversation(s), with {calls:,} tool call(s).")
    for warning in found.warnings:
        say(f"Warning: {warning}")
    return None


@app.command()
def upload(
    files: Files, messages_key: MessagesKey = "messages", project: Project = None, as_json: AsJson = False
) -> None:
    """Send trace files to the portal. Sending a file again changes nothing. Needs traces:write."""
    with reading(files, messages_key) as gathered:
        from replayproof.cli.client import portal_url
        from replayproof.cli.uploading import upload_gathered

        sent = upload_gathered(gathered, project)
    warnings = gathered.warnings + sent.warnings
    if not as_json:
        for warning in warnings:
            warn(f"Warning: {warning}")
    document = {"runs": sent.runs, "spans": sent.spans, "rejected": sent.rejected, "warnings": warnings}
    report(document, f"Sent {sent.spans:,} span(s) of {sent.runs:,} run(s) to {portal_url()}.", as_json)
