"""One conversation of the input, as production recorded it."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from pydantic_core import to_jsonable_python

from portal.traces.build import build_run
from portal.traces.model_exchanges import model_exchanges, tool_definitions
from portal.traces.spool import GatheredRuns
from replays.engine.scenes.production import Production, Record, run_from, run_record
from replays.engine.scenes.toolbox import Definition, define


@dataclass(slots=True)
class Conversation:
    """Plain JSON values, so that one walk can find or remove a secret anywhere in it."""

    runs: list[Record]
    model_calls: list[Record]
    tools: list[Definition]

    def production(self, clean: Callable[[Any], Any]) -> Production:
        return Production([run_from(clean(run)) for run in self.runs], clean(self.model_calls))


def grouped(gathered: GatheredRuns) -> Iterator[tuple[str, list[str]]]:
    """Each conversation's id and runs, oldest first."""
    groups = defaultdict(list)
    for run_id in gathered.run_ids:
        groups[gathered.conversations[run_id]].append(run_id)
    return iter(groups.items())


def load(gathered: GatheredRuns, run_ids: Sequence[str]) -> Conversation:
    """Leaves out the runs that hold no agent activity."""
    conversation = Conversation([], [], [])
    for run_id in run_ids:
        spans = gathered.spans(run_id)
        run = build_run(run_id, spans)
        if run.tool_names is None:
            # A rating may arrive as a trace of its own, in the session that it is about.
            if conversation.runs:
                conversation.runs[-1]["feedback"] += run_record(run)["feedback"]
            continue
        tools = {
            tool.name: define(tool.name, tool.description, tool.parameters, tool.read_only)
            for tool in tool_definitions(spans)
        }
        for name in run.tool_names:
            tools.setdefault(name, define(name))
        conversation.runs.append(run_record(run))
        conversation.tools += tools.values()
        for exchange in model_exchanges(spans):
            offered = exchange.tools and [tools[name].id for name in exchange.tools if name in tools]
            conversation.model_calls.append(
                {"run_id": run_id, **to_jsonable_python(exchange), "tools": offered}
            )
    return conversation
