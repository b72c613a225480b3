"""`tools.twin` in replayproof.yaml, which names the Slack method that answers a tool's calls."""

import json
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, model_validator

from replays.engine import WHERE_SET
from replays.engine.slack.web_api import METHODS
from replays.engine.slack.workspace import CHANNEL, Document, SlackWorkspace
from replays.engine.trial_server.log import Fault


class TwinLink(BaseModel):
    model_config = ConfigDict(strict=True, frozen=True, extra="forbid")

    method: str
    # Maps each of Slack's arguments to the tool's. Without it, equal names are matched, and a single leftover
    # argument fills a single missing one.
    arguments: dict[str, str] | None = None

    @model_validator(mode="before")
    @classmethod
    def _read_bare_name(cls, given: Any) -> Any:
        return {"method": given} if isinstance(given, str) else given

    @model_validator(mode="after")
    def _check_names(self) -> Self:
        if self.method not in METHODS:
            raise ValueError(
                f"The Slack twin has no method {self.method!r}. Use one of: {', '.join(METHODS)}."
            )
        takes = METHODS[self.method].takes
        for name in self.arguments or ():
            if name not in takes:
                raise ValueError(
                    f"{self.method} has no argument {name!r}; it takes {', '.join(takes) or 'none'}. "
                    "Write Slack's name on the left and the tool's on the right."
                )
        return self

    def slack_arguments(self, workspace: SlackWorkspace, arguments: Document) -> Document:
        given = self._matched(arguments) if self.arguments is None else self._mapped(arguments)
        given = {name: value for name, value in given.items() if value is not None}
        implied = {"channel": CHANNEL, "channel_id": CHANNEL, "user": workspace.customer}
        if workspace.customer_messages:
            implied |= {
                "timestamp": workspace.customer_messages[-1].ts,
                "ts": workspace.customer_messages[0].ts,
            }
            # The customer's thread exists only in their own channel.
            if given.get("channel", CHANNEL) == CHANNEL:
                implied["thread_ts"] = workspace.customer_messages[0].ts
        return {name: implied[name] for name in METHODS[self.method].implied if name in implied} | given

    def _mapped(self, arguments: Document) -> Document:
        mapping = self.arguments or {}
        for name in METHODS[self.method].required:
            if name in mapping and mapping[name] not in arguments:
                raise self._unclear(f"takes `{name}` from `{mapping[name]}`, which the call lacks", arguments)
        return {name: arguments.get(source) for name, source in mapping.items()}

    def _matched(self, arguments: Document) -> Document:
        method = METHODS[self.method]
        given = {name: value for name, value in arguments.items() if name in method.takes}
        left = [name for name, value in arguments.items() if name not in given and value is not None]
        wanted = [name for name in method.required if name not in given]
        if len(left) == len(wanted) == 1:
            return given | {wanted[0]: arguments[left[0]]}
        if left:
            raise self._unclear(f"does not say what to do with {', '.join(left)}", arguments)
        return given

    def _unclear(self, problem: str, arguments: Document) -> Fault:
        method = METHODS[self.method]
        mapping = ", ".join(f"{name}: TOOL_ARGUMENT" for name in method.required)
        return Fault(
            "harness",
            "twin_link_unclear",
            f"The link to {self.method} {problem}. Under tools.twin in {WHERE_SET}, write it as "
            f"{{method: {self.method}, arguments: {{{mapping}}}}}. The method takes "
            f"{', '.join(method.takes) or 'nothing'}, and the tool was given {json.dumps(list(arguments))}.",
        )
