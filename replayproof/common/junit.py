"""Write JUnit XML, for the reports of replays and of gate decisions."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

from replayproof.common.text import escape_controls

_TOTALS = {"tests": "testcase", "failures": "failure", "errors": "error", "skipped": "skipped"}


@dataclass(frozen=True)
class JunitProblem:
    """Why a test case did not pass. CI shows `skipped` as green, so a missing verdict must be an `error`."""

    tag: Literal["failure", "error", "skipped"]
    message: str
    code: str | None = None
    details: str | None = None


@dataclass(frozen=True)
class JunitCase:
    classname: str
    name: str
    problem: JunitProblem | None = None
    seconds: float | None = None


@dataclass(frozen=True)
class JunitSuite:
    name: str
    cases: Sequence[JunitCase]
    output: str | None = None


def junit_document(suites: Iterable[JunitSuite]) -> str:
    root = Element("testsuites", name="replayproof")
    for suite in suites:
        element = SubElement(root, "testsuite", name=suite.name)
        element.extend(map(_case_element, suite.cases))
        if suite.output is not None:
            SubElement(element, "system-out").text = suite.output
    for group in (root, *root):
        for name, tag in _TOTALS.items():
            group.set(name, str(len(group.findall(f".//{tag}"))))
        group.set("time", f"{sum(float(case.get('time', 0)) for case in group.iter('testcase')):.3f}")
    ElementTree.indent(root)
    # XML 1.0 cannot hold most control characters, not even as character references.
    text = escape_controls(ElementTree.tostring(root, "unicode"), keep="\t\n\r")
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{text}\n'


def _case_element(case: JunitCase) -> Element:
    element = Element("testcase", classname=case.classname, name=case.name)
    if case.seconds is not None:
        element.set("time", f"{case.seconds:.3f}")
    if problem := case.problem:
        code = {} if problem.code is None else {"type": problem.code}
        SubElement(element, problem.tag, code, message=problem.message).text = problem.details
    return element
