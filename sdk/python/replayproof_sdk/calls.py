"""One wrapped tool's calls. The real body is reached in two places, each after an answer of `ran`."""

import sys

from replayproof_sdk import service
from replayproof_sdk.arguments import Arguments, Unsendable
from replayproof_sdk.errors import ServiceError, ToolError
from replayproof_sdk.plain import plain_or_text
from replayproof_sdk.results import rebuilt
from replayproof_sdk.signature import Signature

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# Made when first needed, which for most agents is never.
_running: "list[Any]" = []


class Calls:
    def __init__(
        self, name: str, body: "Any", leave_out: frozenset[str], raises: "Any" = None, *, marks: bool = False
    ) -> None:
        """With `marks`, `running_body` names the tool while its body runs."""
        if not (raises is None or callable(raises)):
            raise TypeError(
                f"{name} has raises={raises!r}. Give one exception class, such as raises=ValueError."
            )
        self._raises, self._marks = raises, marks
        self._name, self._body, self._leave_out = name, body, leave_out
        self.signature = signature = Signature(body)
        self._arguments: Arguments | None = None
        self._warned = False
        if (unknown := leave_out - {*signature.names, signature.rest}) and not signature.more:
            raise TypeError(f"{name} has no parameter {min(unknown)!r}. Correct its leave_out.")

    def call(self, args: "tuple[Any, ...]", kwargs: "dict[str, Any]") -> "Any":
        tools = service.current()
        answer = tools.post("call", self._request(args, kwargs), tools.timeout)
        if not _says_run(answer):
            return self._result(answer)
        try:
            with _Mark(self._name, self._marks):
                result = self._body(*args, **kwargs)
        except Exception as error:
            try:
                tools.post("ran", _failure(answer, error), tools.timeout)
            except ServiceError as unreported:
                error.add_note(str(unreported))
            raise
        tools.post("ran", {"call": answer["call"], "result": plain_or_text(result)}, tools.timeout)
        return result

    async def call_async(self, args: "tuple[Any, ...]", kwargs: "dict[str, Any]") -> "Any":
        tools = service.current()
        answer = await tools.post_async("call", self._request(args, kwargs), tools.timeout)
        if not _says_run(answer):
            return self._result(answer)
        try:
            with _Mark(self._name, self._marks):
                result = await self._body(*args, **kwargs)
        except Exception as error:
            try:
                await tools.post_async("ran", _failure(answer, error), tools.timeout)
            except ServiceError as unreported:
                error.add_note(str(unreported))
            raise
        report = {"call": answer["call"], "result": plain_or_text(result)}
        await tools.post_async("ran", report, tools.timeout)
        return result

    def _request(self, args: "tuple[Any, ...]", kwargs: "dict[str, Any]") -> "dict[str, Any]":
        try:
            return self._reader().request(args, kwargs)
        except Unsendable as error:
            # A framework would show the error to its model and go on, as if the call had never been made.
            tools = service.current()
            tools.post("unsent", {"tool": self._name, "error": str(error)}, tools.timeout)
            raise

    def _reader(self) -> Arguments:
        if self._arguments is None:
            self._arguments = Arguments(self._name, self._body, self.signature, self._leave_out)
        return self._arguments

    def _result(self, answer: "dict[str, Any]") -> "Any":
        source = answer.get("source")
        if isinstance(source, str) and isinstance(answer.get("error"), str):
            error = ToolError(answer["error"], source)
            if self._raises:
                raise self._raises(answer["error"]) from error
            raise error
        if not isinstance(source, str) or source == "ran" or "result" not in answer:
            raise service.bad_answer("holds neither a result nor an error")
        value = answer["result"]
        try:
            return rebuilt(value, self.signature.hints.get("return", object), self._reader().namespace)
        except Exception as error:
            # Raising would tell the agent that a call failed which the test counts as made.
            if not self._warned:
                self._warned = True
                print(
                    f"replayproof: the {source} answer of {self._name} does not fit its return annotation "
                    f"({type(error).__name__}), so it is returned as it came.",
                    file=sys.stderr,
                )
            return value


def running_body() -> "Any":
    if not _running:
        from contextvars import ContextVar

        _running.append(ContextVar("replayproof_running_body"))
    return _running[0]


class _Mark:
    def __init__(self, name: str, wanted: bool) -> None:
        self._name, self._wanted = name, wanted

    def __enter__(self) -> None:
        self._token = self._wanted and running_body().set(self._name)

    def __exit__(self, *_: object) -> None:
        if self._wanted:
            running_body().reset(self._token)


def _says_run(answer: "dict[str, Any]") -> bool:
    return answer.get("source") == "ran" and answer.get("call") is not None and answer.get("error") is None


def _failure(answer: "dict[str, Any]", error: Exception) -> "dict[str, Any]":
    return {"call": answer["call"], "error": f"{type(error).__name__}: {error}"}
