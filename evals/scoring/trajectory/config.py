"""A trajectory evaluator's config, and the rules in it that contradict themselves."""

from typing import Annotated, Any

from pydantic import Field, field_validator

from evals.scoring.config_json import MAX_ITEMS, ConfigModel, read_config
from evals.scoring.errors import InvalidConfig, unknown_name
from evals.scoring.expectation import CALLS
from evals.scoring.kinds import EvaluatorKind
from evals.scoring.trajectory.calls import CallPattern
from evals.scoring.trajectory.steps import MATCHERS

Limited = Field(max_length=MAX_ITEMS)


class Ordering(ConfigModel):
    first: CallPattern
    then: CallPattern


class Grounding(ConfigModel):
    ignore: Annotated[list[Annotated[str, Field(min_length=1, max_length=200)]], Limited] = []


class TrajectoryConfig(ConfigModel):
    match: str = "in_order"
    steps: Annotated[list[CallPattern], Limited] = []
    steps_from: str | None = None
    forbid: Annotated[list[CallPattern], Limited] = []
    require_before: Annotated[list[Ordering], Limited] = []
    max_repeats: Annotated[int, Field(ge=1)] | None = None
    grounded_arguments: Grounding | None = None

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


def prohibitions_in(kind: str, config_json: str) -> dict[str, CallPattern]:
    """Of a valid config of any kind."""
    return read_trajectory_config(config_json).prohibitions if kind == EvaluatorKind.TRAJECTORY else {}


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
