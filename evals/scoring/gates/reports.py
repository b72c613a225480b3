"""Format a decision, as the API returns it, as text, Markdown or JUnit XML."""

from collections.abc import Mapping
from string import punctuation
from typing import Any
from urllib.parse import quote

from evals.scoring.gates.records import OUTCOME_WORDS
from replayproof.common.junit import JunitCase, JunitProblem, JunitSuite, junit_document
from replayproof.common.text import blank_controls

DecisionJson = Mapping[str, Any]


_MARKDOWN = {ord(mark): f"\\{mark}" for mark in punctuation if mark not in ",%/'\";?"} | {
    # GitHub looks for mentions and issue numbers after removing backslashes, so a zero-width space breaks
    # them.
    ord("@"): "@&#8203;",
    ord("#"): "\\#&#8203;",
}


def _escaped(text: str) -> str:
    return blank_controls(text).translate(_MARKDOWN)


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
    return {name: blank_controls(text) for name, text in facts.items() if text}


def as_text(decision: DecisionJson) -> str:
    lines = [f"{OUTCOME_WORDS[decision['outcome']].upper()}: {blank_controls(decision['gate_name'])}", ""]
    for finding in decision["findings"]:
        lines.append(f"  {OUTCOME_WORDS[finding['outcome']]}: {blank_controls(finding['condition'])}")
        lines.append(f"      {blank_controls(_explanation(finding))}")
    lines += ["", *(f"Note: {blank_controls(caution)}" for caution in decision["cautions"])]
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
    """One test case for each finding. Not enough evidence is an error, since CI shows a skip as green."""
    cases = []
    for number, finding in enumerate(decision["findings"], 1):
        outcome, problem = finding["outcome"], None
        if outcome != "pass":
            message, proof = blank_controls(_explanation(finding)), decision["proof_url"]
            problem = JunitProblem("failure" if outcome == "fail" else "error", message, outcome, proof)
        name = f"{number}. {blank_controls(finding['condition'])}"
        cases.append(JunitCase(decision["gate_id"], name, problem))
    return junit_document([JunitSuite(blank_controls(decision["gate_name"]), cases, as_text(decision))])
