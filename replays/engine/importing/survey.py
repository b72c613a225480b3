"""A first pass over the input, for what every scene needs to know of the whole: tools, secrets and names."""

from collections import Counter
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from pathlib import Path

from portal.traces.conversations import session_conversation_id
from portal.traces.spool import GatheredRuns
from replays.engine.importing.conversation import grouped, load
from replays.engine.importing.existing import Existing, Known
from replays.engine.importing.naming import scene_name
from replays.engine.importing.secrets import Redaction, find_secrets
from replays.engine.importing.withholding import secrets_in_scene, secrets_in_spans
from replays.engine.scenes.layout import IMPORTED
from replays.engine.scenes.toolbox import Toolbox

HARMFUL_GAPS = {
    *("dropped_attributes", "cut_values", "root_missing", "orphan_spans"),
    *("unknown_speaker", "unread_tool_call"),
}


@dataclass(slots=True)
class Planned:
    # All of the conversation's runs, and those of them with agent activity.
    run_ids: list[str]
    trace_ids: list[str]
    grouped_by: str
    tool_calls: int
    model_calls: int
    opening: str
    known: Known | None
    folder: Path = IMPORTED


@dataclass(slots=True)
class Survey:
    conversations: list[Planned] = field(default_factory=list)
    # Each secret, with a phrase for its kind.
    secrets: dict[str, str] = field(default_factory=dict)
    idle_traces: int = 0
    # What the instrumentation left out that a scene needs, and in how many traces.
    gaps: Counter[str] = field(default_factory=Counter)
    # Asked for now, or by an earlier import into this folder, whose secrets must not come back.
    redact: bool = False


def survey(
    gathered: GatheredRuns, root: Path, toolbox: Toolbox, redact: bool, advance: Callable[[int], None]
) -> Survey:
    """Adds the input's tools to the toolbox, and writes nothing."""
    found, existing = Survey(), Existing(root)
    found.redact = redact or existing.any_redacted
    for conversation_id, run_ids in grouped(gathered):
        conversation = load(gathered, run_ids)
        advance(len(run_ids))
        runs = conversation.runs
        found.idle_traces += len(run_ids) - len(runs)
        if not runs:
            continue
        for tool in conversation.tools:
            toolbox.add(tool)
        found.gaps.update(
            gap["message"] for run in runs for gap in run["missing"] if gap["code"] in HARMFUL_GAPS
        )
        found.secrets |= find_secrets([runs, conversation.model_calls])
        trace_ids = [run["run_id"] for run in runs]
        session = next((run["session_id"] for run in runs if run["session_id"]), None)
        in_session = bool(session) and conversation_id == session_conversation_id(session or "")
        planned = Planned(
            run_ids=run_ids,
            trace_ids=trace_ids,
            grouped_by="session id" if in_session else "input prefix" if len(runs) > 1 else "single trace",
            tool_calls=sum(len(run["tool_calls"]) for run in runs),
            model_calls=len(conversation.model_calls),
            opening=(runs[0]["input"] or "")[:2000],
            known=existing.claim(trace_ids, session if in_session else None),
        )
        found.conversations.append(planned)
    found.secrets |= find_secrets([asdict(tool) for tool in toolbox.definitions.values()])
    if found.redact:
        found.secrets |= secrets_in_spans(gathered)
        for known in (planned.known for planned in found.conversations):
            if known and not known.redacted:
                found.secrets |= secrets_in_scene(known.folder)
    # A folder's name never holds a secret, with or without --redact.
    clean = Redaction(found.secrets)
    for planned in found.conversations:
        if planned.known:
            planned.folder = planned.known.folder
        else:
            name = scene_name(clean(planned.opening), planned.trace_ids[0], existing.names)
            existing.names.add(name)
            planned.folder = root / IMPORTED / name
    return found
