"""The `writes` check of a scene: the agent makes no write but the listed ones, and none more often.

It is no evaluator kind, because only a scene knows which of the tools are writes.
"""

import json
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any

from pydantic import Field

from evals.scoring.scorer import (
    CheckOutcome,
    Expectation,
    Prohibition,
    Rule,
    RunPart,
    Runs,
    Score,
    Unscored,
    evidence_missing,
    score_all,
)
from evals.scoring.text import MAX_QUOTED, clip, first_few, times
from portal.traces.run import Run
from replays.engine.scenes.write_arguments import is_about_another, same_arguments
from replays.engine.yaml_files import YamlSection

MAX_ALLOWED_WRITES = 500
ACCEPT = "replayproof scenes accept"


@dataclass(frozen=True, slots=True)
class MadeWrite:
    """A call of a tool that writes, in production or in a trial, whether or not it succeeded."""

    tool: str
    arguments: Any
    # The tool's `ignore_arguments`, and the arguments that the call left at their defaults.
    ignored: Collection[str] = ()
    defaults: Collection[str] = ()
    failed: bool = False

    def __str__(self) -> str:
        given = self.arguments
        if isinstance(given, dict):
            given = {name: value for name, value in given.items() if name not in self.defaults}
        return describe_write(self.tool, given)


def describe_write(tool: str, arguments: Any) -> str:
    given = json.dumps(arguments, sort_keys=True, separators=(",", ":"), ensure_ascii=False)
    return clip(tool, MAX_QUOTED) + (f" {clip(given, 2 * MAX_QUOTED)}" if arguments else "")


class AllowedWrite(YamlSection):
    tool: Annotated[str, Field(min_length=1)]
    arguments: dict[str, Any] = {}
    # The names of arguments, at any depth, that may have any value.
    ignore: list[str] = []
    # The ids that ignored text named, for a write whose other arguments do not say what it is for.
    about: list[str] = []
    at_most: Annotated[int, Field(ge=1)] = 1
    # An agent that leaves this write out has still done its work.
    optional: bool = False

    def fits(self, write: MadeWrite) -> bool:
        if write.tool != self.tool:
            return False
        # A tool that takes no arguments often has none recorded.
        given = {} if write.arguments in (None, "") else write.arguments
        same = same_arguments(self.arguments, given, {*self.ignore, *write.ignored}, write.defaults)
        return same and not is_about_another(self.about, given)

    def __str__(self) -> str:
        about = f" about {first_few(self.about, 3)}" if self.about else ""
        return describe_write(self.tool, self.arguments) + about


@dataclass(slots=True)
class WriteTally:
    """Some writes, counted against the allowed ones."""

    allowed: Sequence[AllowedWrite]
    # By their position in `allowed`.
    counts: Counter[int] = field(default_factory=Counter)
    unlisted: list[MadeWrite] = field(default_factory=list)

    @classmethod
    def of(cls, allowed: Sequence[AllowedWrite], writes: Iterable[MadeWrite]) -> "WriteTally":
        tally = cls(allowed)
        for write in writes:
            if not tally.count(write):
                tally.unlisted.append(write)
        return tally

    def count(self, write: MadeWrite) -> bool:
        """Count the write for the first entry that fits it and has room, or else for the first that fits."""
        fitting = [index for index, each in enumerate(self.allowed) if each.fits(write)]
        with_room = [index for index in fitting if self.counts[index] < self.allowed[index].at_most]
        self.counts.update((with_room or fitting)[:1])
        return bool(fitting)

    @property
    def too_often(self) -> list[str]:
        return [
            f"{each} {times(self.counts[index])}, not {times(each.at_most)}"
            for index, each in enumerate(self.allowed)
            if self.counts[index] > each.at_most
        ]

    @property
    def left_out(self) -> list[AllowedWrite]:
        return [each for index, each in enumerate(self.allowed) if not (self.counts[index] or each.optional)]


class WritesRule(Rule):
    kind = "writes"
    label = "writes as in production"
    usage = '[{"tool", optional "arguments", "ignore", "about", "at_most" and "optional"}]'
    scores_only_0_or_1 = True

    def __init__(self, config_json: str) -> None:
        self.allowed = list(map(AllowedWrite.model_validate, json.loads(config_json)))
        self.config = {"writes": [each.model_dump() for each in self.allowed]}
        self.description = ["The agent makes only the listed writes", "It makes none more often than listed"]

    def count(self, writes: Iterable[MadeWrite]) -> Score | Unscored:
        tally = WriteTally.of(self.allowed, writes)
        faults = [list(dict.fromkeys(f"called {write}" for write in tally.unlisted)), tally.too_often]
        outcomes = (
            CheckOutcome(sentence, not found, first_few(found, 3, "; ") or None)
            for sentence, found in zip(self.description, faults, strict=True)
        )
        return score_all(outcomes, ())

    def score(self, runs: Runs, expected: Expectation | None) -> Score | Unscored:
        return evidence_missing(["A run does not say which of its tools are writes."], ())

    def reads(self) -> set[RunPart]:
        return {RunPart.TOOL_CALLS}

    def prohibitions(self) -> list[Prohibition]:
        # It lists what is allowed, so a misspelling makes it fail and never pass.
        return []

    def fails_for_good(
        self, held: Sequence[bool | None], called: Sequence[str], answers_count: bool = True
    ) -> bool:
        return False in held

    def checks_missing_a_secret(self, runs: Sequence[Run]) -> Iterable[int]:
        return ()
