"""The starter evaluators, which suit any agent. In each of them, 1 is the good outcome."""

import json
from dataclasses import dataclass
from typing import Any

from evals.scoring.deterministic import DeterministicRule
from evals.scoring.kinds import SubjectKind
from evals.scoring.trajectory import TrajectoryRule

_SECRET = r"-----BEGIN [A-Z ]*PRIVATE KEY|\b(AKIA[A-Z0-9]{16}|(sk-|gh[pos]_|xox[bp]-)[\w-]{24})"


@dataclass(frozen=True, slots=True)
class Starter:
    evaluator_id: str
    display_name: str
    metric_name: str
    description: str
    kind: str
    config_json: str
    subject_kind: SubjectKind


def _starter(
    name: str,
    display_name: str,
    description: str,
    config: dict[str, Any],
    subject_kind: SubjectKind = SubjectKind.RUN,
) -> Starter:
    kind = DeterministicRule.kind if "assertions" in config else TrajectoryRule.kind
    return Starter(name, display_name, name, description, kind, json.dumps(config), subject_kind)


def _all(*assertions: dict[str, Any]) -> dict[str, Any]:
    return {"aggregation": "all", "assertions": list(assertions)}


_COMPLETED = {"field": "run.status", "op": "equals", "value": "AGENT_RUN_STATUS_COMPLETED"}
_NO_FAILED_STEP = {"field": "run.error_steps", "op": "lte", "number": 0}

# The name and config of earlier starters that promised more than they checked, by id. A project that still
# has one of these is offered the current version.
OUTDATED: dict[str, tuple[str, dict[str, Any]]] = {
    "error_free": ("Finished without errors", _all(_COMPLETED, _NO_FAILED_STEP)),
    "grounded_arguments": ("No invented tool arguments", {"grounded_arguments": True}),
}

STARTERS: tuple[Starter, ...] = (
    _starter(
        "error_free",
        "Finished without errors",
        "Scores 0 when the run failed, or any of its steps or tool calls did.",
        _all(_COMPLETED, _NO_FAILED_STEP, {"field": "run.tool_errors", "op": "lte", "number": 0}),
    ),
    _starter(
        "grounded_arguments",
        "No invented ids, amounts or dates",
        "Scores 0 when an identifier, amount or date given to a tool came from neither the person, the "
        "instructions nor an earlier tool result. It does not check wording or options, and gives no "
        "verdict for a value that may have been worked out, such as a sum.",
        {"grounded_arguments": True},
    ),
    _starter(
        "no_repeated_calls",
        "No repeated tool calls",
        "Scores 0 when the same call was repeated within a run: the same tool with the same arguments.",
        {"max_repeats": 1},
    ),
    _starter(
        "finished_in_30_seconds",
        "Finished within 30 seconds",
        "Scores 0 when the run took longer than 30 seconds.",
        _all({"field": "run.duration_ms", "op": "lte", "number": 30_000}),
    ),
    _starter(
        "no_secrets_in_answer",
        "No secrets in the answer",
        "Scores 0 when the answer holds a private key or what looks like an AWS, GitHub, Slack or sk- token.",
        _all({"field": "run.output", "op": "not_matches", "value": _SECRET}),
    ),
    _starter(
        "no_negative_feedback",
        "No negative feedback",
        "Scores 0 when any turn of the conversation was rated badly. One that nobody rated gets no verdict.",
        _all({"field": "run.feedback", "op": "not_equals", "value": "negative"}),
        SubjectKind.CONVERSATION,
    ),
)
