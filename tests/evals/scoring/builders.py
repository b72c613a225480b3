"""Runs and scorers with just what a test cares about."""

import json

from evals.scoring.kinds import build_scorer
from portal.traces.run import Message, Run, RunStatus, RunSummary, Step, ToolCall

SUMMARY = {
    "run_id": "a" * 32,
    "name": "turn",
    "session_id": None,
    "user_id": None,
    "status": RunStatus.COMPLETED,
    "occurred_at": None,
    "duration_ms": 1500.0,
    "input": "Is the VPN down?",
    "output": "The VPN is healthy.",
    "has_root": True,
    "span_count": 4,
    "model_calls": 2,
    "error_steps": 0,
    "input_tokens": 100,
    "output_tokens": 20,
    "tool_names": [],
    "sentiment": None,
    "attributes": {},
    "thread": None,
}


def summary(**fields):
    return RunSummary(**SUMMARY | fields)


def run(*calls, **fields):
    empty = {"messages": [], "steps": [], "feedback": [], "orphan_spans": 0, "missing": []}
    return Run(
        **SUMMARY | empty | {"tool_calls": list(calls), "tool_names": [c.name for c in calls]} | fields
    )


def call(name, arguments=None, **fields):
    defaults = {"result": "ok", "error": None, "call_id": None, "span_id": None, "duration_ms": None}
    return ToolCall(name=name, arguments=arguments, **defaults | fields)


def message(role, content, *, earlier=False, images=()):
    return Message(role=role, content=content, images=list(images), earlier=earlier)


def step(span_id, start, documents=()):
    unknown = ["parent_span_id", "duration_ms", "error", "model", "input_tokens", "output_tokens"]
    return Step(
        span_id=span_id,
        depth=0,
        kind="retrieval" if documents else "tool",
        name=span_id,
        start_time_unix_nano=start,
        context=[],
        documents=list(documents),
        attributes={},
        **dict.fromkeys(unknown),
    )


def assertion(field, op, value=None):
    return {"field": f"run.{field}", "op": op, "value": value}


def deterministic(*assertions, **config):
    return build_scorer("EVALUATOR_KIND_DETERMINISTIC", json.dumps({"assertions": assertions, **config}))


def trajectory(**config):
    return build_scorer("EVALUATOR_KIND_TRAJECTORY", json.dumps(config))


def held(scorer, *runs):
    [check] = scorer(runs).checks
    return check.held
