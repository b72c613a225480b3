"""Tells the arguments that a framework supplies from those that the model sent."""

from replayproof_sdk.hints import is_union, resolved

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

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
# Class names, by top-level package. Their subclasses count too.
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


def is_context_hint(hint: "Any", namespace: "dict[str, Any]") -> bool:
    hint = resolved(hint, namespace)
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
