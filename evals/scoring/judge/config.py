"""A model judge's config."""

from enum import StrEnum
from typing import Annotated

from pydantic import Field

from evals.scoring.config_json import MAX_ITEMS, ConfigModel, read_config
from evals.scoring.errors import InvalidConfig, unknown_name
from evals.scoring.expectation import CALLS, OUTPUT
from evals.scoring.wording import quote

MAX_LEVELS = 20


class EvidenceClass(StrEnum):
    MESSAGES = "messages"
    TOOL_CALLS = "tool_calls"
    CONTEXT = "context"


# Each part of a case leaves as this class of evidence, and so under the policy for it.
CLASS_OF_PART = {OUTPUT: EvidenceClass.MESSAGES, CALLS: EvidenceClass.TOOL_CALLS}


class Level(ConfigModel):
    name: Annotated[str, Field(max_length=120)]
    description: str = ""
    score: Annotated[float, Field(ge=0, le=1)]


class JudgeConfig(ConfigModel):
    question: str
    levels: Annotated[list[Level], Field(max_length=MAX_LEVELS)]
    evidence: Annotated[list[str], Field(max_length=MAX_ITEMS)] = ["messages"]
    reference: Annotated[list[str], Field(max_length=MAX_ITEMS)] | None = None
    model: Annotated[str, Field(max_length=200)] | None = None
    max_completion_tokens: Annotated[int, Field(ge=1, le=1_000_000)] = 2000
    max_input_bytes: Annotated[int, Field(ge=1, le=10_000_000)] = 200_000
    when_too_long: str = "refuse"


def read_judge_config(config_json: str) -> JudgeConfig:
    """Raises InvalidConfig. The result has one spelling for each meaning."""
    config = read_config(JudgeConfig, config_json)
    if not config.question.strip():
        raise InvalidConfig("question", "must not be empty.")
    _check_levels(config.levels)
    classes = [kind.value for kind in EvidenceClass]
    if not config.evidence:
        raise InvalidConfig("evidence", f"is empty, so the judge sees nothing. Add {' or '.join(classes)}.")
    for index, name in enumerate(config.evidence):
        if name not in classes:
            raise InvalidConfig(f"evidence[{index}]", unknown_name("class of evidence", name, classes))
    for index, part in enumerate(config.reference or ()):
        if part not in CLASS_OF_PART:
            raise InvalidConfig(f"reference[{index}]", unknown_name("part of a case", part, CLASS_OF_PART))
        if CLASS_OF_PART[part] not in config.evidence:
            cause = f"is compared with the run's {CLASS_OF_PART[part]}. Add that to evidence."
            raise InvalidConfig(f"reference[{index}]", cause)
    if config.model is not None:
        _check_name("model", config.model)
    if config.when_too_long not in (choices := ("refuse", "cut")):
        raise InvalidConfig("when_too_long", unknown_name("choice", config.when_too_long, choices))
    evidence = [name for name in classes if name in config.evidence]
    reference = [part for part in CLASS_OF_PART if part in (config.reference or ())]
    return config.model_copy(update={"evidence": evidence, "reference": reference or None})


def _check_levels(levels: list[Level]) -> None:
    if len(levels) < 2:
        raise InvalidConfig("levels", "needs at least 2 levels for the judge to choose from.")
    for index, level in enumerate(levels):
        place = f"levels[{index}].name"
        _check_name(place, level.name)
        if any(level.name.casefold() == other.name.casefold() for other in levels[:index]):
            raise InvalidConfig(place, f"{quote(level.name)} is the name of an earlier level.")
    if len({level.score for level in levels}) == 1:
        raise InvalidConfig("levels", "all have the same score, so the outcome would never vary.")


def _check_name(place: str, name: str) -> None:
    if not name.strip():
        raise InvalidConfig(place, "must not be empty.")
    if name != name.strip() or name.splitlines() != [name]:
        raise InvalidConfig(place, "must be one line, with no space at either end.")
