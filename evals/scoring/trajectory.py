"""The trajectory kind of evaluator, which checks which tools were called, with what and in which order."""

from collections.abc import Iterable, Sequence
from typing import Annotated, Any

from pydantic import Field, ValidationError, field_validator

from evals.scoring.config import MAX_ITEMS, ConfigModel, InvalidConfig, read_config, unknown_name
from evals.scoring.patterns import MARK
from evals.scoring.scorer import (
    CALLS,
    CheckOutcome,
    Doubt,
    Expectation,
    Prohibition,
    Rule,
    RunPart,
    Runs,
    Score,
    Unscored,
    score_all,
    unusable_expectation,
)
from evals.scoring.text import as_text, clip
from evals.scoring.tool_calls.checks import (
    MATCHERS,
    CallPattern,
    Forbid,
    MaxRepeats,
    ObservedCall,
    RequireBefore,
    RequiredCalls,
    Trajectory,
    TrajectoryCheck,
)
from evals.scoring.tool_calls.grounding import GroundedArguments
from evals.scoring.tool_calls.limits import CallLimit, Limit
from portal.traces.run import Run

Limited = Field(max_length=MAX_ITEMS)


class Ordering(ConfigModel):
    first: CallPattern
    then: CallPattern


class GroundingConfig(ConfigModel):
    ignore: Annotated[list[Annotated[str, Field(min_length=1, max_length=200)]], Limited] = []


class TrajectoryConfig(ConfigModel):
    match: str = "in_order"
    steps: Annotated[list[CallPattern], Limited] = []
    steps_from: str | None = None
    forbid: Annotated[list[CallPattern], Limited] = []
    require_before: Annotated[list[Ordering], Limited] = []
    limit: Annotated[list[CallLimit], Limited] = []
    max_repeats: Annotated[int, Field(ge=1)] | None = None
    grounded_arguments: GroundingConfig | None = None

    @field_validator("grounded_arguments", mode="before")
    @classmethod
    def _read_switch(cls, given: Any) -> Any:
        if isinstance(given, bool):
            return {} if given else None
        if not isinstance(given, dict):
            raise ValueError('must be true, false or {"ignore": [...]}.')
        return given

    @property
    def has_steps(self) -> bool:
        if self.steps_from:
            return False
        # An empty list that must match exactly says that no tool may be called.
        return bool(self.steps) or (self.match == "exact" and "steps" in self.model_fields_set)

    @property
    def calls(self) -> list[CallPattern]:
        ordered = [call for pair in self.require_before for call in (pair.first, pair.then)]
        return self.steps + self.forbid + ordered + [each.named for each in self.limit]

    @property
    def needs_arguments(self) -> bool:
        in_patterns = self.steps_from is not None or any(call.arguments for call in self.calls)
        return in_patterns or self.max_repeats is not None or self.grounded_arguments is not None

    def canonical(self) -> dict[str, Any]:
        config = self.model_dump(exclude_defaults=True, exclude={"match"})
        if config.get("grounded_arguments") == {}:
            config["grounded_arguments"] = True
        if self.steps_from:
            return {"match": self.match, **config}
        return {"match": self.match, "steps": [], **config} if self.has_steps else config


def _read_trajectory_config(config_json: str) -> TrajectoryConfig:
    config = read_config(TrajectoryConfig, config_json)
    if config.match not in MATCHERS:
        raise InvalidConfig("match", unknown_name("match", config.match, MATCHERS))
    if config.steps_from not in (None, CALLS):
        raise InvalidConfig("steps_from", unknown_name("source", config.steps_from or "", [CALLS]))
    if config.steps_from and config.steps:
        raise InvalidConfig("", "has both steps and steps_from. Give one.")
    if not config.canonical():
        keys = "steps, forbid, require_before, limit, max_repeats or grounded_arguments"
        raise InvalidConfig("", f"the rule checks nothing. Give {keys}.")
    _refuse_contradictions(config)
    return config


def _refuse_contradictions(config: TrajectoryConfig) -> None:
    for index, step in enumerate(config.steps):
        for other, forbidden in enumerate(config.forbid):
            if forbidden.covers(step):
                cause = f"is forbidden by forbid[{other}], so the rule could never hold."
                raise InvalidConfig(f"steps[{index}]", cause)
    for index, limit in enumerate(config.limit):
        if not limit.per and sum(map(limit.covers, config.steps)) > limit.at_most:
            cause = "allows fewer calls than the steps require, so the rule could never hold."
            raise InvalidConfig(f"limit[{index}]", cause)
    for index, pair in enumerate(config.require_before):
        if pair.then.covers(pair.first):
            cause = "every call that fits first also fits then, so none could come first. Use forbid."
            raise InvalidConfig(f"require_before[{index}]", cause)
    for index, name in enumerate(config.grounded_arguments.ignore if config.grounded_arguments else []):
        if "*" in name.removesuffix(".*") or name == ".*":
            cause = "must be argument, tool.argument or tool.*; there is no other wildcard."
            raise InvalidConfig(f"grounded_arguments.ignore[{index}]", cause)


_CASE_STEPS = {
    "in_order": "The agent makes the case's expected calls, in order",
    "any_order": "The agent makes the case's expected calls, in any order",
    "exact": "The agent makes the case's expected calls, in order, and no other",
}


class TrajectoryRule(Rule):
    kind = "EVALUATOR_KIND_TRAJECTORY"
    label = "checks on tool calls"
    usage = (
        '{"match": "exact|in_order|any_order", "steps": [CALL], "forbid": [CALL], "require_before": '
        '[{"first": CALL, "then": CALL}], "limit": [{"tool", "at_most", optional "arguments", optional '
        '"per": [argument names]}], "max_repeats": N}, each key optional. CALL is {"tool", optional '
        '"arguments"}. A forbid, then or limit that names something in no run needs "unseen": true.'
    )
    scores_only_0_or_1 = True

    def __init__(self, config_json: str) -> None:
        self._config = config = _read_trajectory_config(config_json)
        self._checks = _checks(config)
        self._needs_arguments = config.needs_arguments
        # The required calls, if there are any, are the first check. All later checks forbid something.
        self._first_prohibition = int(config.has_steps or config.steps_from is not None)
        self.config = config.canonical()
        self.expects = (CALLS,) if config.steps_from else ()
        self.description = [_CASE_STEPS[config.match]] if self.expects else []
        self.description += [check.description for check in self._checks]

    def score(self, runs: Runs, expected: Expectation | None) -> Score | Unscored:
        checks = self._checks
        if self.expects and expected:
            try:
                steps = [CallPattern.model_validate(call) for call in expected.part(CALLS)]
            except ValidationError:
                cause = "each call needs a tool, and may have arguments and by_turn."
                return unusable_expectation(CALLS, cause)
            # Every run contains an empty list of calls in order, so an empty list is matched exactly.
            checks = [RequiredCalls(steps, self._config.match if steps else "exact"), *checks]
        trajectory = Trajectory(runs, with_arguments=self._needs_arguments)
        findings = [check(trajectory) for check in checks]
        outcomes = (
            CheckOutcome(check.description, finding.held, finding.observed and clip(finding.observed))
            for check, finding in zip(checks, findings, strict=True)
        )
        return score_all(outcomes, (finding.missing for finding in findings if finding.held is None))

    def reads(self) -> set[RunPart]:
        if self._config.grounded_arguments is not None:
            return {RunPart.MESSAGES}
        return {RunPart.TOOL_CALLS} if self._needs_arguments else set()

    def prohibitions(self) -> list[Prohibition]:
        config = self._config
        calls = [(f"forbid[{index}]", call) for index, call in enumerate(config.forbid)]
        calls += [
            (f"require_before[{index}].then", pair.then) for index, pair in enumerate(config.require_before)
        ]
        calls += [(f"limit[{index}]", each.named) for index, each in enumerate(config.limit)]
        return [Prohibition(check, *each) for check, each in enumerate(calls, self._first_prohibition)]

    def named_calls(self) -> list[CallPattern]:
        return self._config.calls

    def expected_tools(self) -> list[str]:
        required = self._config.steps + [pair.first for pair in self._config.require_before]
        return [call.tool for call in required]

    def shows_work(self, held: Sequence[bool | None]) -> bool:
        return bool(self._config.steps)

    def forbids(self, tool: str, arguments: Any) -> bool:
        config, call = self._config, ObservedCall(tool, arguments, 1, False)
        if config.has_steps and config.match == "exact" and all(step.tool != tool for step in config.steps):
            return True
        never = [*config.forbid, *(each for each in config.limit if not each.at_most)]
        # With `by_turn` the call is only put off.
        return any(each.by_turn is None and each.catches(call) for each in never)

    def fails_for_good(
        self, held: Sequence[bool | None], called: Sequence[str], answers_count: bool = True
    ) -> bool:
        config = self._config
        allows_only_steps = config.has_steps and config.match == "exact"
        if allows_only_steps and not {step.tool for step in config.steps}.issuperset(called):
            return True
        return False in held[self._first_prohibition :]

    def checks_naming_a_secret(self, mark_stands_in: bool) -> dict[int, Doubt]:
        def is_marked(*calls: CallPattern) -> bool:
            return MARK in as_text([call.model_dump() for call in calls])

        # The agent may have the real secret from elsewhere, and make a forbidden call with that.
        doubts: dict[int, Doubt] = {
            each.check: "pass" for each in self.prohibitions() if is_marked(each.call)
        }
        if not mark_stands_in:
            # A required call cannot be matched either way.
            first_pair = self._first_prohibition + len(self._config.forbid)
            for index, pair in enumerate(self._config.require_before, first_pair):
                if is_marked(pair.first, pair.then):
                    doubts[index] = "both"
            if is_marked(*self._config.steps):
                doubts[0] = "both"
        return doubts

    def checks_missing_a_secret(self, runs: Sequence[Run]) -> Iterable[int]:
        # A trajectory compares whole values, and has no patterns that a secret might have matched.
        return ()


def _checks(config: TrajectoryConfig) -> list[TrajectoryCheck]:
    checks: list[TrajectoryCheck] = [RequiredCalls(config.steps, config.match)] if config.has_steps else []
    checks += [Forbid(pattern) for pattern in config.forbid]
    checks += [RequireBefore(pair.first, pair.then) for pair in config.require_before]
    checks += [Limit(each) for each in config.limit]
    if config.max_repeats is not None:
        checks.append(MaxRepeats(config.max_repeats))
    if config.grounded_arguments is not None:
        checks.append(GroundedArguments(config.grounded_arguments.ignore))
    return checks
