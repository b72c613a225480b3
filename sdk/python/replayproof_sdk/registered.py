"""Keeps a tool safe when `@tool` is written above a decorator that registers it.

FastMCP's `@server.tool()` and Pydantic AI's `@agent.tool` keep the function and return it unchanged. Nothing
shows that they did, and they would call the real body. So a decorated function is itself pointed at its
wrapper, and its body lives on in a copy.
"""

from replayproof_sdk.signature import CO_COROUTINE, FUNCTION, flags

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import FrameType
    from typing import Any


def is_being_defined(function: "Any", caller: "FrameType") -> bool:
    """True on a decorator's line. After `tool(function)`, the caller's own `function` stays as it was."""
    if type(function) is not FUNCTION or function.__code__.co_filename != caller.f_code.co_filename:
        return False
    first = function.__code__.co_firstlineno
    body = min((line for _, _, line in function.__code__.co_lines() if line and line > first), default=0)
    return bool(first <= caller.f_lineno < body)


def copy_of(function: "Any") -> "Any":
    copy = type(function)(
        function.__code__, function.__globals__, None, function.__defaults__, function.__closure__
    )
    copy.__kwdefaults__ = function.__kwdefaults__
    return copy


def point_at(wrapper: "Any", function: "Any") -> None:
    # A function accepts only code with as many free variables as its closure has.
    cells = "".join(f"cell{number}, " for number in range(len(function.__code__.co_freevars)))
    prefix, wait = ("async ", "await ") if flags(function) & CO_COROUTINE else ("", "")
    namespace: dict[str, Any] = {}
    exec(
        f"def enclosing({cells}):\n"
        f"    {prefix}def forward(*args, _replayproof_wrapper, **kwargs):\n"
        f"        return {wait}_replayproof_wrapper(*args, **kwargs)\n"
        f"        ({cells})\n"
        f"    return forward\n",
        namespace,
    )
    function.__code__ = namespace["enclosing"](*function.__code__.co_freevars).__code__
    function.__defaults__, function.__kwdefaults__ = None, {"_replayproof_wrapper": wrapper}
    function.__wrapped__ = wrapper.__wrapped__
