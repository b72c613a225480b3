"""Each rule twice: as a Replayproof evaluator, and as the query and function that a Phoenix user writes."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

# A span, under the names of Phoenix's query language.
SpanRow = dict[str, Any]


@dataclass(frozen=True)
class Rule:
    kind: str
    config: dict[str, Any]
    # The fewest spans and columns that decide the rule. `holds` gets a run's rows, its root among them.
    condition: str
    columns: tuple[str, ...]
    holds: Callable[[list[SpanRow]], bool]


def _no_errors(spans: list[SpanRow]) -> bool:
    return all(span["status_code"] != "ERROR" for span in spans)


def _looked_up_first_and_never_repeated(spans: list[SpanRow]) -> bool:
    tools = sorted((span for span in spans if span["parent_id"]), key=lambda span: span["start_time"])
    calls = [(span["name"], span["input.value"]) for span in tools]
    first = next((name for name, _ in calls if name in ("lookup_user", "create_ticket")), None)
    return first != "create_ticket" and len(set(calls)) == len(calls)


NO_ERRORS = Rule(
    kind="EVALUATOR_KIND_DETERMINISTIC",
    config={
        "assertions": [
            {"field": "run.status", "op": "equals", "value": "AGENT_RUN_STATUS_COMPLETED"},
            {"field": "run.error_steps", "op": "lte", "number": 0},
        ]
    },
    condition="parent_id is None or status_code == 'ERROR'",
    columns=("status_code",),
    holds=_no_errors,
)
TOOL_ORDER = Rule(
    kind="EVALUATOR_KIND_TRAJECTORY",
    config={
        "require_before": [{"first": {"tool": "lookup_user"}, "then": {"tool": "create_ticket"}}],
        "max_repeats": 1,
    },
    condition="parent_id is None or span_kind == 'TOOL'",
    columns=("name", "start_time", "input.value"),
    holds=_looked_up_first_and_never_repeated,
)
