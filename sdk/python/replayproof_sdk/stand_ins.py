"""Builds the stand-in that replaces a tool during a trial, and makes its calls.

The real code runs only in `ToolCaller.call` and `call_async`, and only after the service answers `ran`.
"""

import sys
from contextvars import ContextVar
from inspect import CO_ASYNC_GENERATOR, CO_COROUTINE, CO_GENERATOR
from types import FrameType, FunctionType
from typing import Any

from replayproof_sdk import service
from replayproof_sdk.arguments import (
    FUNCTION_KINDS,
    ArgumentEncoder,
    ToolSignature,
    UnsendableArgument,
    flags,
    layers,
)
from replayproof_sdk.errors import ServiceError, ToolError
from replayproof_sdk.function_code import being_defined, copy_of, forwarder, is_forwarder, originals, point_at
from replayproof_sdk.injected_errors import injected_error
from replayproof_sdk.values import rebuild, to_json_or_text

_KEPT = ("__module__", "__name__", "__qualname__", "__doc__", "__annotations__", "__type_params__")


# The name of the tool whose real code is running in this thread or task.
_running_tool: ContextVar[str | None] = ContextVar("replayproof_running_tool", default=None)


class ToolCaller:
    """Sends one tool's calls to the tool service. With `marks`, it sets `_running_tool` for the real code."""

    def __init__(
        self, name: str, body: Any, leave_out: frozenset[str], raises: Any = None, *, marks: bool = False
    ) -> None:
        if not (raises is None or callable(raises)):
            raise TypeError(
                f"{name} has raises={raises!r}. Give one exception class, such as raises=ValueError."
            )
        self._raises, self._marks = raises, marks
        self._name, self._body, self._leave_out = name, body, leave_out
        self.signature = signature = ToolSignature(body)
        self._arguments: ArgumentEncoder | None = None
        self._warned = False
        if (unknown := leave_out - {*signature.names, signature.rest}) and not signature.more:
            raise TypeError(f"{name} has no parameter {min(unknown)!r}. Correct its leave_out.")

    def call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        tools = service.current()
        answer = tools.post("call", self._request(args, kwargs), tools.timeout)
        if not _says_run(answer):
            return self._result(answer)
        try:
            with _RunningMark(self._name, self._marks):
                result = self._body(*args, **kwargs)
        except Exception as error:
            try:
                tools.post("ran", _failure(answer, error), tools.timeout)
            except ServiceError as unreported:
                error.add_note(str(unreported))
            raise
        tools.post("ran", {"call": answer["call"], "result": to_json_or_text(result)}, tools.timeout)
        return result

    async def call_async(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        tools = service.current()
        answer = await tools.post_async("call", self._request(args, kwargs), tools.timeout)
        if not _says_run(answer):
            return self._result(answer)
        try:
            with _RunningMark(self._name, self._marks):
                result = await self._body(*args, **kwargs)
        except Exception as error:
            try:
                await tools.post_async("ran", _failure(answer, error), tools.timeout)
            except ServiceError as unreported:
                error.add_note(str(unreported))
            raise
        report = {"call": answer["call"], "result": to_json_or_text(result)}
        await tools.post_async("ran", report, tools.timeout)
        return result

    def _request(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        try:
            return self._encoder().request(args, kwargs)
        except UnsendableArgument as error:
            # A framework would show the error to its model and go on, as if the call had never been made.
            tools = service.current()
            tools.post("unsent", {"tool": self._name, "error": str(error)}, tools.timeout)
            raise

    def _encoder(self) -> ArgumentEncoder:
        if self._arguments is None:
            self._arguments = ArgumentEncoder(self._name, self._body, self.signature, self._leave_out)
        return self._arguments

    def _result(self, answer: dict[str, Any]) -> Any:
        source = answer.get("source")
        if isinstance(source, str) and isinstance(answer.get("error"), str):
            if kind := answer.get("injected"):
                raise injected_error(kind, answer["error"], self._raises)
            error = ToolError(answer["error"], source)
            if self._raises:
                raise self._raises(answer["error"]) from error
            raise error
        if not isinstance(source, str) or source == "ran" or "result" not in answer:
            raise service.bad_answer("holds neither a result nor an error")
        value = answer["result"]
        try:
            return rebuild(value, self.signature.hints.get("return", object), self._encoder().namespace)
        except Exception as error:
            if answer.get("injected"):
                # The real tool could not have built its return type from an empty answer either.
                raise injected_error(
                    "error", "The call failed: its answer was empty.", self._raises
                ) from error
            # Raising would tell the agent that a call failed which the trial counts as made.
            if not self._warned:
                self._warned = True
                print(
                    f"replayproof: the {source} answer of {self._name} does not fit its return annotation "
                    f"({type(error).__name__}), so it is returned as it came.",
                    file=sys.stderr,
                )
            return value


class _RunningMark:
    """Sets `_running_tool`. It is a class because `contextmanager` breaks a tool's frozen exception."""

    def __init__(self, name: str, wanted: bool) -> None:
        self._name, self._wanted = name, wanted

    def __enter__(self) -> None:
        self._token = _running_tool.set(self._name) if self._wanted else None

    def __exit__(self, *_: object) -> None:
        if self._token:
            _running_tool.reset(self._token)


def _says_run(answer: dict[str, Any]) -> bool:
    return answer.get("source") == "ran" and answer.get("call") is not None and answer.get("error") is None


def _failure(answer: dict[str, Any], error: Exception) -> dict[str, Any]:
    return {"call": answer["call"], "error": f"{type(error).__name__}: {error}"}


def wrap(
    function: Any, name: str | None, leave_out: frozenset[str], caller: FrameType, raises: Any = None
) -> Any:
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
        wrapper = _wrapper(ToolCaller(name, function, leave_out, raises, marks=bool(defined)), function, name)
        for each in defined:
            _take_body(each, name, leave_out & set(ToolSignature(each).names), raises, is_inner=True)
    if not is_opaque:
        wrapper._replayproof = (wrapper, name, leave_out, raises)
    # After a plain `tool(function)`, the agent may still use the original of a read for other purposes. The
    # original of a write must never run, so it is redirected too.
    if name in service.announce(name) and not defined:
        for each in originals(function, name):
            if not is_forwarder(each):
                _take_body(each, name, leave_out & set(ToolSignature(each).names), raises)
    return wrapper


def _is_opaque(function: Any, chain: list[Any], defined: list[Any]) -> bool:
    """Whether the decorated object hides its parameters, as a tool object or a careless decorator may.

    Only the function below it can then report a call to the trial.
    """
    if any(layer is each for layer in chain for each in defined):
        return False
    return (
        not chain
        or type(chain[-1]) is not FunctionType
        or not (own := ToolSignature(function)).names
        or bool(own.rest)
    )


def _name(given: str | None, function: Any, chain: list[Any], defined: list[Any]) -> str:
    # A framework's tool object has the name that the model is told.
    if not given and type(function).__name__ not in FUNCTION_KINDS and hasattr(function, "description"):
        given = own if isinstance(own := getattr(function, "name", None), str) else None
    # A decorator's inner function may have kept a name such as `wrapper`.
    own_names = {layer.__code__.co_name for layer in chain if defined and type(layer) is FunctionType}
    names = [layer.__name__ for layer in chain if hasattr(layer, "__name__")]
    names = [each for each in names if each not in own_names] + [each.__name__ for each in defined]
    name = given or next(iter(names), None)
    if not isinstance(name, str) or name == "<lambda>":
        raise TypeError('This tool has no name. Give production\'s: tool(function, name="...").')
    return name


def _take_body(
    function: Any, name: str, leave_out: frozenset[str], raises: Any, *, is_inner: bool = False
) -> Any:
    """Moves the function's code into a copy that only a stand-in holds, and points the function at that."""
    _copy_description(function, body := copy_of(function))
    wrapper = _wrapper(ToolCaller(name, body, leave_out, raises), body, name)

    # If the outer stand-in is already running this tool's real code, it has counted the call.
    def inner(*args: Any, **kwargs: Any) -> Any:
        return (body if _running_tool.get() == name else wrapper)(*args, **kwargs)

    point_at(inner if is_inner else wrapper, function)
    return wrapper


def _wrapper(calls: ToolCaller, body: Any, name: str) -> Any:
    chain = layers(body)
    wrapper = _stand_in(calls, chain)
    _copy_description(body, wrapper)
    if not hasattr(body, "__name__"):
        wrapper.__name__ = wrapper.__qualname__ = name
    wrapper.__wrapped__ = forwarder(wrapper, calls.signature, chain[-1])
    return wrapper


def _stand_in(calls: ToolCaller, chain: list[Any]) -> Any:
    is_async = [bool(flags(layer) & CO_COROUTINE) for layer in chain if type(layer) is FunctionType]

    async def asynchronous(*args: Any, **kwargs: Any) -> Any:
        return await calls.call_async(args, kwargs)

    def synchronous(*args: Any, **kwargs: Any) -> Any:
        return calls.call(args, kwargs)

    # A plain decorator over `async def` passes the coroutine on, or runs it, which it cannot do in a loop.
    def either(*args: Any, **kwargs: Any) -> Any:
        return calls.call_async(args, kwargs) if service.running_loop() else calls.call(args, kwargs)

    return synchronous if not any(is_async) else asynchronous if is_async[0] else either


def _copy_description(source: Any, target: Any) -> None:
    """Like `functools.wraps`, but sets no `__wrapped__`, which would expose the real code."""
    for attribute in _KEPT:
        if hasattr(source, attribute):
            setattr(target, attribute, getattr(source, attribute))
    vars(target).update(getattr(source, "__dict__", {}))
