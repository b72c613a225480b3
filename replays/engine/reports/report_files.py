"""Write a replay's report as JUnit XML, or as one HTML file with no script and no outside request."""

import json
from collections.abc import Callable, Iterable
from functools import cache
from pathlib import Path
from typing import Any, Literal

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from replayproof.common.junit import JunitCase, JunitProblem, JunitSuite, junit_document
from replayproof.common.text import counted, escape_controls
from replays.engine.reports import fault_summary, wording
from replays.engine.reports.comparison import BaselineComparison
from replays.engine.reports.summary import ReplaySummary, SceneSummary, TrialSummary, observed, trial_status
from replays.engine.reports.text import faults_text, scene_text
from replays.engine.trial_server.log import Event
from replays.engine.trials.result import ReplayRecord

# The most that is shown of one message, argument list, result or diff. The trial's trace.jsonl has the rest.
LONGEST_TEXT = 20_000


def report_html(
    record: ReplayRecord,
    summary: ReplaySummary,
    comparison: BaselineComparison | None,
    traces: Callable[..., list[Event]],
) -> str:
    """`traces` gives a trial's events, as `ReplayFolder.events` does."""
    template = _html_templates().get_template("report.html")
    page = template.render(record=record, summary=summary, comparison=comparison, traces=traces)
    return escape_controls(page, keep="\t\n\r")


@cache
def _html_templates() -> Environment:
    templates = Environment(
        loader=FileSystemLoader(Path(__file__).with_name("templates")),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.globals.update(wording=wording, counted=counted, observed=observed, trial_status=trial_status)
    templates.globals.update(fault_summary=fault_summary)
    templates.filters["shown"] = _shown
    return templates


def _shown(value: Any, indent: int | None = 2) -> str:
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, indent=indent)
    if len(text) <= LONGEST_TEXT:
        return text
    return f"{text[:LONGEST_TEXT]}\n… {len(text) - LONGEST_TEXT:,} more characters are in the trial's folder"


def junit_xml(summary: ReplaySummary) -> str:
    suites = [_suite(scene) for scene in summary.tests]
    if summary.fault_trials:
        suites.append(_fault_suite(summary.fault_trials))
    if summary.stopped or not summary.tests:
        # Otherwise a replay that was cut short would look like a smaller one that passed.
        why = summary.stopped
        problem = _problem(
            "error", why.code if why else "no_tests", [why.message if why else "No scene was played."]
        )
        suites.append(JunitSuite("replayproof run", [JunitCase("replayproof run", "finished", problem)]))
    return junit_document(suites)


def _suite(scene: SceneSummary) -> JunitSuite:
    cases = [
        JunitCase(
            scene.name,
            # The mark is in the name, since CI shows little else of a case that passed.
            f"trial {trial.trial}" + " (unsealed)" * trial.unsealed,
            _trial_problem(scene, trial),
            trial.duration_ms / 1000,
        )
        for trial in scene.trials
    ]
    if scene.missing or not scene.trials:
        problem = _problem("error", "not_run", ["The replay ended before this scene had all its trials."])
        cases.append(JunitCase(scene.name, "not run", problem))
    skipped = JunitProblem("skipped", "Judged checks were skipped on purpose.")
    cases += [
        JunitCase(scene.name, f"check {check.name}", skipped) for check in scene.checks if check.skipped
    ]
    return JunitSuite(scene.name, cases, scene_text(scene))


def _fault_suite(faults: fault_summary.FaultSummary) -> JunitSuite:
    cases = []
    for trial in faults.trials:
        remarks, problem = fault_summary.fault_remarks(trial), None
        if trial.findings:
            problem = _problem("failure", trial.findings[0].code, remarks)
        elif trial.status != "passed":
            problem = _problem("error", "no_verdict", remarks)
        name = f"fault-{trial.trial}: {fault_summary.fault_title(trial)}" + " (unsealed)" * trial.unsealed
        cases.append(JunitCase(trial.scene, name, problem, trial.duration_ms / 1000))
    gaps = [(gap.scene, gap.reason) for gap in faults.gaps]
    if not cases and not gaps:
        gaps = [("replayproof run", "No tool call could be spoiled, so no fault was tested.")]
    cases += [JunitCase(scene, "fault trials", _problem("error", "not_run", [why])) for scene, why in gaps]
    return JunitSuite("fault trials", cases, faults_text(faults))


def _trial_problem(scene: SceneSummary, trial: TrialSummary) -> JunitProblem | None:
    if trial.status == "passed":
        return None
    number = trial.trial
    faults = [why for why in scene.faults if number in why.trials]
    if trial.status == "invalid":
        return _problem(
            "error",
            faults[0].code if faults else "invalid",
            (f"{wording.cause(why)}\n{why.stub}".rstrip() for why in faults),
        )
    if trial.status == "no_verdict":
        reasons = [
            f"{check.name}: {why.text}"
            for check in scene.checks
            for why in check.not_graded
            if number in why.trials
        ]
        cut_short = [why.text for why in scene.cut_short if number in why.trials]
        return _problem("error", "no_verdict", cut_short + reasons or ["The scene has no check to grade."])
    failures = [
        f"{check.name}: {seen.text}"
        for check in scene.checks
        for seen in check.failures
        if number in seen.trials
    ]
    crashes = [why for why in scene.crashes if number in why.trials]
    reasons = [*map(wording.cause, crashes), *failures, *map(wording.cause, faults)]
    return _problem("failure", crashes[0].code if crashes else "check_failed", reasons)


def _problem(tag: Literal["failure", "error"], code: str, reasons: Iterable[str]) -> JunitProblem:
    text = "\n".join(reasons)
    return JunitProblem(tag, text.partition("\n")[0], code, text)
