"""The agent's entry points in a test."""

import os

from replayproof_sdk.errors import NotInTest

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Awaitable, Callable
    from typing import Any


def in_test() -> bool:
    """Whether `replayproof run` started this process."""
    return bool(os.environ.get("REPLAYPROOF_TOOLS_URL"))


def chat(reply: "Callable[[list[dict[str, Any]]], str | Awaitable[str | None] | None]") -> None:
    """Calls `reply` with the conversation so far, as `{"role", "content", "user"}`, and posts its answer.

    Return None when the agent posted to Slack itself or has nothing to say.
    """
    _serve("chat", reply)


def entry(function: "Callable[[str], object]") -> None:
    """Calls `function` with production's input. What it returns is the agent's answer."""
    _serve("entry", function)


def _serve(via: str, function: "Any") -> None:
    if not callable(function):
        raise TypeError(f"{via}() takes the function itself, and got {type(function).__name__}.")
    if not in_test():
        raise NotInTest(
            f"{via}() works only in a test. Name this program as agent.command in replayproof.yaml and start "
            "it with `replayproof run`. In a file that also serves production, "
            f"write `if in_test(): {via}(...)`."
        )
    from replayproof_sdk.turns import Turns

    Turns(via, function).take()
