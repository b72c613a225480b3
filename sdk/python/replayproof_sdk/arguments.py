"""A Python call as the model would have written it."""

from replayproof_sdk.context import CONTEXT_PARAMETERS, is_context_class, is_context_hint
from replayproof_sdk.hints import resolved
from replayproof_sdk.plain import plain
from replayproof_sdk.signature import Signature, layers

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_NO_JSON_FORM = (TypeError, ValueError, RecursionError)


class Unsendable(TypeError):
    """The call is one that the real tool would have taken."""


class Arguments:
    """Built at the first call, when the names in string annotations exist."""

    def __init__(self, tool: str, function: "Any", signature: Signature, leave_out: frozenset[str]) -> None:
        self._tool, self._signature = tool, signature
        innermost = layers(function)[-1]
        self.namespace: dict[str, Any] = getattr(innermost, "__globals__", {})
        self._owner, _, self._attribute = str(getattr(innermost, "__qualname__", "")).rpartition(".")
        self._left_out = {*leave_out, *CONTEXT_PARAMETERS}
        self._defaults: dict[str, Any] = {signature.rest: []} if signature.rest else {}
        for name in signature.names:
            hint = resolved(signature.hints.get(name), self.namespace)
            if is_context_hint(hint, self.namespace):
                self._left_out.add(name)
            elif name not in self._left_out:
                self._note_default(name, hint)

    def request(self, args: "tuple[Any, ...]", kwargs: "dict[str, Any]") -> "dict[str, Any]":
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
                arguments[name] = plain(value, as_sent=True)
            except _NO_JSON_FORM as error:
                if name in signature.defaults and value is signature.defaults[name]:
                    continue
                raise Unsendable(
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
                self._defaults[name] = plain(default, as_sent=True)
                return
            except _NO_JSON_FORM:
                # A client or a sentinel, which no model could have sent.
                continue

    def _is_receiver(self, name: str, value: object) -> bool:
        """Whether this first argument is a method's instance or class, whatever it is called."""
        for kind in (value if isinstance(value, type) else type(value)).__mro__:
            if kind.__qualname__ == self._owner:
                return not isinstance(vars(kind).get(self._attribute), staticmethod)
        return name in ("self", "cls")


def _is_field(value: object) -> bool:
    """Pydantic's `Field(...)`, which frameworks accept in place of a default."""
    return type(value).__name__ == "FieldInfo" and hasattr(value, "is_required")


def _same(value: object, default: object) -> bool:
    return value == default and isinstance(value, bool) == isinstance(default, bool)
