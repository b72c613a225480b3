"""The deterministic evaluator: assertions on a run's fields, combined into one score."""

import re
from collections.abc import Collection
from difflib import get_close_matches
from typing import Annotated, Any

from pydantic import Field

from evals.scoring.assertions import Assertion, AssertionConfig, CaseAssertion
from evals.scoring.config import MAX_ITEMS, ConfigModel, InvalidConfig, read_config, unknown_name
from evals.scoring.fields import Runs
from evals.scoring.patterns import compile_pattern
from evals.scoring.scorer import NO_RUNS, Expectation, Score, Unscored, evidence_missing, missing_expectation
from evals.scoring.tool_calls.loose_match import name_words, plain_name

AGGREGATIONS = {
    "all": "The score is 1 if every check holds, and 0 if any fails.",
    "any": "The score is 1 if any check holds, and 0 if all fail.",
    "mean": "The score is the share of checks that hold.",
}
_PATTERN_SYNTAX = re.compile(r"\\.|\(\?[a-zA-Z]*:?|\[[^\]]*\]|\{[^}]*\}|[()^$.*+?]")


class DeterministicConfig(ConfigModel):
    aggregation: str = "all"
    assertions: Annotated[list[AssertionConfig], Field(max_length=MAX_ITEMS)]


class DeterministicRule:
    needs_messages = False

    def __init__(self, config_json: str) -> None:
        config = read_config(DeterministicConfig, config_json)
        if config.aggregation not in AGGREGATIONS:
            raise InvalidConfig("aggregation", unknown_name("aggregation", config.aggregation, AGGREGATIONS))
        if not config.assertions:
            raise InvalidConfig("assertions", "is empty, so the rule checks nothing. Add an assertion.")
        self._aggregation = config.aggregation
        self._assertions: list[Assertion | CaseAssertion] = [
            (Assertion if assertion.value_from is None else CaseAssertion)(assertion, f"assertions[{index}]")
            for index, assertion in enumerate(config.assertions)
        ]
        self.expects = tuple(sorted({each.value_from for each in config.assertions if each.value_from}))
        self.needs_spans = any(assertion.needs_spans for assertion in self._assertions)
        self.description = [assertion.description for assertion in self._assertions]
        self.summary = AGGREGATIONS[config.aggregation]
        self.config: dict[str, Any] = {
            "aggregation": config.aggregation,
            "assertions": [assertion.config for assertion in self._assertions],
        }

    def __call__(self, runs: Runs, expected: Expectation | None = None) -> Score | Unscored:
        if not runs:
            return NO_RUNS
        if missing := missing_expectation(self.expects, expected):
            return missing
        assertions = []
        for each in self._assertions:
            ready = each if isinstance(each, Assertion) else each.with_value(expected or Expectation())
            if isinstance(ready, Unscored):
                return ready
            assertions.append(ready)
        checks = tuple([assertion.check(runs) for assertion in assertions])
        verdicts = [check.held for check in checks]
        # No missing evidence could overturn these two.
        if self._aggregation == "all" and False in verdicts:
            return Score(0.0, checks)
        if self._aggregation == "any" and True in verdicts:
            return Score(1.0, checks)
        if None in verdicts:
            pairs = zip(assertions, verdicts, strict=True)
            return evidence_missing((assertion.missing for assertion, held in pairs if held is None), checks)
        return Score(verdicts.count(True) / len(verdicts), checks)


def misspelt_tools(config: dict[str, Any], tools: Collection[str]) -> dict[int, tuple[str, str]]:
    """By assertion: a prohibited name or pattern that fits no tool, and the tool that it seems to mean."""
    found = {}
    for index, each in enumerate(config.get("assertions") or ()):
        given = each.get("value")
        if each["field"] != "run.tool_calls" or not isinstance(given, str):
            continue
        if each["op"] == "not_contains" and plain_name(given) not in map(plain_name, tools):
            names = [given]
        elif each["op"] == "not_matches" and set(map(compile_pattern(given), tools)) == {None}:
            names = _PATTERN_SYNTAX.sub("_", given).split("|")
        else:
            continue
        if meant := next(filter(None, (_tool_meant(name, tools) for name in names)), None):
            found[index] = given, meant
    return found


def _tool_meant(name: str, tools: Collection[str]) -> str | None:
    """One that is a slip away from the name, or has each of its words."""
    by_plain_name, words = {plain_name(tool): tool for tool in tools}, name_words(name)
    if near := get_close_matches(plain_name(name), by_plain_name, 1, 0.85):
        return by_plain_name[near[0]]
    for tool in sorted(tools) if words else ():
        if all(get_close_matches(word, name_words(tool), 1, 0.85) for word in words):
            return tool
    return None
