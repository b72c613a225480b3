"""Connects an agent to Replayproof's replays: put `@tool` on each tool, and start with `chat` or `entry`.

A trial starts the agent with REPLAYPROOF_TOOLS_URL set. Without that variable `@tool` returns the function
untouched, and nothing else of this package is imported, so it costs production nothing.

In a trial, `stand_ins` replaces each tool with a stand-in, which sends the call to the trial's tool service
through `service`. The tool's real code runs only if the service says so, and never as a fallback.
`function_code` also redirects references to the original function that other code has kept. `arguments` and
`values` convert a call to JSON and its answer back. `turns` fetches the customer's messages,
and `pauses` their decisions. `background_work` lists what the agent has left running, and `work_reports`
sends that to the trial.

The package uses only the standard library.
"""

# Ruff does not recognise `overload` once it has a stand-in.
# ruff: noqa: F811

import os
import sys

from replayproof_sdk.errors import NotInTest, ServiceError, ToolError

__all__ = [
    "NotInTest",
    "ServiceError",
    "ToolError",
    "approved",
    "chat",
    "conversation_id",
    "entry",
    "in_test",
    "resume_value",
    "tool",
]

# `typing` is imported only by type checkers, to keep this import free in production.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Awaitable, Callable, Iterable, Mapping
    from typing import Any, TypeVar, overload

    Function = TypeVar("Function", bound=Callable[..., Any])
    Raises = Callable[[str], BaseException] | None
else:

    def overload(function):
        return function


@overload
def tool(
    function: "Function",
    /,
    *,
    name: str | None = None,
    leave_out: "Iterable[str]" = (),
    raises: "Raises" = None,
) -> "Function": ...
@overload
def tool(
    *, name: str | None = None, leave_out: "Iterable[str]" = (), raises: "Raises" = None
) -> "Callable[[Function], Function]": ...
def tool(
    function: "Any" = None,
    /,
    *,
    name: str | None = None,
    leave_out: "Iterable[str]" = (),
    raises: "Raises" = None,
) -> "Any":
    """In a replay, sends the function's calls to the tool service. Anywhere else, returns it untouched.

    `name` is the tool's name in production's traces, when that is not the function's.
    `leave_out` names parameters that the model does not supply, such as a database handle.
    `raises` makes the exception for a recorded error from its text, where the agent catches only its own.
    """
    if isinstance(function, str):
        raise TypeError(f"Give the tool's name by keyword: @tool(name={function!r}).")
    left_out = frozenset([leave_out] if isinstance(leave_out, str) else leave_out)

    def decorate(function: "Any", depth: int = 1) -> "Any":
        if not in_test():
            return function
        from replayproof_sdk.pauses import note_if_pausing
        from replayproof_sdk.stand_ins import wrap

        note_if_pausing(function, name)
        return wrap(function, name, left_out, sys._getframe(depth), raises)

    return decorate if function is None else decorate(function, depth=2)


def in_test() -> bool:
    """Whether `replayproof run` started this process."""
    return bool(os.environ.get("REPLAYPROOF_TOOLS_URL"))


def chat(
    reply: "Callable[[list[dict[str, Any]]], str | Awaitable[str | None] | None]", *, tool_calls: bool = False
) -> None:
    """Calls `reply` with the conversation so far, as `{"role", "content", "user"}`, and posts its answer.

    `tool_calls` adds the earlier turns' tool calls and results, as in OpenAI's Chat Completions.
    Return None when the agent posted to Slack itself or has nothing to say.
    """
    _serve("chat", reply, tool_calls)


def entry(function: "Callable[[str], object]") -> None:
    """Calls `function` with production's input. What it returns is the agent's answer."""
    _serve("entry", function)


def conversation_id() -> str:
    """The key for the agent's own memory. It is the same in every turn, and new in each trial."""
    _require_a_replay("conversation_id")
    return os.environ["REPLAYPROOF_CONVERSATION_ID"]


def approved(tool: str, arguments: "Mapping[str, Any] | str | None" = None) -> bool:
    """The person's decision on a call that waits for approval. `arguments` may be JSON text."""
    _require_a_replay("approved")
    from replayproof_sdk.pauses import ask

    return ask({"tool": tool, "arguments": arguments}, "approved") is True


def resume_value(request: object) -> "Any":
    """The person's answer to LangGraph's `interrupt(request)`, to pass as `Command(resume=...)`."""
    _require_a_replay("resume_value")
    from replayproof_sdk.pauses import ask

    return ask({"request": request}, "resume")


def _serve(via: str, function: "Any", tool_calls: bool = False) -> None:
    if not callable(function):
        raise TypeError(f"{via}() takes the function itself, and got {type(function).__name__}.")
    _require_a_replay(via)
    from replayproof_sdk.turns import TurnLoop

    TurnLoop(via, function, tool_calls).run()


def _require_a_replay(name: str) -> None:
    if not in_test():
        raise NotInTest(
            f"{name}() works only in a replay. Name this program as agent.command in replayproof.yaml and "
            "start it with `replayproof run`. In a file that also serves production, "
            f"write `if in_test(): {name}(...)`."
        )


if in_test() and os.environ.get("REPLAYPROOF_REPORT_WORK"):
    from replayproof_sdk.work_reports import start_reports

    start_reports()
