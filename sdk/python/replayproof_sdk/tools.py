"""The `@tool` decorator."""

# Ruff does not recognise `overload` once it has a stand-in.
# ruff: noqa: F811

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable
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
    """In a test, sends the function's calls to the tool service. Anywhere else, returns it untouched.

    `name` is the tool's name in production's traces, when that is not the function's.
    `leave_out` names parameters that the model does not supply, such as a database handle.
    `raises` makes the exception for a recorded error from its text, where the agent catches only its own.
    """
    if isinstance(function, str):
        raise TypeError(f"Give the tool's name by keyword: @tool(name={function!r}).")
    left_out = frozenset([leave_out] if isinstance(leave_out, str) else leave_out)

    def decorate(function: "Any", depth: int = 1) -> "Any":
        if not os.environ.get("REPLAYPROOF_TOOLS_URL"):
            return function
        from replayproof_sdk.wrapping import wrap

        return wrap(function, name, left_out, sys._getframe(depth), raises)

    return decorate if function is None else decorate(function, depth=2)
