"""The summary as JUnit XML: a suite for each test, and a case for each trial.

CI shows a skipped case as green, so whatever has no verdict is an error.
"""

import re
from collections.abc import Iterable
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

from replays.engine.reports import wording
from replays.engine.reports.summary import ReplaySummary, SceneSummary, TrialSummary
from replays.engine.reports.text import scene_text

# XML 1.0 cannot hold these, not even as character references.
_FORBIDDEN = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


def junit_xml(summary: ReplaySummary) -> str:
    root = Element("testsuites", name="replayproof")
    root.extend(_suite(test) for test in summary.tests)
    if summary.stopped or not summary.tests:
        # Otherwise a run cut short would look like a smaller one that passed.
        suite = SubElement(root, "testsuite", name="replayproof run")
        case = SubElement(suite, "testcase", classname="replayproof run", name="finished")
        why = summary.stopped
        _explain(case, "error", why.code if why else "no_tests", [why.message if why else "No test ran."])
    for group in (root, *root):
        for name, tag in {
            "tests": "testcase",
            "failures": "failure",
            "errors": "error",
            "skipped": "skipped",
        }.items():
            group.set(name, str(len(group.findall(f".//{tag}"))))
        group.set("time", f"{sum(float(case.get('time', 0)) for case in group.iter('testcase')):.3f}")
    ElementTree.indent(root)
    text = _FORBIDDEN.sub(lambda found: f"\\u{ord(found[0]):04x}", ElementTree.tostring(root, "unicode"))
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{text}\n'


def _suite(test: SceneSummary) -> Element:
    suite = Element("testsuite", name=test.name)
    suite.extend(_case(test, trial) for trial in test.trials)
    if test.missing or not test.trials:
        case = SubElement(suite, "testcase", classname=test.name, name="not run")
        _explain(case, "error", "not_run", ["The run ended before this test had all its trials."])
    for check in test.checks:
        if check.skipped:
            case = SubElement(suite, "testcase", classname=test.name, name=f"check {check.name}")
            SubElement(case, "skipped", message="Judged checks were skipped on purpose.")
    SubElement(suite, "system-out").text = scene_text(test)
    return suite


def _case(test: SceneSummary, trial: TrialSummary) -> Element:
    number = trial.trial
    case = Element(
        "testcase", classname=test.name, name=f"trial {number}", time=f"{trial.duration_ms / 1000:.3f}"
    )
    faults = [why for why in test.faults if number in why.trials]
    if trial.status == "invalid":
        _explain(case, "error", faults[0].code if faults else "invalid", map(wording.cause, faults))
    elif trial.status == "no_verdict":
        reasons = [
            f"{check.name}: {why.text}"
            for check in test.checks
            for why in check.not_graded
            if number in why.trials
        ]
        cut_short = [why.text for why in test.cut_short if number in why.trials]
        _explain(case, "error", "no_verdict", cut_short + reasons or ["The test has no check to grade."])
    elif trial.status != "passed":
        failures = [
            f"{check.name}: {seen.text}"
            for check in test.checks
            for seen in check.failures
            if number in seen.trials
        ]
        crashes = [why for why in test.crashes if number in why.trials]
        reasons = [*map(wording.cause, crashes), *failures, *map(wording.cause, faults)]
        _explain(case, "failure", crashes[0].code if crashes else "check_failed", reasons)
    return case


def _explain(case: Element, tag: str, code: str, reasons: Iterable[str]) -> None:
    text = "\n".join(reasons)
    SubElement(case, tag, type=code, message=text.partition("\n")[0]).text = text
