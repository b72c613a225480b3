"""The questions about tools that a trace cannot settle, and the answers given with --answer."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Any

from evals.scoring.config import unknown_name
from replayproof.common.refusals import Refusal
from replays.engine.importer.effects import DecidedEffect
from replays.engine.scenes.stubs import misspelt_names, stub_warnings
from replays.engine.settings import SETTINGS_FILE, ToolSettings

QUESTIONS = {
    "tools.mcp": "Which tools does the agent reach over MCP?",
    "tools.pure": "Which tools only compute from their arguments, and so may really run in a replay?",
    "tools.simulate_writes": "Which writes may a replay simulate, when production never made that call?",
    "tools.writes": "Which tools change something? Name them all: the others become reads.",
}


@dataclass(frozen=True, slots=True)
class ImportQuestion:
    key: str
    question: str
    # The names of tools, or "all". It is the default until the question is answered.
    value: list[str] | str
    answered: bool


def parse_answers(given: Sequence[str]) -> dict[str, list[str]]:
    answers: dict[str, list[str]] = {}
    for text in given:
        key, equals, names = (part.strip() for part in text.partition("="))
        if key not in QUESTIONS:
            raise _refused(unknown_name("question", key, QUESTIONS))
        if not equals:
            raise _refused(f"Write {key}=A,B, or {key}=none.")
        answers.setdefault(key.removeprefix("tools."), []).extend(
            filter(None, map(str.strip, names.split(",")))
        )
    return answers


def settings_changes(
    answers: Mapping[str, list[str]], before: ToolSettings, tools: Collection[str]
) -> dict[str, Any]:
    changes: dict[str, Any] = {key: _names(key, names, tools) for key, names in answers.items()}
    if both := set(changes.get("pure", ())) & set(changes.get("writes", ())):
        raise _refused(f"{min(both)} is in both tools.pure and tools.writes. Take it out of one.")
    # The newer answer wins over one that was remembered.
    for new, old in (("pure", "writes"), ("writes", "pure")):
        remembered = getattr(before, old) or []
        if old not in answers and (moved := set(changes.get(new, ())) & set(remembered)):
            changes[old] = [name for name in remembered if name not in moved]
    if "writes" in answers:
        pure = changes.get("pure", before.pure or [])
        changes["reads"] = sorted(set(tools) - {*changes["writes"], *pure})
    if answers.get("simulate_writes") == ["all"]:
        changes["simulate_writes"] = "all"
    return changes


def questions(answers: ToolSettings, effects: Mapping[str, DecidedEffect]) -> list[ImportQuestion]:
    values: dict[str, list[str] | str] = {
        "mcp": answers.mcp or [],
        "pure": answers.pure or [],
        "simulate_writes": "all" if answers.simulate_writes is None else answers.simulate_writes,
        "writes": [name for name, decided in effects.items() if decided.effect == "write"],
    }
    answered = set(answers.model_fields_set)
    if any(decided.because.startswith("inferred") for decided in effects.values()):
        # A tool that appeared after the answer opens the question again.
        answered.discard("writes")
    return [
        ImportQuestion(f"tools.{key}", QUESTIONS[f"tools.{key}"], value, key in answered)
        for key, value in values.items()
    ]


def settings_warnings(answers: ToolSettings, tools: Collection[str]) -> Iterator[str]:
    """Likely typing mistakes in replayproof.yaml. They are not errors, since it may name unseen tools."""
    for key in answers.model_extra or ():
        if get_close_matches(key, ToolSettings.model_fields, cutoff=0.75):
            yield f"{SETTINGS_FILE}: tools: {unknown_name('key', key, ToolSettings.model_fields)}"
    effects = dict.fromkeys(answers.pure or (), "pure") | dict.fromkeys(answers.writes or (), "write")
    misspelt = misspelt_names(answers.stubs, dict.fromkeys(sorted(tools), ()))
    for warning in (*stub_warnings(answers.stubs, effects), *misspelt):
        yield f"{SETTINGS_FILE}: tools.{warning}"
    # What `allowed` names, such as a handoff, is often in no trace. So is a fallback, or a tool with a stub.
    stubbed = {stub.tool for stub in answers.stubs}
    for key in [key for key in ToolSettings.model_fields if key not in ("allowed", "fallbacks", "stubs")]:
        for name in getattr(answers, key) or ():
            if tools and name not in tools and name not in stubbed:
                yield f"{SETTINGS_FILE}: tools.{key}: {unknown_name('tool', name, tools)}"


def _names(key: str, names: list[str], tools: Collection[str]) -> list[str]:
    if names in (["none"], ["all"]) and names[0] not in tools:
        return sorted(tools) if names == ["all"] else []
    for name in names:
        if name not in tools:
            cause = (
                unknown_name("tool", name, tools) if tools else "The traces hold no tool, so leave it out."
            )
            raise _refused(f"tools.{key}: {cause}")
    return sorted(set(names))


def _refused(cause: str) -> Refusal:
    return Refusal("invalid_answer", f"--answer: {cause}")
