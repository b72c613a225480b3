"""The registry of evaluator kinds. A new kind is one module and one `register` line in this file.

1. Write the module, such as `evals/scoring/word_limit.py`:

    from pydantic import Field

    from evals.scoring.config import ConfigModel, read_config
    from evals.scoring.scorer import (
        CheckOutcome, Expectation, Prohibition, Rule, RunPart, Runs, Score, Unscored, score_all
    )


    class WordLimitConfig(ConfigModel):
        most_words: int = Field(ge=1)


    class WordLimit(Rule):
        kind = "EVALUATOR_KIND_WORD_LIMIT"  # Its name in the API.
        label = "word limit"  # Its name on pages.
        usage = '{"most_words": N}'  # Shown in the builder and to MCP clients.

        def __init__(self, config_json: str) -> None:
            self.most = read_config(WordLimitConfig, config_json).most_words
            self.config = {"most_words": self.most}
            self.description = [f"Each answer has at most {self.most} words"]

        def reads(self) -> set[RunPart]:
            return set()  # A run's summary is enough: it has the answer.

        def prohibitions(self) -> list[Prohibition]:
            return []  # A kind that forbids or limits a tool must list it here, or a typo would pass.

        def score(self, runs: Runs, expected: Expectation | None) -> Score | Unscored:
            lengths = [len(run.output.split()) for run in runs if run.output is not None]
            if len(lengths) < len(runs):
                check = CheckOutcome(self.description[0], held=None, observed=None)
            else:
                check = CheckOutcome(self.description[0], max(lengths) <= self.most, f"{max(lengths)} words")
            return score_all([check], missing=["The trace did not record the answer."])

2. Import the class in this file, and add `register(WordLimit)` after the other registrations.
3. Run `make catalogue`, so that the command line offers `--kind word_limit`.

REST, MCP, the pages, backfills, sampling, experiments and gates now take the kind, and a scene can use it as
`word_limit: {most_words: 50}`. No migration is needed. The builder page asks for the config as JSON, unless
you give the kind a form in `evals/evaluators/forms.py`. `Scorer` in `scorer.py` describes what else a kind
can state. A new kind is a `Rule`, which is free to run: only `Judge` may ask a model.

For a kind that reads tool calls, follow `Forbid` in `tool_calls/checks.py`: its `Trajectory` lists the calls
and says when they are unknown. Put the kind's tests in `tests/evals/scoring/`, and describe its config in
`docs/reference/rules.md`.

Stored versions are built again each time they are used. So once a kind is released, keep it, and never make
it refuse a config that it once accepted.
"""

import re
from enum import StrEnum
from typing import Annotated, Any

from pydantic import GetCoreSchemaHandler, GetJsonSchemaHandler
from pydantic_core import CoreSchema, core_schema

from evals.scoring.deterministic import DeterministicRule
from evals.scoring.judge import Judge
from evals.scoring.scorer import Rule, Scorer
from evals.scoring.trajectory import TrajectoryRule

_PREFIX = "EVALUATOR_KIND_"

# Each kind's class, by the name that the API and the database use.
KINDS: dict[str, type[Scorer]] = {}


def register(scorer: type[Scorer]) -> None:
    """Add a kind. One that leaves out a required statement is refused here, before it can score anything."""
    unstated = [name for name in ("kind", "label", "usage") if not hasattr(scorer, name)]
    if unstated := unstated + sorted(scorer.__abstractmethods__):
        raise TypeError(f"{scorer.__name__} must define {', '.join(unstated)}. See evals.scoring.scorer.")
    if not scorer.can_mark_unseen and scorer.misspelt_tools is Scorer.misspelt_tools:
        raise TypeError(f"{scorer.__name__} turns can_mark_unseen off, so it must define misspelt_tools.")
    if scorer is not Judge and not issubclass(scorer, Rule):
        raise TypeError(f"{scorer.__name__} must be a subclass of Rule.")
    # The database's column holds 40 characters.
    if not re.fullmatch(_PREFIX + "[A-Z_]{1,25}", scorer.kind):
        raise TypeError(f"{scorer.__name__}.kind must be {_PREFIX} and up to 25 capitals or underscores.")
    if scorer.kind in KINDS or scene_key(scorer.kind) in ("name", *scene_keys()):
        raise TypeError(f"{scorer.kind} is taken. Give {scorer.__name__} another kind.")
    KINDS[scorer.kind] = scorer


def scene_key(kind: str) -> str:
    """The key under which a check in `scene.yaml` gives a config of this kind."""
    return "judge" if kind == Judge.kind else kind.removeprefix(_PREFIX).lower()


def scene_keys() -> dict[str, str]:
    return {scene_key(kind): kind for kind in KINDS}


register(DeterministicRule)
register(TrajectoryRule)
register(Judge)


def build_scorer(kind: str, config_json: str) -> Scorer:
    """Raise InvalidConfig for a config that is malformed, could never hold or could never fail."""
    return KINDS[kind](config_json)


def kind_label(name: str) -> str | None:
    return KINDS[name].label if name in KINDS else None


def config_guide() -> str:
    """One line for each kind on how to write its config. MCP clients show this to their model."""
    return "\n".join(
        f"{name.removeprefix(_PREFIX)}, {'a paid model judge' if scorer is Judge else 'free'}: {scorer.usage}"
        for name, scorer in KINDS.items()
    )


class _RegisteredKind:
    """Makes pydantic treat the names in `KINDS` as an enum, both when it validates and in JSON Schema."""

    def __get_pydantic_core_schema__(self, source: Any, handler: GetCoreSchemaHandler) -> CoreSchema:
        return core_schema.no_info_after_validator_function(self._validate, handler(source))

    def __get_pydantic_json_schema__(self, schema: CoreSchema, handler: GetJsonSchemaHandler) -> Any:
        return handler(schema) | {"enum": list(KINDS)}

    @staticmethod
    def _validate(name: str) -> str:
        if name not in KINDS:
            raise ValueError(f"Give one of {', '.join(KINDS)}.")
        return name


# The type of a `kind` field in the API.
EvaluatorKind = Annotated[str, _RegisteredKind()]


class SubjectKind(StrEnum):
    """What is scored or reviewed: one run, or a whole conversation."""

    RUN = "SUBJECT_KIND_AGENT_RUN"
    CONVERSATION = "SUBJECT_KIND_CONVERSATION"
