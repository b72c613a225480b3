"""The `traces inspect` and `traces upload` commands."""

import gzip
import json
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from replayproof.cli.client import connect, portal_refusal, portal_url, project_query, send, unexpected_answer
from replayproof.cli.output import AsJson, Project, print_warnings, progress_bar, report, say, table
from replayproof.common.refusals import Refusal
from replayproof.common.text import counted

if TYPE_CHECKING:
    import httpx
    from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse

    from portal.traces.run import Run
    from portal.traces.spool import GatheredRuns

ROWS_A_TABLE = 500

app = typer.Typer(
    help="Read trace files, send them to the portal, or export its traces.", no_args_is_help=True
)

Files = Annotated[
    list[Path],
    typer.Argument(help="Trace exports or chat transcripts: files, folders, or - for standard input."),
]
MessagesKey = Annotated[str, typer.Option(help="The key that holds a chat transcript's messages.")]


@contextmanager
def gathered_runs(files: Sequence[Path], messages_key: str) -> Iterator["GatheredRuns"]:
    from portal.traces.spool import gather

    with ExitStack() as stack:
        with progress_bar("Reading") as show:
            gathered = stack.enter_context(gather(files, messages_key, show))
        yield gathered


@app.command()
def inspect(files: Files, messages_key: MessagesKey = "messages", as_json: AsJson = False) -> None:
    """Show the runs in trace files, and what the instrumentation failed to record. Needs no server."""
    with gathered_runs(files, messages_key) as gathered:
        from portal.traces.spool import inspected_runs

        with progress_bar("Ordering runs"):
            conversations = gathered.conversations
        warnings = list(gathered.warnings)
        runs = _with_progress(inspected_runs(gathered, warnings), len(gathered))
        (_print_document if as_json else _print_table)(runs, conversations, warnings)


def _with_progress(runs: Iterator["Run"], total: int) -> Iterator["Run"]:
    # On a terminal the rows show the progress, and a bar would draw over them.
    with progress_bar("Writing", wanted=not sys.stdout.isatty()) as show:
        for done, run in enumerate(runs, 1):
            yield run
            show(done, total)


def _print_document(runs: Iterator["Run"], conversations: dict[str, str], warnings: list[str]) -> None:
    """Prints one JSON document with a run on each line, without holding all the runs in memory."""
    from pydantic_core import to_jsonable_python

    say('{"runs": [')
    for number, run in enumerate(runs, 1):
        fields = to_jsonable_python(run, exclude={"thread"}) | {"conversation_id": conversations[run.run_id]}
        say(json.dumps(fields, ensure_ascii=False) + ("," if number < len(conversations) else ""))
    say(f'], "warnings": {json.dumps(warnings, ensure_ascii=False, indent=2)}}}')


def _print_table(runs: Iterator["Run"], conversations: dict[str, str], warnings: list[str]) -> None:
    headings = ["run_id", "status", "spans", "model_calls", "tool_calls", "input"]
    calls = 0
    while page := [(_row(run), len(run.tool_calls)) for run in islice(runs, ROWS_A_TABLE)]:
        calls += sum(count for _, count in page)
        say(table(headings, [row for row, _ in page]) + "\n")
    total, distinct = len(conversations), len(set(conversations.values()))
    say(
        f"{counted(total, 'run')} in {counted(distinct, 'conversation')}, with {counted(calls, 'tool call')}."
    )
    for warning in warnings:
        say(f"Warning: {warning}")


def _row(run: "Run") -> list[object]:
    tools = None if run.tool_names is None else len(run.tool_names)
    return [run.run_id, run.status, run.span_count, run.model_calls, tools, run.input]


@app.command()
def upload(
    files: Files, messages_key: MessagesKey = "messages", project: Project = None, as_json: AsJson = False
) -> None:
    """Send trace files to the portal. Sending a file again changes nothing. Needs traces:write."""
    with gathered_runs(files, messages_key) as gathered:
        sent = upload_gathered(gathered, project)
    warnings = gathered.warnings + sent.warnings
    if not as_json:
        print_warnings(warnings)
    document = {"runs": sent.runs, "spans": sent.spans, "rejected": sent.rejected, "warnings": warnings}
    report(
        document,
        f"Sent {counted(sent.spans, 'span')} of {counted(sent.runs, 'run')} to {portal_url()}.",
        as_json,
    )


PROTOBUF = "application/x-protobuf"
RETRYABLE = {429, 502, 503, 504}
RETRY_SECONDS = (1, 2, 4, 8)


@dataclass
class UploadedTraces:
    runs: int
    spans: int
    rejected: int
    # What the portal refused. What was skipped while reading is in `GatheredRuns.warnings`.
    warnings: list[str] = field(default_factory=list)


def upload_gathered(gathered: "GatheredRuns", project: str | None = None) -> UploadedTraces:
    sent = UploadedTraces(len(gathered), gathered.span_count, gathered.rejected)
    with connect() as client, progress_bar("Sending") as show:
        client.params = client.params.merge(project_query(project))
        done = 0
        for body in gathered.requests():
            partial = _post(client, body).partial_success
            if partial.rejected_spans:
                sent.spans -= partial.rejected_spans
                sent.rejected += partial.rejected_spans
                sent.warnings.append(
                    f"The portal rejected {counted(partial.rejected_spans, 'span')}: {partial.error_message}"
                )
            done += len(body)
            show(done, gathered.size)
    if not sent.spans:
        raise Refusal(
            "not_traces", " ".join(["No span could be stored.", *gathered.warnings, *sent.warnings])
        )
    return sent


def _post(client: "httpx.Client", body: bytes) -> "ExportTraceServiceResponse":
    from google.rpc.status_pb2 import Status
    from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse

    headers = {"Content-Type": PROTOBUF, "Content-Encoding": "gzip"}
    packed = gzip.compress(body, compresslevel=1)
    for pause in (*RETRY_SECONDS, None):
        response = send(client, "POST", "/v1/traces", content=packed, headers=headers)
        if response.status_code not in RETRYABLE or pause is None:
            break
        time.sleep(pause)
    if response.headers.get("Content-Type") != PROTOBUF:
        raise unexpected_answer(response)
    if response.is_success:
        return ExportTraceServiceResponse.FromString(response.content)
    code, _, message = Status.FromString(response.content).message.partition(": ")
    raise portal_refusal(code, message)
