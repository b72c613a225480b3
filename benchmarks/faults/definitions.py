"""The bodies of the requests that set a project up."""

import json
from typing import Any
from uuid import uuid4

MODEL = "scripted-judge"
PRICE = {
    "model": MODEL,
    "input_usd_per_million": "1",
    "output_usd_per_million": "10",
    "max_input_tokens": 20_000,
    "max_output_tokens": 1000,
}


def free_evaluator(name: str) -> dict[str, Any]:
    config = {"aggregation": "all", "assertions": [{"field": "run.output", "op": "contains", "value": "Yes"}]}
    return {"evaluator_id": name, "kind": "EVALUATOR_KIND_DETERMINISTIC", "config_json": json.dumps(config)}


def paid_evaluator(name: str) -> dict[str, Any]:
    """Its question tells the scripted judge its name."""
    levels = [{"name": "yes", "score": 1}, {"name": "no", "score": 0}]
    config = {
        "question": f"Did the agent help, asks judge-{name}?",
        "levels": levels,
        "evidence": ["messages"],
    }
    return {"evaluator_id": name, "kind": "EVALUATOR_KIND_DECISION_SCORE", "config_json": json.dumps(config)}


def exact(name: str) -> dict[str, Any]:
    return {"evaluator_id": name, "version": 1}


def sampling_rule(name: str, **which: str) -> dict[str, Any]:
    everything = {"sampling_rate": 1, "per_tick_limit": 500, "filter": which}
    return {"rule_id": str(uuid4()), "evaluator": exact(name), **everything}
