"""A trajectory evaluator's config, and the rules in it that contradict themselves."""

from typing import Annotated, Any

from pydantic import Field, ValidationError, field_validator

from evals.scoring.config import MAX_ITEMS, ConfigModel, InvalidConfig, read_config, unknown_name
from evals.scoring.fields import Runs
from evals.scoring.scorer import (
    CALLS,
    NO_RUNS,
    CheckOutcome,
    Expectation,
    Score,
    Unscored,
    evidence_missing,
    missing_expectation,
    unusable_expectation,
)
from evals.scoring.text import clip
from evals.scoring.tool_calls.checks import (
    MATCHERS,
    CallPattern,
    Forbid,
    MaxRepeats,
    RequireBefore,
    RequiredCalls,
    Trajectory,
    TrajectoryCheck,
)
from evals.scoring.tool_calls.grounding import GroundedArguments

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
    def prohibitions(self) -> dict[str, CallPattern]:
        """The patterns that would hold for ever if misspelt, by their place in the config."""
        return {f"forbid[{index}]": pattern for index, pattern in enumerate(self.forbid)} | {
            f"require_before[{index}].then": pair.then for index, pair in enumerate(self.require_before)
        }

    @property
    def needs_arguments(self) -> bool:
        ordered = [pattern for pair in self.require_before for pattern in (pair.first, pair.then)]
        in_patterns = any(pattern.arguments for pattern in self.steps + self.forbid + ordered)
        in_patterns |= self.steps_from is not None
        return in_patterns or self.max_repeats is not None or self.grounded_arguments is not None

    def canonical(self) -> dict[str, Any]:
        config = self.model_dump(exclude_defaults=True, exclude={"match"})
        if config.get("grounded_arguments") == {}:
            config["grounded_arguments"] = True
        if self.steps_from:
            return {"match": self.match, **config}
        return {"match": self.match, "steps": [], **config} if self.has_steps else config


def read_trajectory_config(config_json: str) -> TrajectoryConfig:
    config = read_config(TrajectoryConfig, config_json)
    if config.match not in MATCHERS:
        raise InvalidConfig("match", unknown_name("match", config.match, MATCHERS))
    if config.steps_from not in (None, CALLS):
        raise InvalidConfig("steps_from", unknown_name("source", config.steps_from or "", [CALLS]))
    if config.steps_from and config.steps:
        raise InvalidConfig("", "has both steps and steps_from. Give one.")
    if not config.canonical():
        keys = "steps, forbid, require_before, max_repeats or grounded_arguments"
        raise InvalidConfig("", f"the rule checks nothing. Give {keys}.")
    _refuse_contradictions(config)
    return config


def call_patterns(config: dict[str, Any]) -> list[dict[str, Any]]:
    """Every call that a valid config names, as it was written."""
    ordered = [call for pair in config.get("require_before") or () for call in pair.values()]
    return [*(config.get("steps") or ()), *(config.get("forbid") or ()), *ordered]


def _refuse_contradictions(config: TrajectoryConfig) -> None:
    for index, step in enumerate(config.steps):
        for other, forbidden in enumerate(config.forbid):
            if forbidden.covers(step):
                cause = f"is forbidden by forbid[{other}], so the rule could never hold."
                raise InvalidConfig(f"steps[{index}]", cause)
    for index, pair in enumerate(config.require_before):
        if pair.then.covers(pair.first):
            cause = "every call that fits first also fits then, so none could come first. Use forbid."
            raise InvalidConfig(f"require_before[{index}]", cause)
    for index, name in enumerate(config.grounded_arguments.ignore if config.grounded_arguments else []):
        if "*" in name.removesuffix(".*") or name == ".*":
            cause = "must be argument, tool.argument or tool.*; there is no other wildcard."
            raise InvalidConfig(f"grounded_arguments.ignore[{index}]", cause)


# MERGED: The trajectory evaluator: checks on which tools were called, with what, and in which order.


_CASE_STEPS = {
    "in_order": "The agent makes the case's expected calls, in order",
    "any_order": "The agent makes the case's expected calls, in any order",
    "exact": "The agent makes the case's expected calls, in order, and no other",
}


class TrajectoryRule:
    def __init__(self, config_json: str) -> None:
        config = read_trajectory_config(config_json)
        self._rules = _rules(config)
        self.needs_spans = config.needs_arguments
        self.needs_messages = config.grounded_arguments is not None
        self.config = config.canonical()
        self._match = config.match
        self.expects: tuple[str, ...] = (CALLS,) if config.steps_from else ()
        self.description = [_CASE_STEPS[config.match]] if self.expects else []
        self.description += [rule.description for rule in self._rules]
        self.summary = "The score is 1 if every check holds, and 0 if any fails."

    def __call__(self, runs: Runs, expected: Expectation | None = None) -> Score | Unscored:
        if not runs:
            return NO_RUNS
        if unmet := missing_expectation(self.expects, expected):
            return unmet
        rules = self._rules
        if self.expects and expected:
            try:
                steps = [CallPattern.model_validate(call) for call in expected.part(CALLS)]
            except ValidationError:
                return unusable_expectation(
                    CALLS, "each call needs a tool, and may have arguments and by_turn."
                )
            # Any run contains no calls in order, so a case that expects none is matched exactly.
            rules = [RequiredCalls(steps, self._match if steps else "exact"), *rules]
        trajectory = Trajectory(runs, with_arguments=self.needs_spans)
        findings = [rule(trajectory) for rule in rules]
        checks = tuple(
            CheckOutcome(rule.description, finding.held, finding.observed and clip(finding.observed))
            for rule, finding in zip(rules, findings, strict=True)
        )
        if any(finding.held is False for finding in findings):
            return Score(0.0, checks)
        missing = [finding.missing for finding in findings if finding.held is None]
        return evidence_missing(missing, checks) if missing else Score(1.0, checks)


def _rules(config: TrajectoryConfig) -> list[TrajectoryCheck]:
    rules: list[TrajectoryCheck] = [RequiredCalls(config.steps, config.match)] if config.has_steps else []
    rules += [Forbid(pattern) for pattern in config.forbid]
    rules += [RequireBefore(pair.first, pair.then) for pair in config.require_before]
    if config.max_repeats is not None:
        rules.append(MaxRepeats(config.max_repeats))
    if config.grounded_arguments is not None:
        rules.append(GroundedArguments(config.grounded_arguments.ignore))
    return rules
