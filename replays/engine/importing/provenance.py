"""provenance.json: what the traces showed, what the import worked out, and what they lack."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from replays.engine.importing.person import Person
from replays.engine.scenes.production import Production
from replays.engine.scenes.toolbox import Definition
from replays.engine.stored import document


def provenance_text(
    production: Production, person: Person, tools: Mapping[str, Definition], inferred: dict[str, Any]
) -> str:
    runs = production.runs
    observed = {
        "user_id": user_id(production),
        "started_at": runs[0].occurred_at and runs[0].occurred_at.isoformat(),
        "person_messages": len(person.messages),
        "model_calls": len(production.model_calls),
        "tool_calls": sum(len(run.tool_calls) for run in runs),
        "tool_errors": sum(call.error is not None for run in runs for call in run.tool_calls),
        "tools_called": sorted({call.name for run in runs for call in run.tool_calls}),
        "feedback": [item.sentiment for run in runs for item in run.feedback],
    }
    gaps = {gap.code: gap.message for run in runs for gap in run.missing} | dict(_gaps(production, tools))
    return document(
        {
            "trace_ids": [run.run_id for run in runs],
            "session_id": _first([run.session_id for run in runs]),
            "observed": observed,
            "inferred": inferred,
            "missing": [{"code": code, "message": message} for code, message in gaps.items()],
        }
    )


def user_id(production: Production) -> str | None:
    return _first([run.user_id for run in production.runs])


def _first(values: Sequence[str | None]) -> str | None:
    return next(filter(None, values), None)


def _gaps(production: Production, tools: Mapping[str, Definition]) -> Iterator[tuple[str, str]]:
    if not user_id(production):
        yield "no_user_id", "The person's id was not recorded. Set user.id."
    if any(message.earlier and message.role == "user" for message in production.runs[0].messages):
        yield "earlier_turns", "The first turns are known only as history. Export their traces too."
    if bare := [name for name, tool in tools.items() if tool.description is None]:
        yield "no_tool_description", f"No description was recorded for {', '.join(bare)}."
    if bare := [name for name, tool in tools.items() if tool.parameters is None]:
        yield "no_tool_schema", f"No schema was recorded for {', '.join(bare)}."
