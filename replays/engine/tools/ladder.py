"""Answers a trial's tool calls from the first rung that fits."""

import threading
from dataclasses import dataclass
from typing import Any

from evals.scoring.wording import clip
from replays.engine.scenes.observations import Observation
from replays.engine.scenes.scene import Effect, Scene, Tool
from replays.engine.settings import ToolSettings
from replays.engine.slack.twin import SlackTwin
from replays.engine.tools.matching import ObservationIndex, ToolInvocation, canonical_json
from replays.engine.tools.simulating import ToolSimulator
from replays.engine.trials.result import Source
from replays.engine.world.log import Fault


@dataclass(frozen=True, slots=True)
class ToolAnswer:
    source: Source
    result: Any = None
    error: str | None = None


class ToolRules:
    """What a scene and replayproof.yaml say of each tool."""

    def __init__(self, scene: Scene, settings: ToolSettings) -> None:
        self.settings = settings
        self._tools: dict[str, Tool] = {tool.name: tool for tool in scene.tools}
        self.writes = [name for name in self._tools if self.effect(name) == "write"]

    def effect(self, name: str) -> Effect:
        if name in (self.settings.writes or ()):
            return "write"
        if name in (self.settings.pure or ()):
            return "pure"
        if name in self._tools:
            return self._tools[name].effect
        return "read" if name in (self.settings.reads or ()) else "write"

    def ignored(self, name: str) -> list[str]:
        return self._tools[name].ignore_arguments if name in self._tools else []

    def may_simulate(self, name: str) -> bool:
        return self.settings.simulate_writes is None or name in self.settings.simulate_writes


class ToolAnswerer:
    def __init__(
        self,
        rules: ToolRules,
        own: ObservationIndex,
        examples: ObservationIndex,
        twin: SlackTwin,
        simulator: ToolSimulator,
    ) -> None:
        self.rules = rules
        self._own, self._examples, self._twin, self._simulator = own, examples, twin, simulator
        self._used: set[int] = set()
        self._lock = threading.Lock()

    def answer(self, call: ToolInvocation, *, has_body: bool = True) -> ToolAnswer:
        """Raises Fault when no rung fits."""
        effect = self.rules.effect(call.tool)
        if recorded := self._replayed(call, effect):
            return ToolAnswer("replayed", recorded.result, recorded.error)
        if effect == "read" and (recorded := self._replayed_elsewhere(call)):
            return ToolAnswer("replayed-elsewhere", recorded.result, recorded.error)
        if link := self.rules.settings.twin.get(call.tool):
            slack = self._twin.run_tool(link, call.arguments)
            return ToolAnswer("twin", slack) if slack["ok"] else ToolAnswer("twin", error=slack["error"])
        if effect == "pure" and has_body:
            return ToolAnswer("ran")
        if effect == "write" and not self.rules.may_simulate(call.tool):
            reason = f"Production never made this call, and tools.simulate_writes leaves out {call.tool}."
            return ToolAnswer("failed", error=reason)
        if self._simulator.has_model:
            return ToolAnswer("simulated", *self._simulator.simulate(call, effect))
        if effect == "write":
            return ToolAnswer("simulated", self._simulator.acknowledgement(call))
        raise Fault(
            "replay",
            "replay_miss",
            f"No conversation recorded {clip(call.tool)} {clip(canonical_json(call.arguments))}. Configure a "
            "model to simulate it, name free text in the tool's ignore_arguments, or import more traces.",
        )

    def _replayed(self, call: ToolInvocation, effect: Effect) -> Observation | None:
        exact, loose = self._own.matches(call), self._own.matches(call, self.rules.ignored(call.tool))
        with self._lock:
            position = next((found for found in (*exact, *loose) if found not in self._used), None)
            if position is not None:
                self._used.add(position)
                return self._own.all[position]
        return self._own.all[(exact or loose)[-1]] if loose and effect == "read" else None

    def _replayed_elsewhere(self, call: ToolInvocation) -> Observation | None:
        # A read that this conversation made was answered a rung higher, so what is left is from others.
        found = self._examples.matches(call) or self._examples.matches(call, self.rules.ignored(call.tool))
        recorded = (self._examples.all[position] for position in found)
        return min(recorded, key=lambda observation: observation.error is not None, default=None)
