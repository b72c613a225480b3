"""Finds the function objects that hold a tool's real code, so that `@tool` can take that code out of them.

A decorator below `@tool` may have kept the function, as FastMCP's `@server.tool()` does, and another may then
have hidden it. Nothing shows that they did, so what `@tool` is handed is not enough to go by.
"""

import gc
import os

from replayproof_sdk.signature import FUNCTION, FUNCTION_KINDS, layers

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import CodeType, FrameType
    from typing import Any

# How far from `tool()` a decorator of the agent's own may stand, and how much is searched for its function.
_FRAMES, _OBJECTS = 5, 200
# The copies in which real code lives on, by id.
_copies: "dict[int, Any]" = {}


def being_defined(given: "Any", caller: "FrameType") -> "list[Any]":
    """The functions of the `def` that is being decorated. Empty after a plain call of `tool(function)`."""
    for code in _defs_in(caller.f_code):
        if _is_at(code, caller) and _has_run(code, caller) and (found := _made_from(code, caller)):
            return found
    # `def my_tool(f): return tool(logged(f))`, used as a decorator.
    frame: FrameType | None = caller
    held = _held_by(given)
    for _ in range(_FRAMES):
        if frame is None:
            break
        if found := [function for function in held if _is_at(function.__code__, frame)]:
            return found
        frame = frame.f_back
    return []


def originals(given: "Any", name: str) -> "list[Any]":
    """After `tool(function)`: the agent's own functions that are this tool, and not a shared helper."""
    chain = layers(given)
    unbound = all(type(layer).__name__ not in ("method", "partial") for layer in chain)
    found = [function for function in _held_by(given) if function.__code__.co_name == name]
    found = found or [layer for layer in chain[-1:] if unbound and type(layer) is FUNCTION]
    return [function for function in found if not _is_library(function.__code__.co_filename)]


def copy_of(function: "Any") -> "Any":
    copy = type(function)(
        function.__code__, function.__globals__, None, function.__defaults__, function.__closure__
    )
    copy.__kwdefaults__ = function.__kwdefaults__
    _copies[id(copy)] = copy
    return copy


def _defs_in(code: "CodeType") -> "list[CodeType]":
    """A `def` with type parameters is one level down."""
    inner = [constant for constant in code.co_consts if type(constant) is type(code)]
    return inner + [
        each for outer in inner if outer.co_name.startswith("<generic") for each in _defs_in(outer)
    ]


def _is_at(code: "CodeType", frame: "FrameType") -> bool:
    """Whether the frame is on one of the decorator lines of that code's `def`."""
    if code.co_filename != frame.f_code.co_filename or code.co_name.startswith(("<", "__annotate__")):
        return False
    return code.co_firstlineno <= frame.f_lineno < _body_line(code)


def _body_line(code: "CodeType") -> int:
    return min((line for _, _, line in code.co_lines() if line and line > code.co_firstlineno), default=0)


def _has_run(code: "CodeType", frame: "FrameType") -> bool:
    """False while a decorator's arguments are worked out, as in `@agent(tools=[tool(find)])`."""
    body, done = _body_line(code), zip(range(frame.f_lasti // 2), frame.f_code.co_positions(), strict=False)
    return any(frame.f_lineno < (line or 0) <= body <= (end or 0) for _, (line, end, _, _) in done)


def _made_from(code: "CodeType", frame: "FrameType") -> "list[Any]":
    """With any that a decorator copied or compiled again. Each is younger than the one that `def` made."""
    found = {}
    for generation in range(3):
        for each in gc.get_objects(generation):
            if type(each) is FUNCTION and id(each) not in _copies:
                own = each.__code__
                if own.co_name == code.co_name and _is_at(own, frame):
                    found[id(each)] = each
        if any(function.__code__ is code for function in found.values()):
            break
    return list(found.values())


def _held_by(given: "Any") -> "list[Any]":
    """The functions that a callable leads to, through its layers, closures and attributes."""
    reached, seen = [given], {id(given)}
    for each in reached:
        inner = [*layers(each)[1:2], *getattr(each, "__dict__", {}).values()]
        for cell in (each.__closure__ or ()) if type(each) is FUNCTION else ():
            try:
                inner.append(cell.cell_contents)
            except ValueError:
                continue
        for value in inner:
            # Only plain callables are opened, since looking into a client or a proxy can run its code.
            if type(value).__name__ in FUNCTION_KINDS and id(value) not in seen and len(seen) < _OBJECTS:
                seen.add(id(value))
                reached.append(value)
    return [each for each in reached if type(each) is FUNCTION and id(each) not in _copies]


def _is_library(path: str) -> bool:
    return "-packages" in path or path.startswith(("<frozen", os.__file__.removesuffix("os.py")))
