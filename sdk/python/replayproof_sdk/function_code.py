"""Finds the function objects that hold a tool's real code, and points them at its stand-in.

A decorator below `@tool` may have kept the function, as FastMCP's `@server.tool()` does, and another may then
have hidden it. Wrapping only what `@tool` is given would leave that reference able to run the real tool.
"""

import gc
import os
from inspect import CO_COROUTINE
from types import CodeType, FrameType, FunctionType
from typing import Any

from replayproof_sdk.arguments import FUNCTION_KINDS, ToolSignature, flags, layers

# How many stack frames above `tool()`, and how many objects, are searched for the function.
_FRAMES, _OBJECTS = 5, 200
# The private copies that hold the tools' real code, by id.
_copies: dict[int, Any] = {}


def being_defined(given: Any, caller: FrameType) -> list[Any]:
    """The functions of the `def` that is being decorated. Empty after a plain call of `tool(function)`."""
    for code in _defs_in(caller.f_code):
        if _is_at(code, caller) and _has_run(code, caller) and (found := _made_from(code, caller)):
            return found
    # Handle the agent's own decorator, such as `def my_tool(f): return tool(logged(f))`.
    frame: FrameType | None = caller
    held = _held_by(given)
    for _ in range(_FRAMES):
        if frame is None:
            break
        if found := [function for function in held if _is_at(function.__code__, frame)]:
            return found
        frame = frame.f_back
    return []


def originals(given: Any, name: str) -> list[Any]:
    """For a plain call `tool(function)`, the agent's own functions that are this tool and not helpers."""
    chain = layers(given)
    unbound = all(type(layer).__name__ not in ("method", "partial") for layer in chain)
    found = [function for function in _held_by(given) if function.__code__.co_name == name]
    found = found or [layer for layer in chain[-1:] if unbound and type(layer) is FunctionType]
    return [function for function in found if not _is_library(function.__code__.co_filename)]


def copy_of(function: Any) -> Any:
    copy = type(function)(
        function.__code__, function.__globals__, None, function.__defaults__, function.__closure__
    )
    copy.__kwdefaults__ = function.__kwdefaults__
    _copies[id(copy)] = copy
    return copy


def _defs_in(code: CodeType) -> list[CodeType]:
    """The code of each `def` in this code. One with type parameters is nested a level deeper."""
    inner = [constant for constant in code.co_consts if type(constant) is type(code)]
    return inner + [
        each for outer in inner if outer.co_name.startswith("<generic") for each in _defs_in(outer)
    ]


def _is_at(code: CodeType, frame: FrameType) -> bool:
    """Whether the frame is on one of the decorator lines of that code's `def`."""
    if code.co_filename != frame.f_code.co_filename or code.co_name.startswith(("<", "__annotate__")):
        return False
    return code.co_firstlineno <= frame.f_lineno < _body_line(code)


def _body_line(code: CodeType) -> int:
    return min((line for _, _, line in code.co_lines() if line and line > code.co_firstlineno), default=0)


def _has_run(code: CodeType, frame: FrameType) -> bool:
    """Whether the `def` has run. It has not while the arguments of `@agent([tool(f)])` are evaluated."""
    body, done = _body_line(code), zip(range(frame.f_lasti // 2), frame.f_code.co_positions(), strict=False)
    return any(frame.f_lineno < (line or 0) <= body <= (end or 0) for _, (line, end, _, _) in done)


def _made_from(code: CodeType, frame: FrameType) -> list[Any]:
    """The functions that were made from this code, including copies that a decorator made.

    A copy is younger than the original, so the search stops at the generation that holds the original.
    """
    found = {}
    for generation in range(3):
        for each in gc.get_objects(generation):
            if type(each) is FunctionType and id(each) not in _copies:
                own = each.__code__
                if own.co_name == code.co_name and _is_at(own, frame):
                    found[id(each)] = each
        if any(function.__code__ is code for function in found.values()):
            break
    return list(found.values())


def _held_by(given: Any) -> list[Any]:
    """The functions that a callable leads to, through its layers, closures and attributes."""
    reached, seen = [given], {id(given)}
    for each in reached:
        inner = [*layers(each)[1:2], *getattr(each, "__dict__", {}).values()]
        for cell in (each.__closure__ or ()) if type(each) is FunctionType else ():
            try:
                inner.append(cell.cell_contents)
            except ValueError:
                continue
        for value in inner:
            # Only plain callables are opened, since looking into a client or a proxy can run its code.
            if type(value).__name__ in FUNCTION_KINDS and id(value) not in seen and len(seen) < _OBJECTS:
                seen.add(id(value))
                reached.append(value)
    return [each for each in reached if type(each) is FunctionType and id(each) not in _copies]


def _is_library(path: str) -> bool:
    return "-packages" in path or path.startswith(("<frozen", os.__file__.removesuffix("os.py")))


_TARGET = "_replayproof_target"


def is_forwarder(function: Any) -> bool:
    return _TARGET in function.__code__.co_varnames


def point_at(target: Any, function: Any) -> None:
    """Replaces the function's code, so that whoever already holds it reaches `target`."""
    code = function.__code__
    bare = FunctionType(code, {}, None, None, function.__closure__)
    function.__code__ = _code(target, ToolSignature(bare), function, flags(function), len(code.co_freevars))


def forwarder(target: Any, signature: ToolSignature, innermost: Any) -> Any:
    """A function with the tool's signature that only calls `target`, to serve as `__wrapped__`.

    Frameworks read the signature, globals and source of `__wrapped__`, and some call it.
    """
    like = innermost if type(innermost) is FunctionType else target
    function = FunctionType(_code(target, signature, like, flags(target), 0), like.__globals__)
    positional, defaults = signature.positional, signature.defaults
    function.__defaults__ = tuple(defaults[name] for name in positional if name in defaults) or None
    function.__kwdefaults__ = {name: defaults[name] for name in defaults if name not in positional} or None
    function.__annotations__ = dict(signature.hints)
    function.__name__, function.__qualname__ = target.__name__, target.__qualname__
    function.__module__, function.__doc__ = target.__module__, target.__doc__
    return function


def _code(target: Any, signature: ToolSignature, like: Any, kind: int, cell_count: int) -> CodeType:
    positional, rest = signature.positional, [f"*{signature.rest}"] if signature.rest else []
    keywords = [name for name in signature.by_keyword if name not in positional]
    more = [f"**{signature.more}"] if signature.more else []
    unnamed = sum(name not in signature.by_keyword for name in positional)
    parameters = [*positional[:unnamed], *["/"][:unnamed], *positional[unnamed:]]
    parameters += [*(rest or ["*"][: len(keywords)]), *keywords, *more]
    arguments = [*positional, *rest, *(f"{name}={name}" for name in keywords), *more]
    # A function accepts only code with as many free variables as its closure has.
    cells = "".join(f"_replayproof_cell{number}, " for number in range(cell_count))
    prefix, wait = ("async ", "await ") if kind & CO_COROUTINE else ("", "")
    namespace: dict[str, Any] = {}
    exec(
        f"def enclosing({cells}):\n"
        f"    {prefix}def forward({', '.join(parameters)}): "
        f"{_TARGET} = {_TARGET!r}; return {wait}{_TARGET}({', '.join(arguments)}); ({cells})\n"
        f"    return forward\n",
        namespace,
    )
    code: CodeType = namespace["enclosing"](*range(cell_count)).__code__
    source = like.__code__
    # The target is a constant, since the function's globals, closure and defaults all stay the tool's own.
    return code.replace(
        co_consts=tuple(target if constant == _TARGET else constant for constant in code.co_consts),
        co_filename=source.co_filename,
        co_firstlineno=source.co_firstlineno,
        co_name=source.co_name,
    )
