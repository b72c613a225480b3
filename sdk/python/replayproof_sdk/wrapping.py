"""Builds the function that stands in for a tool during a test."""

from replayproof_sdk import service
from replayproof_sdk.bodies import being_defined, copy_of, originals
from replayproof_sdk.calls import Calls, running_body
from replayproof_sdk.forwarders import forwarder, is_forwarder, point_at
from replayproof_sdk.signature import (
    CO_ASYNC_GENERATOR,
    CO_COROUTINE,
    CO_GENERATOR,
    FUNCTION,
    FUNCTION_KINDS,
    Signature,
    flags,
    layers,
)

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import FrameType
    from typing import Any

_KEPT = ("__module__", "__name__", "__qualname__", "__doc__", "__annotations__", "__type_params__")


def wrap(
    function: "Any", name: str | None, leave_out: frozenset[str], caller: "FrameType", raises: "Any" = None
) -> "Any":
    if isinstance(function, staticmethod | classmethod):
        return type(function)(wrap(function.__func__, name, leave_out, caller, raises))
    defined = being_defined(function, caller)
    is_plain = type(function).__name__ in FUNCTION_KINDS
    if not (is_plain or defined):
        raise TypeError(
            f"@tool needs a function, and got {type(function).__name__}, whose real code would still run. "
            "Put @tool directly above `def`, below the framework's decorator."
        )
    chain = layers(function) if is_plain else []
    is_opaque = bool(defined) and _is_opaque(function, chain, defined)
    name = _name(name, function, chain, defined)
    if any(flags(layer) & (CO_GENERATOR | CO_ASYNC_GENERATOR) for layer in (*chain, *defined)):
        raise TypeError(
            f"{name} is a generator, and a recorded call has one result. "
            "Put @tool on a function that returns the whole result, and yield from that."
        )
    if is_plain and getattr(function, "_replayproof", None) == (function, name, leave_out, raises):
        return function
    if is_opaque or function in defined:
        stand_ins = [_take_body(each, name, leave_out, raises) for each in defined]
        wrapper = function if is_opaque else stand_ins[defined.index(function)]
    else:
        wrapper = _wrapper(Calls(name, function, leave_out, raises, marks=bool(defined)), function, name)
        for each in defined:
            _take_body(each, name, leave_out & set(Signature(each).names), raises, is_inner=True)
    if not is_opaque:
        wrapper._replayproof = (wrapper, name, leave_out, raises)
    # After `tool(function)`, the agent may use a read for other ends too. A write is never its own to make.
    if name in service.announce(name) and not defined:
        for each in originals(function, name):
            if not is_forwarder(each):
                _take_body(each, name, leave_out & set(Signature(each).names), raises)
    return wrapper


def _is_opaque(function: "Any", chain: "list[Any]", defined: "list[Any]") -> bool:
    """A tool object, or a decorator without `functools.wraps`, may not say what it takes. Then only the
    function below it can tell the trial of a call."""
    if any(layer is each for layer in chain for each in defined):
        return False
    return (
        not chain
        or type(chain[-1]) is not FUNCTION
        or not (own := Signature(function)).names
        or bool(own.rest)
    )


def _name(given: str | None, function: "Any", chain: "list[Any]", defined: "list[Any]") -> str:
    # A framework's tool object has the name that the model is told.
    if not given and type(function).__name__ not in FUNCTION_KINDS and hasattr(function, "description"):
        given = own if isinstance(own := getattr(function, "name", None), str) else None
    # A decorator's inner function may have kept a name such as `wrapper`.
    own_names = {layer.__code__.co_name for layer in chain if defined and type(layer) is FUNCTION}
    names = [layer.__name__ for layer in chain if hasattr(layer, "__name__")]
    names = [each for each in names if each not in own_names] + [each.__name__ for each in defined]
    name = given or next(iter(names), None)
    if not isinstance(name, str) or name == "<lambda>":
        raise TypeError('This tool has no name. Give production\'s: tool(function, name="...").')
    return name


def _take_body(
    function: "Any", name: str, leave_out: frozenset[str], raises: "Any", *, is_inner: bool = False
) -> "Any":
    """Moves the function's code into a copy that only a stand-in holds, and points the function at that."""
    _copy_description(function, body := copy_of(function))
    wrapper = _wrapper(Calls(name, body, leave_out, raises), body, name)

    # The stand-in above the other decorators has been told to run the body, and has counted the call.
    def inner(*args: "Any", **kwargs: "Any") -> "Any":
        return (body if running_body().get(None) == name else wrapper)(*args, **kwargs)

    point_at(inner if is_inner else wrapper, function)
    return wrapper


def _wrapper(calls: Calls, body: "Any", name: str) -> "Any":
    chain = layers(body)
    wrapper = _stand_in(calls, chain)
    _copy_description(body, wrapper)
    if not hasattr(body, "__name__"):
        wrapper.__name__ = wrapper.__qualname__ = name
    wrapper.__wrapped__ = forwarder(wrapper, calls.signature, chain[-1])
    return wrapper


def _stand_in(calls: Calls, chain: "list[Any]") -> "Any":
    is_async = [bool(flags(layer) & CO_COROUTINE) for layer in chain if type(layer) is FUNCTION]

    async def asynchronous(*args: "Any", **kwargs: "Any") -> "Any":
        return await calls.call_async(args, kwargs)

    def synchronous(*args: "Any", **kwargs: "Any") -> "Any":
        return calls.call(args, kwargs)

    # A plain decorator over `async def` passes the coroutine on, or runs it, which it cannot do in a loop.
    def either(*args: "Any", **kwargs: "Any") -> "Any":
        return calls.call_async(args, kwargs) if service.running_loop() else calls.call(args, kwargs)

    return synchronous if not any(is_async) else asynchronous if is_async[0] else either


def _copy_description(source: "Any", target: "Any") -> None:
    """What `functools.wraps` does, without importing it and `collections`."""
    for attribute in _KEPT:
        if hasattr(source, attribute):
            setattr(target, attribute, getattr(source, attribute))
    vars(target).update(getattr(source, "__dict__", {}))
