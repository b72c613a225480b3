"""What the agent under test has and did, as far as its trial shows."""

from evals.scoring.trajectory.calls import CallPattern
from evals.scoring.trajectory.resemblance import plain_name
from evals.scoring.trajectory.vocabulary import Unseen, Vocabulary, unobserved
from replays.engine.scenes.vocabulary import SceneVocabulary
from replays.engine.tools.ladder import ToolRules
from replays.engine.world.log import TrialLog


class TrialVocabulary:
    def __init__(
        self, recorded: SceneVocabulary, rules: ToolRules, log: TrialLog, unwrapped: list[str]
    ) -> None:
        self._unwrapped = unwrapped
        self._recorded, self._rules, self._log = recorded, rules, log
        self._calls = [event for event in log.events if event["kind"] in ("tool_call", "unanswered_call")]

    def unseen(self, pattern: CallPattern) -> Unseen | None:
        if doubt := unobserved(pattern, self._unwrapped):
            return doubt
        candidate, tools = Vocabulary(), self._tools_for(pattern.tool)
        candidate.add_tools(sorted(tools))
        for name, tool in self._log.offered_tools.items():
            if name in tools:
                candidate.add_definition(name, tool.parameters, tool.description)
        for call in self._calls:
            if call["tool"] in tools:
                candidate.add_call(call["tool"], call["arguments"])
        for event in self._log.events:
            candidate.add_data([event.get(key) for key in ("system", "content", "arguments", "result")])
        return self._recorded.unseen(pattern, candidate) or candidate.called_copy(
            pattern, self._recorded.has_tool
        )

    def _tools_for(self, prohibited: str) -> set[str]:
        """The agent's tools. If it lacks a recorded one, only those that may be it under a new name."""
        called, wrapped = {call["tool"] for call in self._calls}, self._log.wrapped_tools
        # Where the model's requests were seen, a function that is wrapped and never offered is not in use.
        in_use = called | set(self._log.offered_tools or wrapped)
        if _holds(in_use, prohibited) or not self._recorded.has_tool(prohibited):
            return in_use | wrapped
        if _holds(wrapped, prohibited):
            # It may yet be offered in another conversation, so only a call is a sign of a new name.
            suspects = called
        elif self._recorded.lists_every_tool:
            suspects = in_use
        else:
            # Traces that show only calls cannot say which of their tools stood side by side.
            suspects = called | {name for name in in_use if not self._recorded.has_tool(name)}
        writes = self._rules.effect(prohibited) == "write"
        return {name for name in suspects if not writes or self._rules.effect(name) == "write"}


def _holds(names: set[str], name: str) -> bool:
    return plain_name(name) in map(plain_name, names)
