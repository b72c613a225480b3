"""A decision as text, JUnit and Markdown. Each takes it as the API gives it."""

import re
from collections.abc import Mapping
from string import punctuation
from typing import Any
from urllib.parse import quote
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

from evals.scoring.gates.records import OUTCOME_WORDS, UNDECIDED

DecisionJson = Mapping[str, Any]

# XML cannot hold some of these, and the rest break a line or turn its direction.
_CONTROLS = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")
_MARKDOWN = {ord(mark): f"\\{mark}" for mark in punctuation if mark not in ",%/'\";?"} | {
    # GitHub finds mentions and issue numbers after it has removed backslashes.
    ord("@"): "@&#8203;",
    ord("#"): "\\#&#8203;",
}


def _line(text: str) -> str:
    return _CONTROLS.sub(" ", text)


def _escaped(text: str) -> str:
    return _line(text).translate(_MARKDOWN)


def _link(text: str, url: str) -> str:
    return f"[{_escaped(text)}]({quote(url, safe=':/?&=%[]')})"


def _explanation(finding: DecisionJson) -> str:
    nearest = finding.get("nearest")
    return str(finding["explanation"]) + f" The nearest real value is “{nearest}”." * bool(nearest)


def _facts(decision: DecisionJson) -> dict[str, str]:
    facts = {
        "Gate": f"{decision['gate_id']} version {decision['version']}",
        "Release": decision["release"],
        "Candidate": decision["candidate_title"],
        "Baseline": decision["baseline_title"],
        "Digest": decision["digest"],
    }
    return {name: _line(text) for name, text in facts.items() if text}


def as_text(decision: DecisionJson) -> str:
    lines = [f"{OUTCOME_WORDS[decision['outcome']].upper()}: {_line(decision['gate_name'])}", ""]
    for finding in decision["findings"]:
        lines.append(f"  {OUTCOME_WORDS[finding['outcome']]}: {_line(finding['condition'])}")
        lines.append(f"      {_line(_explanation(finding))}")
    lines += ["", *(f"Note: {_line(caution)}" for caution in decision["cautions"])]
    lines += [f"{name}: {text}" for name, text in _facts(decision).items()]
    if proof := decision.get("proof_url"):
        lines.append(f"Proof: {proof}")
    return "\n".join(lines)


def as_markdown(decision: DecisionJson) -> str:
    lines = [f"### {OUTCOME_WORDS[decision['outcome']]}: {_escaped(decision['gate_name'])}", ""]
    lines += ["| Outcome | Condition | Finding | Runs |", "|---|---|---|---|"]
    for finding in decision["findings"]:
        links = (_link(f"{each['label']}: {each['text']}", each["proof_url"]) for each in finding["figures"])
        cells = [_escaped(finding["condition"]), _escaped(_explanation(finding)), ", ".join(links)]
        lines.append(f"| **{OUTCOME_WORDS[finding['outcome']]}** | {' | '.join(cells)} |")
    lines += ["", *(f"- **Note:** {_escaped(caution)}" for caution in decision["cautions"])]
    lines += [f"- {name}: {_escaped(text)}" for name, text in _facts(decision).items()]
    return "\n".join([*lines, "", _link("Open the proof", decision["proof_url"]), ""])


def as_junit(decision: DecisionJson) -> str:
    """Not enough evidence is an error, since CI shows a skipped test as green."""
    outcomes, gate = [finding["outcome"] for finding in decision["findings"]], decision["gate_id"]
    counts = {"tests": len(outcomes), "failures": outcomes.count("fail"), "errors": outcomes.count(UNDECIDED)}
    totals = {name: str(count) for name, count in counts.items()}
    root = Element("testsuites", totals, name="replayproof")
    suite = SubElement(root, "testsuite", totals, name=_line(decision["gate_name"]))
    for number, finding in enumerate(decision["findings"], 1):
        case = SubElement(suite, "testcase", classname=gate, name=f"{number}. {_line(finding['condition'])}")
        if finding["outcome"] != "pass":
            tag, message = (
                "failure" if finding["outcome"] == "fail" else "error",
                _line(_explanation(finding)),
            )
            SubElement(case, tag, type=finding["outcome"], message=message).text = decision["proof_url"]
    SubElement(suite, "system-out").text = as_text(decision)
    ElementTree.indent(root)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{ElementTree.tostring(root, "unicode")}\n'
