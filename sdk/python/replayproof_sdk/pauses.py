"""Asks the trial what the person decided when the agent paused."""

import inspect
from typing import Any

from replayproof_sdk.service import bad_answer, current
from replayproof_sdk.values import to_json_or_text

# The wrapped tools that pause in their own body, which a trial does not run. The trial is told of them, so
# that it does not blame the agent for the missing pause.
pausing_tools: list[str] = []


def note_if_pausing(function: Any, name: str | None) -> None:
    code = getattr(inspect.unwrap(function), "__code__", None)
    if code and "interrupt" in code.co_names:
        pausing_tools.append(name or code.co_name)


def ask(question: dict[str, Any], wanted: str) -> Any:
    service = current()
    answer = service.post(
        "pause", {key: to_json_or_text(value) for key, value in question.items()}, service.timeout
    )
    if wanted not in answer:
        raise bad_answer("holds no decision")
    return answer[wanted]
