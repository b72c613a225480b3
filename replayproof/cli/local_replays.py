"""The `run` command, which replays the current folder's scenes against an agent."""

import os
import signal
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict
from decimal import Decimal
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from replayproof.cli.output import (
    AsJson,
    Project,
    print_json,
    print_warnings,
    progress_bar,
    refusal_exit_code,
    report_failure,
    say,
    warn,
)
from replayproof.cli.portal_replays import (
    ReplayName,
    describe_upload,
    preview_upload,
    retry_advice,
    upload_replay,
)
from replayproof.cli.scenes import SceneNames
from replayproof.common.refusals import Refusal
from replayproof.common.text import counted

if TYPE_CHECKING:
    from replays.engine.reports.baseline import BaselineUpdate
    from replays.engine.reports.comparison import TrialSchedule
    from replays.engine.settings import ReplaySettings
    from replays.engine.trials.replay_folder import ReplayFolder
    from replays.engine.trials.result import ReplayRecord

# A launcher such as `uv run` may pass on a Ctrl-C that the terminal has already sent.
_SAME_PRESS_SECONDS = 1.0


class ModelAnswersChoice(StrEnum):
    LIVE = "live"
    RECORDED = "recorded"
    RECORDED_THEN_LIVE = "recorded-then-live"


class CustomerChoice(StrEnum):
    MODEL = "model"
    RECORDED = "recorded"


class InputChoice(StrEnum):
    PER_EVENT = "per_event"
    PERSISTENT = "persistent"


def run(
    scenes: SceneNames = None,
    agent: Annotated[
        str | None, typer.Option(metavar="COMMAND", help="Starts the agent. No shell reads it.")
    ] = None,
    trials: Annotated[int | None, typer.Option(help="Trials of each scene. Default: 3.")] = None,
    model_answers: Annotated[
        ModelAnswersChoice | None, typer.Option(help="Who answers the agent's model calls. Default: live.")
    ] = None,
    customer: Annotated[
        CustomerChoice | None, typer.Option(help="Default: a model if there is one and answers are live.")
    ] = None,
    skip_judged: Annotated[
        bool | None,
        typer.Option("--skip-judged/--no-skip-judged", help="Skip the checks that need a judge."),
    ] = None,
    faults: Annotated[
        bool | None, typer.Option("--faults/--no-faults", help="Also replay with one tool answer spoiled.")
    ] = None,
    max_fault_trials: Annotated[
        int | None, typer.Option(help="The most trials that --faults adds to a scene. Default: 30.")
    ] = None,
    save_baseline: Annotated[
        bool, typer.Option("--save-baseline", help="Keep these scenes' trials to compare with.")
    ] = False,
    compare: Annotated[bool, typer.Option("--compare", help="Show what moved since the baseline.")] = False,
    until_decided: Annotated[
        bool, typer.Option("--until-decided", help="Give undecided scenes more trials.")
    ] = False,
    max_trials: Annotated[int | None, typer.Option(help="The cap of --until-decided. Default: 20.")] = None,
    max_model_calls: Annotated[int | None, typer.Option(help="Stop before making more live calls.")] = None,
    max_cost: Annotated[float | None, typer.Option(metavar="USD", help="Stop before spending more.")] = None,
    max_turns: Annotated[int | None, typer.Option(help="The most messages that a customer sends.")] = None,
    turn_timeout: Annotated[
        float | None, typer.Option(metavar="SECONDS", help="End an agent that takes longer. Default: 120.")
    ] = None,
    agent_input: Annotated[
        InputChoice | None, typer.Option("--input", help="Start the agent for each message, or once a trial.")
    ] = None,
    warm: Annotated[
        bool | None, typer.Option("--warm/--cold", help="Import a Python agent's libraries only once.")
    ] = None,
    unsealed: Annotated[
        bool | None, typer.Option("--unsealed/--sealed", help="Let the agent reach any address.")
    ] = None,
    workers: Annotated[int | None, typer.Option(help="Trials at a time.")] = None,
    junit: Annotated[Path | None, typer.Option(metavar="FILE", help="Also write JUnit XML.")] = None,
    html: Annotated[Path | None, typer.Option(metavar="FILE", help="Where the HTML report goes.")] = None,
    upload: Annotated[bool, typer.Option("--upload", help="Also store the replay in the portal.")] = False,
    name: ReplayName = None,
    project: Project = None,
    as_json: AsJson = False,
) -> None:
    """Replay scenes against your agent, with its tools answered from production. Needs no server."""
    if not upload and (name is not None or project is not None):
        raise Refusal("invalid_usage", "--name and --project are for the portal. Add --upload.")
    from replays.engine.reports import baseline as baselines
    from replays.engine.trials.replay_folder import ReplayFolder

    settings = _settings(
        agent={
            "command": agent,
            "input": agent_input,
            "warm": warm,
            "turn_timeout_seconds": turn_timeout,
        },
        run={
            "trials": trials,
            "max_trials": max_trials,
            "model_answers": model_answers,
            "customer": customer,
            "skip_judged": skip_judged,
            "faults": faults,
            "max_fault_trials": max_fault_trials,
            "unsealed": unsealed,
            "workers": workers,
            "max_turns": max_turns,
            "max_model_calls": max_model_calls,
            "max_cost": max_cost,
        },
    )
    if max_fault_trials is not None and not settings.run.faults:
        raise Refusal("invalid_usage", "--max-fault-trials limits the fault trials. Add --faults.")
    compare = compare or (until_decided and not save_baseline and baselines.BASELINE.exists())
    baseline = baselines.read_baseline(Path()) if compare else None
    _refuse_unwritable(junit, html, baselines.BASELINE if save_baseline else None)
    if save_baseline:
        baselines.refuse_replacing_newer(Path())
    if upload:
        preview_upload(settings, scenes or [], name, project)
    folder = ReplayFolder(Path())
    record, schedule = _replay(settings, scenes or [], folder, baseline, until_decided)
    document, text, exit_code = _report(record, folder, baseline, schedule, junit, html or folder.report)
    if save_baseline:
        saved = _save_baseline(record, of_all=not scenes)
        document["baseline_tests"] = asdict(saved)
        if saved.saved:
            document["baseline"] = str(baselines.BASELINE)
            others = f", and kept that of {counted(len(saved.kept), 'other')}" if saved.kept else ""
            text += (
                f"\nSaved as the baseline of {counted(len(saved.saved), 'scene')}{others}. "
                "After a change to the agent, run again with --compare."
            )
    if not as_json:
        say(text)
    interrupted = record.stopped and record.stopped.code == "interrupted"
    if upload and interrupted:
        warn(f"Nothing was uploaded. {retry_advice(folder.path)}")
    elif upload:
        try:
            sent = upload_replay(folder.path, name, project)
        except Refusal as failure:
            document["error"] = {"code": failure.code, "message": failure.message}
            report_failure(failure, as_json=False)
            # A failed trial must not be hidden by a portal that is down.
            exit_code = 1 if exit_code == 1 else refusal_exit_code(failure)
        else:
            document |= {"replay_id": sent["replay_id"], "proof_url": sent["proof_url"]}
            if not as_json:
                say(describe_upload(sent))
    if as_json:
        print_json(document)
    raise typer.Exit(130 if interrupted else exit_code)


def _settings(**flags: dict[str, Any]) -> "ReplaySettings":
    from pydantic import ValidationError

    from replays.engine.settings import read_replay_settings

    settings = read_replay_settings(Path())
    for name, given in flags.items():
        section = getattr(settings, name)
        chosen = {key: getattr(value, "value", value) for key, value in given.items() if value is not None}
        try:
            settings = settings.model_copy(
                update={name: section.model_validate(section.model_dump() | chosen)}
            )
        except ValidationError as invalid:
            error = invalid.errors()[0]
            flag = str(error["loc"][0]).removesuffix("_seconds").replace("_", "-")
            raise Refusal(
                "invalid_usage", f"--{flag}: {error['msg'].removeprefix('Value error, ').rstrip('.')}."
            ) from None
    return settings


def _refuse_unwritable(*paths: Path | None) -> None:
    """Checks the output paths before the replay, which may be slow and cost money."""
    seen = set()
    for path in filter(None, paths):
        folder = next(parent for parent in (*path.absolute().parents, Path("/")) if os.path.lexists(parent))
        if os.path.realpath(path) in seen:
            problem = "another output goes there"
        elif os.path.exists(path) and not path.is_file():  # noqa: PTH110 (Path.exists can raise)
            problem = "it is a folder or a device"
        elif not (os.access(folder, os.W_OK | os.X_OK) and folder.is_dir()):
            problem = f"{folder} is not a folder that you may write in"
        else:
            seen.add(os.path.realpath(path))
            continue
        raise Refusal("file_unwritable", f"Cannot write {path}: {problem}. Name another file, or make room.")


def _save_baseline(record: "ReplayRecord", *, of_all: bool) -> "BaselineUpdate":
    from evals.scoring.text import first_few
    from replays.engine.reports import wording
    from replays.engine.reports.baseline import save_baseline

    saved = save_baseline(Path(), record, {scene.name for scene in record.scenes} if of_all else None)
    if record.stopped:
        warn("The replay was stopped, so it was not saved as the baseline.")
        return saved
    scenes = (scene for scene in record.scenes if scene.name in saved.saved)
    if unsealed := sum(trial.ran_unsealed for scene in scenes for trial in scene.trials):
        warn(f"Warning: {wording.unsealed(unsealed, ' of the new baseline')} Every comparison will say so.")
    if kept := [name for name in saved.not_saved if name in saved.kept]:
        warn(
            f"Warning: kept the old baseline of {counted(len(kept), 'scene')}, since trials crashed, "
            "were invalid, were cut short or left checks ungraded that the baseline has graded: "
            f"{first_few(kept, 3)}. Fix the cause, and save again."
        )
    if lacking := [name for name in saved.not_saved if name not in saved.kept]:
        warn(
            f"Warning: saved no baseline for {counted(len(lacking), 'scene')} with no valid trial: "
            f"{first_few(lacking, 3)}."
        )
    if saved.removed:
        warn(
            f"Removed {counted(len(saved.removed), 'deleted scene')} from the baseline: "
            f"{first_few(saved.removed, 3)}."
        )
    if saved.damaged_copy:
        warn(f"Warning: the old baseline could not be read. It is now {saved.damaged_copy}.")
    return saved


def _replay(
    settings: "ReplaySettings",
    wanted: list[str],
    folder: "ReplayFolder",
    baseline: "ReplayRecord | None",
    decide: bool,
) -> tuple["ReplayRecord", "TrialSchedule | None"]:
    from replays.engine.fault_trials.plan import describe_plan
    from replays.engine.fault_trials.repeats import unsent_key
    from replays.engine.importer.questions import settings_warnings
    from replays.engine.model_client import local_model_client
    from replays.engine.reports.comparison import TrialSchedule
    from replays.engine.scenes.folders import scene_folders
    from replays.engine.scenes.validation import choose_scenes, scene_warnings
    from replays.engine.spending import Spending
    from replays.engine.trials.context import open_replay_context
    from replays.engine.trials.loaded_scenes import SceneLoader
    from replays.engine.trials.runner import ReplayRunner

    root, options = Path(), settings.run
    chosen = choose_scenes(root, wanted)
    loader = SceneLoader(root)
    loaded = list(map(loader.read, chosen))
    for name, refusal in loader.damaged.items():
        warn(f"Warning: the calls of {name} are left out of the examples. {refusal.message}")
    for each in loaded:
        print_warnings(f"{each.name}: {warning}" for warning in scene_warnings(each.scene))
    print_warnings(
        settings_warnings(settings.tools, {tool.name for each in loaded for tool in each.scene.tools})
    )
    max_cost = None if options.max_cost is None else Decimal(str(options.max_cost))
    spending = Spending(options.max_model_calls, max_cost, settings.prices)
    schedule = TrialSchedule(baseline, options.trials, options.max_trials, len(loaded)) if decide else None
    with open_replay_context(
        settings, root, os.environ, local_model_client(os.environ, spending), spending
    ) as context:
        left_out = {path.name for path in scene_folders(root)} - {each.name for each in loaded}
        if options.faults:
            warn(describe_plan(options.max_fault_trials, len(loaded)))
        runner = ReplayRunner(context, loaded, folder, len(left_out))
        with _on_signals(runner.interrupt), progress_bar("Replaying") as show:
            record = runner.run(schedule.more if schedule else lambda _: 0, show)
    made = [call for scene in record.scenes for trial in scene.trials for call in trial.actions]
    for tool, key in settings.tools.idempotency_keys.items():
        if misspelt := unsent_key(tool, key, [call.arguments for call in made if call.tool == tool]):
            print_warnings([misspelt])
    free = [[check.judge is None for check in each.scene.checks] for each in loaded]
    if options.skip_judged and (unchecked := sum(not any(checks) for checks in free)):
        warn(
            f"Warning: {counted(unchecked, 'scene')} with only judged checks "
            "cannot pass, as those are skipped. "
            "Import again with --force for a check of the writes, or add a free check to each scene.yaml."
        )
    elif not (context.models or options.skip_judged) and (judged := sum(not all(checks) for checks in free)):
        warn(
            f"Warning: no model is configured, so {counted(judged, 'scene')} with a judged check "
            "cannot pass. Set "
            "REPLAYPROOF_JUDGE_MODEL with OPENROUTER_API_KEY or REPLAYPROOF_JUDGE_BASE_URL. Or add "
            "--skip-judged, so that the free checks decide."
        )
    return record, schedule


@contextmanager
def _on_signals(interrupt: Callable[[], None]) -> Iterator[None]:
    """Interrupts the replay on a signal. Agents run in their own sessions, so signals do not reach them."""
    times: list[float] = []

    def handle(number: int, _: object) -> None:
        times.append(time.monotonic())
        if number == signal.SIGINT and times[-1] - times[0] > _SAME_PRESS_SECONDS:
            # On a second Ctrl-C, exit at once, since a model request in flight cannot be cancelled. The
            # launcher's watchdog ends the agents.
            os.write(2, b"\x1b[?25h\n" if os.isatty(2) else b"")  # The progress bar hid the cursor.
            os._exit(130)
        interrupt()

    numbers = [signal.SIGINT, signal.SIGTERM]
    if signal.getsignal(signal.SIGHUP) is not signal.SIG_IGN:  # As under nohup.
        numbers.append(signal.SIGHUP)
    before = {number: signal.signal(number, handle) for number in numbers}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def _report(
    record: "ReplayRecord",
    folder: "ReplayFolder",
    baseline: "ReplayRecord | None",
    schedule: "TrialSchedule | None",
    junit: Path | None,
    html: Path,
) -> tuple[dict[str, Any], str, int]:
    from replays.engine.files import write_text
    from replays.engine.reports.comparison import compare
    from replays.engine.reports.report_files import junit_xml, report_html
    from replays.engine.reports.summary import summarise
    from replays.engine.reports.text import comparison_text, summary_text

    summary = summarise(record)
    comparison = compare(baseline, record, schedule) if baseline else None
    write_text(html, report_html(record, summary, comparison, folder.events))
    if junit:
        write_text(junit, junit_xml(summary))
    document = {
        **summary.model_dump(mode="json"),
        "comparison": comparison and comparison.model_dump(mode="json"),
        "folder": str(folder.path),
        "report": str(html),
    }
    parts = [summary_text(summary), comparison_text(comparison) if comparison else ""]
    places = f"Trials and the agent's output: {folder.path}\nReport: {html}"
    return document, "\n\n".join([*filter(None, parts), places]), summary.exit_code
