"""Load a conversation from the input, and find the scene that an earlier import made from it."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic_core import to_jsonable_python

from portal.traces.model_exchanges import model_exchanges, tool_definitions
from portal.traces.spool import GatheredRuns
from replays.engine.files import expecting_format, read_document
from replays.engine.importer.pauses import join_turns
from replays.engine.scenes.folders import IMPORTED, PROVENANCE, scene_folders
from replays.engine.scenes.production import Definition, Production, Record, define_tool, run_from, run_record
from replays.engine.scenes.scene import Scene


@dataclass(slots=True)
class RecordedConversation:
    """A conversation as plain JSON values, so that one walk can find or remove a secret anywhere in it."""

    runs: list[Record]
    model_calls: list[Record]
    tools: list[Definition]

    def production(self, clean: Callable[[Any], Any]) -> Production:
        runs = [clean(run) for run in self.runs]
        paused = {run["run_id"]: run["paused"] for run in runs if "paused" in run}
        return Production(list(map(run_from, runs)), clean(self.model_calls), paused)


def runs_by_conversation(gathered: GatheredRuns) -> dict[str, list[str]]:
    """The ids of each conversation's runs, oldest first."""
    groups = defaultdict(list)
    for run_id in gathered.run_ids:
        groups[gathered.conversations[run_id]].append(run_id)
    _join_opening_pauses(gathered, groups)
    return groups


def _join_opening_pauses(gathered: GatheredRuns, groups: dict[str, list[str]]) -> None:
    """With no session id, a first turn that pauses has no answer by which the next trace could be linked."""
    unanswered = {run_id for run_id in gathered.unanswered_openings if run_id in groups}
    # The conversations that end in a request for a tool, by the person, their message and the call's id.
    waiting: dict[tuple[str | None, ...], str] = {}
    for run_id in gathered.run_ids if unanswered else ():
        if run_id not in groups or not (waiting or run_id in unanswered):
            continue
        run = gathered.run(run_id)
        answered = (waiting.get((run.user_id, run.input, said.call_id)) for said in reversed(run.messages))
        if paused := next(filter(None, answered), None):
            *_, last = join_turns({each: gathered.spans(each) for each in [*groups[paused], run_id]})
            if run_id in last.paused.get("resumed_by", ()):
                groups[run_id] = groups.pop(paused) + groups[run_id]
                waiting = {key: value for key, value in waiting.items() if value != paused}
        for request in run.messages[-1].requests if run_id in unanswered and run.messages else ():
            if request.call_id:
                waiting[run.user_id, run.input, request.call_id] = run_id


def load_conversation(gathered: GatheredRuns, run_ids: Sequence[str]) -> RecordedConversation:
    conversation = RecordedConversation([], [], [])
    for turn in join_turns({run_id: gathered.spans(run_id) for run_id in run_ids}):
        run, spans = turn.run, turn.spans
        if run.tool_names is None:
            # A rating may arrive as a trace of its own, in the session that it is about.
            if conversation.runs:
                conversation.runs[-1]["feedback"] += run_record(run)["feedback"]
            continue
        tools = {
            tool.name: define_tool(tool.name, tool.description, tool.parameters, tool.read_only)
            for tool in tool_definitions(spans)
        }
        waited = [call["tool"] for pause in turn.paused.get("pauses", ()) for call in pause["calls"]]
        for name in [*run.tool_names, *waited]:
            tools.setdefault(name, define_tool(name))
        conversation.runs.append(run_record(run) | ({"paused": turn.paused} if turn.paused else {}))
        conversation.tools += tools.values()
        for exchange in model_exchanges(spans):
            offered = exchange.tools and [tools[name].id for name in exchange.tools if name in tools]
            conversation.model_calls.append(
                {"run_id": run.run_id, **to_jsonable_python(exchange), "tools": offered}
            )
    return conversation


@dataclass(frozen=True, slots=True)
class ExistingScene:
    """What an earlier import recorded in a scene's provenance.json."""

    folder: Path
    trace_ids: list[str]
    checks: dict[str, dict[str, str]]
    # The effect that the import gave each tool, so that a user's edit can be recognised.
    effects: dict[str, str]
    # Model calls and tool calls together.
    calls: int
    redacted: bool
    # None if the import kept the user's customer or task, or if the first release wrote the scene.
    person_digest: str | None
    user_id: str | None
    # How many different secrets its marks stand for.
    secrets: int = 0
    pauses: int = 0

    def removed_tools(self, scene: Scene) -> set[str]:
        return self.effects.keys() - {tool.name for tool in scene.tools}

    def edited_effects(self, scene: Scene) -> dict[str, str]:
        return {
            tool.name: tool.effect
            for tool in scene.tools
            if tool.effect != self.effects.get(tool.name, tool.effect)
        }


class ExistingScenes:
    """The scenes of earlier imports. They are found by their traces, so a folder may be renamed."""

    def __init__(self, root: Path) -> None:
        # In lower case, since some file systems do not tell the difference.
        self.names = {path.name.lower() for path in (root / IMPORTED).glob("*")}
        self._by_trace: dict[str, ExistingScene] = {}
        self._by_session: dict[str, ExistingScene] = {}
        self._claimed: set[Path] = set()
        self.any_redacted = False
        for folder in scene_folders(root):
            if (path := folder / PROVENANCE).exists():
                with expecting_format(path):
                    stored = read_document(path)
                    inferred, observed = stored["inferred"], stored["observed"]
                    existing = ExistingScene(
                        folder,
                        list(stored["trace_ids"]),
                        dict(inferred["checks"]),
                        {name: tool["effect"] for name, tool in inferred["tools"].items()},
                        observed["model_calls"] + observed["tool_calls"],
                        inferred["redacted"],
                        inferred.get("person_digest"),
                        observed.get("user_id"),
                        inferred.get("secrets", 0),
                        observed.get("pauses", 0),
                    )
                    self.any_redacted |= existing.redacted
                    for trace_id in existing.trace_ids:
                        self._by_trace.setdefault(trace_id, existing)
                    if stored["session_id"] and stored["inferred"]["grouped_by"] == "session id":
                        self._by_session.setdefault(stored["session_id"], existing)

    def claim(self, trace_ids: Sequence[str], session_id: str | None) -> ExistingScene | None:
        """Each scene is returned only once."""
        for existing in [*map(self._by_trace.get, trace_ids), self._by_session.get(session_id or "")]:
            if existing and existing.folder not in self._claimed:
                self._claimed.add(existing.folder)
                return existing
        return None


@dataclass(slots=True)
class PlannedScene:
    run_ids: list[str]
    # Only the runs that hold agent activity.
    trace_ids: list[str]
    grouped_by: str
    tool_calls: int
    model_calls: int
    opening: str
    existing: ExistingScene | None
    folder: Path = IMPORTED
    pauses: int = 0
    # The tool spans and requests that were only a pause. An import that knew of no pauses counted them.
    calls_left_out: int = 0
