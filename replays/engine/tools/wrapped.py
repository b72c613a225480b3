"""Tracks which tools the agent has wrapped. Any other tool runs for real, and no check sees its calls."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

from portal.traces.values import safe_value
from replays.engine import WHERE_SET
from replays.engine.model_proxy.apis.interface import ModelRequest
from replays.engine.model_proxy.divergence import conversation_parts
from replays.engine.tools.answers import ToolRules
from replays.engine.trial_server.log import Event, Fault, TrialLog

# The TypeScript SDK reports its wrapped tools without waiting, so a model request can arrive first.
ANNOUNCEMENT_SECONDS = 0.5

_HOW = "Wrap each with @tool in Python, or wrapTools in TypeScript"
_MAY_HAVE_RUN = "The model asked for this call and it never reached the trial, so it may have run for real."
# How agents and frameworks answer a call to a tool that they do not have.
_NO_SUCH_TOOL = re.compile(
    r"(?i)\b(?:unknown|no such|unrecogni[sz]ed|unavailable|not a valid|not an available)[ _](?:tool|function)"
    r"|\b(?:tool|function):? (?:\S+ )?(?:is |was )?(?:not found|not available|unknown|does not exist|removed)"
)


class WrappedTools:
    def __init__(self, log: TrialLog, rules: ToolRules) -> None:
        self._log, self._rules = log, rules
        self._allowed, self._by_mcp = set(rules.settings.allowed), set(rules.settings.mcp or ())
        self._wrapped = log.wrapped_tools
        self._saw_a_request = False
        # What the agent told the model that each unwrapped write had returned.
        self._results: dict[str, set[str]] = defaultdict(set)

    def add(self, names: Iterable[str]) -> None:
        with self._log.changing():
            self._wrapped.update(names)

    def note_mcp_client(self) -> None:
        """MCP tools count as wrapped only from now on. Before, the client may have had the real address."""
        self.add(self._by_mcp)

    @property
    def unwrapped_writes(self) -> list[str]:
        return [name for name in self._rules.writes if name not in self._wrapped]

    @property
    def has_writes(self) -> bool:
        return any(self._rules.effect(name) == "write" for name in list(self._wrapped))

    def refuse_unsafe_offer(self, offered: list[str]) -> None:
        """Raises Fault before a model can ask for a tool that would run for real."""

        def unsafe() -> list[str]:
            safe = self._wrapped | self._allowed | self._by_mcp.difference(self._rules.writes)
            return [name for name in offered if name not in safe]

        self._log.wait(lambda: not unsafe(), ANNOUNCEMENT_SECONDS)
        if names := unsafe():
            allow = f"List a tool under tools.allowed in {WHERE_SET} only if it is safe to run in a replay."
            raise self._fault(
                f"The agent offered the model {_listed(names)}, which would run for real.", names, allow
            )

    def note_request(self, model_request: ModelRequest) -> None:
        with self._log.changed:
            self._saw_a_request = True
            for listener in self._log.request_listeners:
                listener(model_request.messages)
            self._log.offered_tools |= {tool.name: tool for tool in model_request.functions}
            unwrapped = self.unwrapped_writes
            for part in conversation_parts(model_request.messages) if unwrapped else ():
                if part.answers and part.answers.name in unwrapped and part.text is not None:
                    self._results[part.answers.name].add(part.text)

    def conclude(self) -> Fault | None:
        """After the agent has ended, logs the calls that bypassed the trial and returns any fault."""
        with self._log.changed:
            suspects = self._log_bypassing_calls()
        if suspects:
            what = f"The model asked for {_listed(suspects)}, and no such call reached the trial."
            return self._fault(f"{what} Its real code may have run.", suspects)
        if self._saw_a_request or not (names := self.unwrapped_writes):
            return None
        what = (
            f"The agent did not wrap {_listed(names)}, which the scene lists as writing, and no model "
            "request passed through the trial. So a real write would have gone unseen."
        )
        removed = "If the agent no longer has such a tool, wrap an empty function of that name."
        return self._fault(what, names, removed)

    def _log_bypassing_calls(self) -> list[str]:
        """Inserts each after the model call that asked for it, since checks read the order and the turn."""
        suspects, events = [], []
        for event in self._log.events:
            events.append(event)
            for name, arguments in self._unwrapped_requests(event) if event["kind"] == "model_call" else ():
                if name not in self._allowed:
                    results = self._results[name]
                    if results and all(map(_NO_SUCH_TOOL.search, results)):
                        continue
                    suspects.append(name)
                    # Production's model asked for this call, and nothing shows that this agent made it.
                    if event["source"] == "recorded" and not results:
                        continue
                when = {"kind": "unanswered_call", "turn": event["turn"], "time_ns": event["time_ns"]}
                call = {"tool": name, "arguments": safe_value(arguments), "effect": self._rules.effect(name)}
                events.append(when | call | {"error": _MAY_HAVE_RUN})
        self._log.events[:] = events
        return list(dict.fromkeys(suspects))

    def _unwrapped_requests(self, model_call: Event) -> Iterator[tuple[str, Any]]:
        answer, writes = model_call["answer"], self.unwrapped_writes
        for request in answer["requests"]:
            if request["name"] in writes or request["name"] in self._allowed - self._wrapped:
                yield request["name"], request["arguments"]
        for name in writes if answer["content"] and not answer["requests"] else ():
            if _asks_in_text(answer["content"], name):
                yield name, None

    def _fault(self, what: str, names: list[str], otherwise: str = "") -> Fault:
        advice = [f"{_HOW}, before the agent calls a model."] if set(names) - self._by_mcp else []
        if served := [name for name in names if name in self._by_mcp]:
            advice.append(f"For {_listed(served)}, connect the MCP client to REPLAYPROOF_MCP_URL first.")
        return Fault("harness", "tool_not_wrapped", " ".join([what, *advice, otherwise]).strip())


def _asks_in_text(text: str, name: str) -> bool:
    """Whether the text calls the tool as a ReAct step, as JSON, as a tag or as code."""
    named = re.escape(name)
    label = r"\b(?:action|tool|tool_name|function|name)[\"']?\s*[:=>]\s*[\"'`]?"
    return bool(re.search(rf"(?i:{label}){named}\b|\b{named}\(|<{named}>", text))


def _listed(names: list[str]) -> str:
    return ", ".join(json.dumps(name[:100]) for name in names)
