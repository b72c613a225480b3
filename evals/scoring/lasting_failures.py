"""Tells a failure for something that the agent did from one for something that it had yet to do."""

from collections.abc import Mapping, Sequence
from typing import Any

# Assertions that no later call or answer could make hold again.
_UPPER_BOUNDS = {
    "run.tool_calls": ("not_contains", "not_matches", "not_exists", "lt", "lte"),
    "run.output": ("not_contains", "not_matches"),
}


def fails_for_good(
    config: Mapping[str, Any], held: Sequence[bool | None], called: Sequence[str], answers_count: bool = True
) -> bool:
    """`held` is by the rule's checks. Without `answers_count`, only calls do: an answer may be an apology."""
    failed = [each is False for each in held]
    if "levels" in config:
        return False
    if "assertions" in config:
        lasting = [
            fails and _is_upper_bound(each) and (answers_count or each["field"] != "run.output")
            for each, fails in zip(config["assertions"], failed, strict=False)
        ]
        return any(lasting) and (all(lasting) or config.get("aggregation") != "any")
    exact = config.get("match") == "exact" and "steps" in config
    allowed = {step["tool"] for step in config.get("steps") or ()}
    if exact and not allowed.issuperset(called):
        return True
    # The steps come first, and every other part of a trajectory forbids something.
    return any(failed[bool(allowed or exact or config.get("steps_from")) :])


def _is_upper_bound(assertion: Mapping[str, Any]) -> bool:
    field, op = assertion["field"], assertion["op"]
    none_at_all = (field, op, assertion.get("number")) == ("run.tool_calls", "equals", 0)
    return none_at_all or op in _UPPER_BOUNDS.get(field, ())
