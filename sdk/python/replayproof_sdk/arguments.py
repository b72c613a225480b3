"""Converts a Python call of a tool to the JSON arguments that the model would have written.

Arguments that a framework supplies, such as its context object, are left out.
"""

import inspect
from types import FunctionType
from typing import Any

from replayproof_sdk.values import is_union, resolve_hint, to_json

FUNCTION_KINDS = {"function", "method", "builtin_function_or_method", "partial", "_lru_cache_wrapper"}


def layers(function: Any) -> list[Any]:
    """Lists the callable, then the function under each decorator, partial or bound method."""
    found = [function]
    while len(found) < 100:
        inner = (getattr(found[-1], name, None) for name in ("__func__", "__wrapped__", "func"))
        if (following := next(filter(callable, inner), None)) is None:
            break
        found.append(following)
    return found


def flags(function: object) -> int:
    return function.__code__.co_flags if isinstance(function, FunctionType) else 0


class ToolSignature:
    def __init__(self, function: Any) -> None:
        self.positional: list[str] = []
        self.by_keyword: list[str] = []
        # The names of `*args` and `**kwargs`.
        self.rest: str | None = None
        self.more: str | None = None
        self.defaults: dict[str, Any] = {}
        self.hints: dict[str, Any] = {}
        signature = inspect.signature(function)
        for name, parameter in signature.parameters.items():
            if parameter.kind in (parameter.POSITIONAL_ONLY, parameter.POSITIONAL_OR_KEYWORD):
                self.positional.append(name)
            if parameter.kind in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
                self.by_keyword.append(name)
            if parameter.kind is parameter.VAR_POSITIONAL:
                self.rest = name
            if parameter.kind is parameter.VAR_KEYWORD:
                self.more = name
            if parameter.default is not parameter.empty:
                self.defaults[name] = parameter.default
            if parameter.annotation is not parameter.empty:
                self.hints[name] = parameter.annotation
        if signature.return_annotation is not signature.empty:
            self.hints["return"] = signature.return_annotation
        self.names = list(dict.fromkeys(self.positional + self.by_keyword))

    def bind(
        self, tool: str, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[dict[str, Any], dict[str, Any]]:
        """Returns the values for named parameters, and those for `**kwargs`. Raises where Python would."""
        given, extra = dict(zip(self.positional, args, strict=False)), {}
        if len(args) > len(self.positional):
            if self.rest is None:
                raise TypeError(
                    f"{tool}() takes {len(self.positional)} positional arguments, not {len(args)}"
                )
            given[self.rest] = args[len(self.positional) :]
        for name, value in kwargs.items():
            if name in self.by_keyword:
                if name in given:
                    raise TypeError(f"{tool}() got multiple values for argument {name!r}")
                given[name] = value
            elif self.more:
                extra[name] = value
            else:
                raise TypeError(f"{tool}() got an unexpected keyword argument {name!r}")
        return given, extra


_LANGCHAIN = {
    "AsyncCallbackManagerForToolRun",
    "BaseCallbackManager",
    "BaseRunManager",
    "CallbackManagerForToolRun",
    "Callbacks",
    "InjectedState",
    "InjectedStore",
    "InjectedToolArg",
    "InjectedToolCallId",
    "RunnableConfig",
    "ToolRuntime",
}
# The context classes that frameworks pass to tools, by top-level package. Their subclasses count too.
_CLASSES = {
    "agents": {"RunContextWrapper", "ToolContext"},
    "pydantic_ai": {"RunContext"},
    "google": {"CallbackContext", "ReadonlyContext", "ToolContext"},
    "mcp": {"Context"},
    "fastmcp": {"Context"},
    "langchain": _LANGCHAIN,
    "langchain_core": _LANGCHAIN,
    "langgraph": _LANGCHAIN,
}
_NAMES = set().union(*_CLASSES.values())
# Google's ADK and LangChain fill these by name, whatever their annotation.
CONTEXT_PARAMETERS = frozenset({"tool_context", "run_manager"})


def is_context_class(kind: type) -> bool:
    return kind.__module__ != "builtins" and any(
        base.__name__ in _CLASSES.get(str(base.__module__).partition(".")[0], ()) for base in kind.__mro__
    )


def is_context_hint(hint: Any, namespace: dict[str, Any]) -> bool:
    hint = resolve_hint(hint, namespace)
    if isinstance(hint, str):
        words = "".join(letter if letter.isalnum() or letter == "_" else " " for letter in hint).split()
        return not _NAMES.isdisjoint(words)
    if is_union(hint):
        return any(is_context_hint(member, namespace) for member in hint.__args__)
    if marks := getattr(hint, "__metadata__", None):
        marked = any(is_context_class(mark if isinstance(mark, type) else type(mark)) for mark in marks)
        return marked or is_context_hint(hint.__origin__, namespace)
    kind = getattr(hint, "__origin__", hint)
    return isinstance(kind, type) and is_context_class(kind)


_NO_JSON_FORM = (TypeError, ValueError, RecursionError)


class UnsendableArgument(TypeError):
    """An argument has no JSON form, although the real tool would have accepted it."""


class ArgumentEncoder:
    """Builds a call's request. It is made at the first call, when string annotations can be resolved."""

    def __init__(self, tool: str, function: Any, signature: ToolSignature, leave_out: frozenset[str]) -> None:
        self._tool, self._signature = tool, signature
        innermost = layers(function)[-1]
        self.namespace: dict[str, Any] = getattr(innermost, "__globals__", {})
        self._owner, _, self._attribute = str(getattr(innermost, "__qualname__", "")).rpartition(".")
        self._left_out = {*leave_out, *CONTEXT_PARAMETERS}
        self._defaults: dict[str, Any] = {signature.rest: []} if signature.rest else {}
        for name in signature.names:
            hint = resolve_hint(signature.hints.get(name), self.namespace)
            if is_context_hint(hint, self.namespace):
                self._left_out.add(name)
            elif name not in self._left_out:
                self._note_default(name, hint)

    def request(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        signature = self._signature
        given, extra = signature.bind(self._tool, args, kwargs)
        for name in signature.names:
            if name not in given and name not in signature.defaults and name not in self._left_out:
                raise TypeError(f"{self._tool}() is missing the argument {name!r}")
        first = signature.positional[0] if signature.positional else ""
        if self._owner and first in given and self._is_receiver(first, given[first]):
            del given[first]
        arguments = {}
        for name, value in (given | extra).items():
            if name in self._left_out or is_context_class(type(value)):
                continue
            try:
                arguments[name] = to_json(value, as_sent=True)
            except _NO_JSON_FORM as error:
                if name in signature.defaults and value is signature.defaults[name]:
                    continue
                raise UnsendableArgument(
                    f"The argument {name!r} of {self._tool} cannot be sent as JSON ({error}). "
                    f"If the model does not supply it, write @tool(leave_out=[{name!r}])."
                ) from None
        defaults = [
            name
            for name, default in self._defaults.items()
            if _same(arguments.setdefault(name, default), default)
        ]
        return {"tool": self._tool, "arguments": arguments, "defaults": defaults}

    def _note_default(self, name: str, hint: object) -> None:
        candidates = [self._signature.defaults[name]] if name in self._signature.defaults else []
        candidates += filter(_is_field, getattr(hint, "__metadata__", ()))
        for default in candidates:
            try:
                if _is_field(default):
                    if default.is_required():
                        continue
                    default = default.get_default(call_default_factory=True)
                self._defaults[name] = to_json(default, as_sent=True)
                return
            except _NO_JSON_FORM:
                # This default is a client or a sentinel, which no model could have sent.
                continue

    def _is_receiver(self, name: str, value: object) -> bool:
        """Whether this first argument is a method's instance or class, whatever it is called."""
        for kind in (value if isinstance(value, type) else type(value)).__mro__:
            if kind.__qualname__ == self._owner:
                return not isinstance(vars(kind).get(self._attribute), staticmethod)
        return name in ("self", "cls")


def _is_field(value: object) -> bool:
    """Whether this is pydantic's `Field(...)`, which frameworks accept in place of a default."""
    return type(value).__name__ == "FieldInfo" and hasattr(value, "is_required")


def _same(value: object, default: object) -> bool:
    return value == default and isinstance(value, bool) == isinstance(default, bool)
