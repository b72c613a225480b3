"""Builds the function that stands in for a tool during a test."""

from replayproof_sdk import service
from replayproof_sdk.calls import Calls
from replayproof_sdk.registered import copy_of, is_being_defined, point_at
from replayproof_sdk.signature import CO_ASYNC_GENERATOR, CO_COROUTINE, CO_GENERATOR, FUNCTION, flags, layers

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import FrameType
    from typing import Any

_FUNCTION_KINDS = {"function", "method", "builtin_function_or_method", "partial", "_lru_cache_wrapper"}
_KEPT = ("__module__", "__name__", "__qualname__", "__doc__", "__annotations__", "__type_params__")


def wrap(
    function: "Any", name: str | None, leave_out: frozenset[str], caller: "FrameType", raises: "Any" = None
) -> "Any":
    if isinstance(function, staticmethod | classmethod):
        return type(function)(wrap(function.__func__, name, leave_out, caller, raises))
    if type(function).__name__ not in _FUNCTION_KINDS:
        raise TypeError(
            f"@tool needs a function, and got {type(function).__name__}, whose real code would still run. "
            "Put @tool directly above `def`, below the framework's decorator."
        )
    chain = layers(function)
    name = name or next((layer.__name__ for layer in chain if hasattr(layer, "__name__")), None)
    if not isinstance(name, str) or name == "<lambda>":
        raise TypeError('This tool has no name. Give production\'s: tool(function, name="...").')
    if any(flags(layer) & (CO_GENERATOR | CO_ASYNC_GENERATOR) for layer in chain):
        raise TypeError(
            f"{name} is a generator, and a recorded call has one result. "
            "Put @tool on a function that returns the whole result, and yield from that."
        )
    if getattr(function, "_replayproof", None) == (function, name, leave_out, raises):
        return function
    body = function
    if is_being_defined(function, caller):
        _copy_description(function, body := copy_of(function))
    wrapper = _stand_in(Calls(name, body, leave_out, raises), chain)
    _copy_description(body, wrapper)
    wrapper.__wrapped__ = body
    if body is not function:
        point_at(wrapper, function)
    if not hasattr(function, "__name__"):
        wrapper.__name__ = wrapper.__qualname__ = name
    wrapper._replayproof = (wrapper, name, leave_out, raises)
    service.announce(name)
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
