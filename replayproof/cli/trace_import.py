"""The `import` command, which turns traces into scenes in the current folder."""

import os
from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from replayproof.cli.client import portal_is_named, portal_url
from replayproof.cli.output import AsJson, Project, print_json, progress_bar, say, warn
from replayproof.cli.scenes import NEXT, SuiteFlag, describe_suite, next_command, suite_id, upload_scenes
from replayproof.cli.traces import Files, MessagesKey, UploadedTraces, gathered_runs, upload_gathered
from replayproof.common.refusals import Refusal
from replayproof.common.text import counted

if TYPE_CHECKING:
    from portal.gateway.config import Gateway
    from portal.traces.spool import GatheredRuns
    from replays.engine.importer.pipeline import ImportReport

_PREPARE = (
    "`replayproof init` writes your agent's entry point. Or wrap its tools with @tool, end it with\n"
    "chat(reply), and "
)
_NO_KEY = "A replay with --model-answers recorded --skip-judged gives verdicts with no model key."


def import_(
    files: Files,
    offline: Annotated[
        bool, typer.Option("--offline", help="Send nothing to a portal. A configured model is still asked.")
    ] = False,
    no_model: Annotated[
        bool,
        typer.Option("--no-model", help="Ask no model to write the customers, even if one is configured."),
    ] = False,
    expect: Annotated[
        list[str] | None,
        typer.Option(metavar="TEXT", help="What should be true of each conversation. Repeatable."),
    ] = None,
    answer: Annotated[
        list[str] | None,
        typer.Option(metavar="KEY=A,B", help="Answer a question that the import printed. Repeatable."),
    ] = None,
    force: Annotated[
        bool, typer.Option("--force", help="Rewrite scenes that exist. Your edits are kept.")
    ] = False,
    redact: Annotated[
        bool, typer.Option("--redact", help="Keep what looks like a secret out of the scenes and the portal.")
    ] = False,
    messages_key: MessagesKey = "messages",
    suite: SuiteFlag = None,
    project: Project = None,
    as_json: AsJson = False,
) -> None:
    """Turn traces into scenes, one for each conversation, under scenes/. Needs no server.

    For traces that are in a portal, `replayproof traces export --output FILE` gives the file.
    """
    suite = suite_id(suite)
    from replays.engine.importer.pipeline import ImportOptions, import_traces
    from replays.engine.importer.questions import parse_answers

    gateway = None if no_model else _gateway()
    options = ImportOptions(
        expect or [], parse_answers(answer or []), force, redact, gateway, not offline and _may_upload()
    )
    with gathered_runs(files, messages_key) as gathered:
        with progress_bar("Importing") as show:
            report = import_traces(gathered, Path(), options, show)
        upload: dict[str, Any] = {"status": "offline"} if offline else _upload(gathered, project, report)
    if upload["status"] == "sent":
        upload |= _upload_suite(suite, project, report)
    error = upload.pop("error", None)
    command = next_command()
    if as_json:
        print_json(asdict(report) | {"upload": upload, "next": command} | ({"error": error} if error else {}))
    else:
        say("\n".join([*_summary(report), _describe_upload(upload), *_questions(report)]))
        for index, warning in enumerate(report.warnings):
            warn(f"Warning: {warning}" if index else f"\nWarning: {warning}")
        say(f"\n{_NO_KEY}\nNext: {_PREPARE * (command == NEXT)}replay with\n  {command}")
        if error:
            warn(f"Error ({error['code']}): {error['message']}")
    if error:
        raise typer.Exit(2)


def _gateway() -> "Gateway | None":
    from portal.gateway.config import gateway_from

    try:
        return gateway_from(os.environ)
    except ValueError as error:
        raise Refusal("invalid_configuration", str(error)) from None


def _may_upload() -> bool:
    try:
        return portal_is_named()
    except Refusal:
        # `_upload` reports this, once the scenes are written.
        return True


def _upload(gathered: "GatheredRuns", project: str | None, report: "ImportReport") -> dict[str, Any]:
    from replays.engine.importer.secrets import without_runs

    try:
        if not portal_is_named():
            return {"status": "no_portal"}
        with without_runs(gathered, set(report.withheld_traces)) as rest:
            sent = upload_gathered(rest, project) if len(rest) else UploadedTraces(0, 0, 0)
    except Refusal as failure:
        message = (
            f"{failure.message} The scenes are written: import again to send the traces, or add --offline."
        )
        return {"status": "failed", "url": portal_url(), "error": {"code": failure.code, "message": message}}
    report.warnings.extend(sent.warnings)
    if withheld := len(report.withheld_traces):
        report.warnings.append(
            f"Did not send {counted(withheld, 'trace')} of conversations that hold what looks like a secret. "
            "To send them as recorded, use `replayproof traces upload`."
        )
    return {"status": "sent", "url": portal_url(), "runs": sent.runs, "spans": sent.spans}


def _upload_suite(suite: str, project: str | None, report: "ImportReport") -> dict[str, Any]:
    """Uploads only this import's scenes, since others may have been made with --offline on purpose."""
    from replays.engine.importer.secrets import UPLOAD_SECRETS
    from replays.engine.scenes.folders import scene_folders
    from replays.engine.scenes.scene import open_scene, read_scene

    if withheld := len(report.withheld_scenes):
        advice = f" Import again with --redact. If it is no secret, set {UPLOAD_SECRETS}." * (
            not report.redacted
        )
        report.warnings.append(
            f"Did not send {counted(withheld, 'scene')} with a secret still inside.{advice}"
        )
    if not (folders := [Path(s.path) for s in report.scenes if s.name not in report.withheld_scenes]):
        return {"suite": None}
    scenes = {folder: read_scene(open_scene(folder)) for folder in folders}
    runnable = [folder for folder, scene in scenes.items() if scene.customer or scene.task]
    later = "send them with `replayproof scenes upload`."
    if not runnable:
        report.warnings.append(
            f"No scene was sent, since none has a customer or a task. Edit them, and {later}"
        )
        return {"suite": None}
    try:
        receipt = upload_scenes(suite, runnable, project)
    except Refusal as failure:
        sent = (
            "The scenes were not sent."
            if report.withheld_traces
            else "The traces were sent, but not the scenes."
        )
        message = f"{sent} {failure.message} Then {later}"
        if failure.code not in ("scope_missing", "too_large"):
            return {"suite": None, "error": {"code": failure.code, "message": message}}
        report.warnings.append(message)
        return {"suite": None}
    report.warnings.extend(receipt.pop("warnings"))
    if unsent := len(scene_folders(Path())) - len(runnable) - withheld:
        report.warnings.append(
            f"The suite lacks {counted(unsent, 'scene')} of this folder from other imports or with no task. "
            "To store all as one suite, use `replayproof scenes upload`."
        )
    return {"suite": receipt}


def _summary(report: "ImportReport") -> Iterator[str]:
    yield (
        f"Read {counted(report.traces, 'trace')}: {counted(report.conversations, 'conversation')} "
        f"with {counted(report.tool_calls, 'tool call')}."
    )
    if report.traces_without_agent_activity:
        yield f"Left out {counted(report.traces_without_agent_activity, 'trace')} with no agent activity."
    statuses = Counter(scene.status for scene in report.scenes)
    yield f"Scenes in scenes/from-traces: {', '.join(f'{n:,} {status}' for status, n in statuses.items())}."
    if asked := report.model_calls:
        sent = f"the person's messages of {counted(asked, 'conversation')}"
        yield f"Sent {sent} to your model. --no-model sends none."
    if by_model := report.customers["model"]:
        yield f"A model wrote {counted(by_model, 'customer')}, from the person's own messages."
    if as_sent := report.customers["messages"]:
        yield f"For {counted(as_sent, 'customer')}, the first message is the goal and the others are facts."
    if report.redacted and set(statuses) != {"kept"}:
        yield "What looked like a secret was replaced with [redacted]."
    if report.copies:
        yield f"The replaced files are in {report.copies}."
    for effect, label in (("read", "Reads"), ("write", "Writes"), ("pure", "Pure")):
        if names := [tool["name"] for tool in report.tools if tool["effect"] == effect]:
            yield f"{label}: {_listed(names)}"


def _describe_upload(upload: dict[str, Any]) -> str:
    if upload["status"] == "sent":
        traces = f"Sent {counted(upload['runs'], 'trace')} to {upload['url']}."
        return f"{traces}\n{describe_suite(upload['suite'])}" if upload["suite"] else traces
    return {
        "offline": "Offline: nothing was sent to a portal.",
        "no_portal": "No portal is configured, so the traces stay local. To name one, set REPLAYPROOF_URL.",
        "failed": "Sending the traces to the portal failed.",
    }[upload["status"]]


def _questions(report: "ImportReport") -> Iterator[str]:
    if unanswered := [question for question in report.questions if not question.answered]:
        yield "\nQuestions that the traces cannot settle:"
        for question in unanswered:
            default = question.value if isinstance(question.value, str) else _listed(question.value, ",")
            yield f"  {question.question}\n    default: {question.key}={default or 'none'}"
        yield "To change a default, import again with --answer KEY=A,B --force. Answers are remembered."
    if answered := [question.key for question in report.questions if question.answered]:
        yield f"Answered in replayproof.yaml: {', '.join(answered)}."


def _listed(names: list[str], separator: str = ", ") -> str:
    # Escape line breaks, so that a recorded name cannot imitate a line of this report.
    return separator.join(names).replace("\n", "\\n")
