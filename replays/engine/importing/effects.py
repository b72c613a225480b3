"""Whether a tool reads or writes. A read taken for a write costs little, so any doubt means write."""

import re
from dataclasses import dataclass

from replays.engine.scenes.scene import Effect
from replays.engine.scenes.toolbox import Definition
from replays.engine.settings import ToolSettings

_READS = "get|list|search|lookup|look|find|fetch|read|check|retrieve|describe|show|view|count|browse"
_CHANGES = (
    "add|append|apply|approve|archive|assign|cancel|charge|claim|clear|close|consume|create|delete|disable|drop|"
    "edit|enable|execute|fix|grant|increment|insert|lock|mark|modify|move|notify|pay|pop|post|publish|refund|"
    "remove|replace|reserve|reset|restart|revoke|rotate|run|save|send|set|submit|sync|transfer|trigger|unlock|"
    "update|upload|upsert|write"
)
# "get_or_create" does two things, "check_in" is no check, and SQL or a shell can do anything.
_DOUBTFUL = re.compile(rf"\b(?:{_CHANGES}|and|or|then|sql|shell|check (?:in|out|off))\b")
_READING_NAME = re.compile(rf"^(?:{_READS})\b|\b(?:search|lookup)$")
# A verb of change where a clause begins: "Finds the user and sends a reminder".
_CHANGING_CLAUSE = re.compile(rf"(?i)(?:^|[.;,] |\b(?:and|then|also|will|or) )(?:{_CHANGES})(?:s|es|ing)?\b")
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")


@dataclass(frozen=True, slots=True)
class Decided:
    effect: Effect
    because: str


def infer_effect(tool: Definition) -> Decided:
    # Servers put their own name first, as in github__list_issues.
    own_name = re.split(r"__|[./:]", tool.name)[-1]
    if not _READING_NAME.search(_words(own_name)):
        return Decided("write", "inferred: its name does not say that it only reads")
    if _DOUBTFUL.search(_words(tool.name)):
        return Decided("write", "inferred: its name suggests a change as well as a read")
    if _CHANGING_CLAUSE.search(" ".join((tool.description or "").split())):
        return Decided("write", "inferred: its description speaks of a change")
    return Decided("read", "inferred: its name says that it reads")


def decide_effect(tool: Definition, answers: ToolSettings) -> Decided:
    if tool.name in (answers.writes or ()):
        return Decided("write", "answered: tools.writes")
    if tool.name in (answers.pure or ()):
        return Decided("pure", "answered: tools.pure")
    if tool.name in (answers.reads or ()):
        return Decided("read", "answered: left out of tools.writes")
    return infer_effect(tool)


def _words(name: str) -> str:
    return " ".join(_WORD.findall(name)).lower()
