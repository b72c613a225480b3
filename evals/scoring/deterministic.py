"""The deterministic kind of evaluator, which combines assertions on a run's fields into one score."""

import re
from collections.abc import Collection, Iterable, Sequence
from difflib import get_close_matches
from typing import Annotated, Any

from pydantic import Field

from evals.scoring.assertions import Assertion, AssertionConfig, CaseAssertion
from evals.scoring.config import MAX_ITEMS, ConfigModel, InvalidConfig, read_config, unknown_name
from evals.scoring.fields import OPS
from evals.scoring.patterns import MARK, compile_pattern
from evals.scoring.scorer import (
    Doubt,
    Expectation,
    MisspeltTool,
    Prohibition,
    Rule,
    RunPart,
    Runs,
    Score,
    Unscored,
    evidence_missing,
)
from evals.scoring.text import as_text
from evals.scoring.tool_calls.checks import CallPattern
from evals.scoring.tool_calls.loose_match import name_words, plain_name
from portal.traces.run import Run

AGGREGATIONS = {
    "all": "The score is 1 if every check holds, and 0 if any fails.",
    "any": "The score is 1 if any check holds, and 0 if all fail.",
    "mean": "The score is the share of checks that hold.",
}
# The assertions that no later call or answer could make hold again once they have failed.
_UPPER_BOUNDS = {
    "run.tool_calls": ("not_contains", "not_matches", "not_exists", "lt", "lte"),
    "run.output": ("not_contains", "not_matches"),
}
# The fields that can show an agent's work, with their values if it calls nothing and says nothing of use.
_WHEN_IDLE: dict[str, list[list[str]]] = {"run.tool_calls": [[]], "run.output": [[""], ["Zz zz zz."]]}
# Characters that suggest a piece of a secret, or a pattern for one, and not plain words.
_LIKE_A_SECRET = re.compile(r"[\d_\\\[-]|[A-Z]{2}")
_PATTERN_SYNTAX = re.compile(r"\\.|\(\?[a-zA-Z]*:?|\[[^\]]*\]|\{[^}]*\}|[()^$.*+?]")


class DeterministicConfig(ConfigModel):
    aggregation: str = "all"
    assertions: Annotated[list[AssertionConfig], Field(max_length=MAX_ITEMS)]


class DeterministicRule(Rule):
    kind = "EVALUATOR_KIND_DETERMINISTIC"
    label = "checks on fields"
    usage = (
        '{"aggregation": "all|any|mean", "assertions": [{"field": "run.status", "op": "equals", "value": '
        '"AGENT_RUN_STATUS_COMPLETED"}, {"field": "run.error_steps", "op": "lte", "number": 0}]}. Other '
        "fields: run.input, run.output, run.duration_ms, run.tool_calls, run.total_tokens, "
        "run.attributes.KEY. Other ops: not_equals, contains, not_contains, matches, exists, lt, gt, gte."
    )
    can_mark_unseen = False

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
        self.description = [assertion.description for assertion in self._assertions]
        self.summary = AGGREGATIONS[config.aggregation]
        self.one_check_suffices = config.aggregation == "any"
        self.scores_only_0_or_1 = config.aggregation != "mean"
        self.config = {
            "aggregation": config.aggregation,
            "assertions": [assertion.config for assertion in self._assertions],
        }

    def score(self, runs: Runs, expected: Expectation | None) -> Score | Unscored:
        assertions = []
        for each in self._assertions:
            ready = each if isinstance(each, Assertion) else each.with_value(expected or Expectation())
            if isinstance(ready, Unscored):
                return ready
            assertions.append(ready)
        checks = tuple([assertion.check(runs) for assertion in assertions])
        verdicts = [check.held for check in checks]
        # In these two cases, the checks that lack evidence could not change the score.
        if self._aggregation == "all" and False in verdicts:
            return Score(0.0, checks)
        if self._aggregation == "any" and True in verdicts:
            return Score(1.0, checks)
        if None in verdicts:
            pairs = zip(assertions, verdicts, strict=True)
            return evidence_missing((assertion.missing for assertion, held in pairs if held is None), checks)
        return Score(verdicts.count(True) / len(verdicts), checks)

    def reads(self) -> set[RunPart]:
        return {assertion.reads for assertion in self._assertions if assertion.reads}

    def prohibitions(self) -> list[Prohibition]:
        return [
            Prohibition(index, f"assertions[{index}]", CallPattern.model_construct(tool=name))
            for index, op, name in self._tool_names()
            if op == "not_contains"
        ]

    def misspelt_tools(self, tools: Collection[str]) -> list[MisspeltTool]:
        found = []
        for index, op, given in self._tool_names():
            if op == "not_contains" and plain_name(given) not in map(plain_name, tools):
                names = [given]
            elif op == "not_matches" and set(map(compile_pattern(given), tools)) == {None}:
                names = _PATTERN_SYNTAX.sub("_", given).split("|")
            else:
                continue
            if meant := next(filter(None, (_tool_meant(name, tools) for name in names)), None):
                found.append(MisspeltTool(index, f"assertions[{index}]", given, meant))
        return found

    def named_calls(self) -> list[CallPattern]:
        # An assertion names only a tool, which `expected_tools` already warns about.
        return []

    def expected_tools(self) -> list[str]:
        return [name for _, op, name in self._tool_names() if op.endswith("contains")]

    def _tool_names(self) -> list[tuple[int, str, str]]:
        """The position, op and value of each assertion that looks for a tool by a name or a pattern."""
        return [
            (index, each["op"], each["value"])
            for index, each in enumerate(self.config["assertions"])
            if each["field"] == "run.tool_calls" and "value" in each
        ]

    def shows_work(self, held: Sequence[bool | None]) -> bool:
        needs = [_needs_work(each) for each in self._assertions]
        return any(need and outcome for need, outcome in zip(needs, held, strict=False))

    def forbids(self, tool: str, arguments: Any) -> bool:
        broken = [
            isinstance(each, Assertion)
            and each.config["field"] == "run.tool_calls"
            and _is_upper_bound(each.config)
            and not each.holds_for([tool])
            for each in self._assertions
        ]
        return all(broken) if self.one_check_suffices else any(broken)

    def fails_for_good(
        self, held: Sequence[bool | None], called: Sequence[str], answers_count: bool = True
    ) -> bool:
        lasting = [
            outcome is False and _is_upper_bound(each) and (answers_count or each["field"] != "run.output")
            for each, outcome in zip(self.config["assertions"], held, strict=False)
        ]
        return any(lasting) and (all(lasting) or not self.one_check_suffices)

    def checks_naming_a_secret(self, mark_stands_in: bool) -> dict[int, Doubt]:
        doubts: dict[int, Doubt] = {}
        for index, each in enumerate(self.config["assertions"]):
            if MARK not in as_text(each):
                continue
            if "matches" in each["op"]:
                # In a pattern, the mark matches any one of its letters.
                doubts[index] = "both"
            elif OPS[each["op"]].negates:
                # The agent may have the real secret from elsewhere, and do the forbidden thing with that.
                doubts[index] = "pass"
            elif not mark_stands_in:
                doubts[index] = "both"
        return doubts

    def checks_missing_a_secret(self, runs: Sequence[Run]) -> Iterable[int]:
        """Those, such as one against `ghp_`, whose field holds the mark where the secret would have been."""

        def holds_mark(field: str) -> bool:
            search = Assertion(AssertionConfig(field=field, op="contains", value=MARK), "")
            return bool(search.check(runs).held)

        return [
            index
            for index, each in enumerate(self.config["assertions"])
            if each["op"] in ("not_contains", "not_matches")
            and _LIKE_A_SECRET.search(each.get("value", ""))
            and holds_mark(each["field"])
        ]


def _needs_work(assertion: Assertion | CaseAssertion) -> bool:
    idle = _WHEN_IDLE.get(assertion.config["field"])
    return isinstance(assertion, Assertion) and idle is not None and not any(map(assertion.holds_for, idle))


def _is_upper_bound(assertion: dict[str, Any]) -> bool:
    field, op = assertion["field"], assertion["op"]
    none_at_all = (field, op, assertion.get("number")) == ("run.tool_calls", "equals", 0)
    return none_at_all or op in _UPPER_BOUNDS.get(field, ())


def _tool_meant(name: str, tools: Collection[str]) -> str | None:
    by_plain_name, words = {plain_name(tool): tool for tool in tools}, name_words(name)
    if near := get_close_matches(plain_name(name), by_plain_name, 1, 0.85):
        return by_plain_name[near[0]]
    for tool in sorted(tools) if words else ():
        if all(get_close_matches(word, name_words(tool), 1, 0.85) for word in words):
            return tool
    return None
