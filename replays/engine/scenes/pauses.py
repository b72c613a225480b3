"""The points at which an agent waits for a person, and what the person decided."""

import json
from collections.abc import Collection
from typing import Annotated, Any, Self

from pydantic import Field, model_validator

from evals.scoring.tool_calls.checks import is_subset
from replays.engine.yaml_files import YamlSection


class WaitingCall(YamlSection):
    tool: Annotated[str, Field(min_length=1)]
    # A subset: the call may have more, at any depth.
    arguments: dict[str, Any] = {}
    # None if the traces do not show the decision.
    approved: bool | None = None
    # More than one where a call passes several pauses in a row.
    approvals_needed: Annotated[int, Field(ge=1)] = 1

    def fits(self, tool: str, arguments: Any, ignored: Collection[str] = ()) -> bool:
        wanted = {name: value for name, value in self.arguments.items() if name not in ignored}
        return tool == self.tool and (not wanted or is_subset(wanted, arguments))


class ScenePause(YamlSection):
    # What LangGraph's `interrupt` asked, and what `Command(resume=...)` answered. Null is a value too.
    request: Any = None
    resume: Any = None
    # The tool calls that waited for it.
    calls: list[WaitingCall] = []

    @model_validator(mode="after")
    def _check_values(self) -> Self:
        try:
            json.dumps(self.model_dump(), allow_nan=False)
        except (ValueError, TypeError):
            raise ValueError("must hold only JSON values. Put a date, .nan or .inf in quotes.") from None
        return self

    def has(self, key: str) -> bool:
        return key in self.model_fields_set
