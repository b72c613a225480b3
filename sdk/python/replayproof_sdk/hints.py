"""Annotations, read without importing `typing`."""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def resolved(hint: "Any", namespace: "dict[str, Any]") -> "Any":
    """What a string or alias stands for. A string stays one when its names exist only for a type checker."""
    # A quoted annotation under `from __future__ import annotations` is quoted twice, and may name an alias.
    for _ in range(8):
        hint = getattr(hint, "__forward_arg__", hint)
        if type(hint).__name__ == "TypeAliasType":
            hint = hint.__value__
        elif not isinstance(hint, str):
            break
        else:
            try:
                hint = eval(hint, namespace)
            except Exception:
                break
    return hint


def is_union(hint: object) -> bool:
    origin = getattr(hint, "__origin__", None)
    return isinstance(hint, type(int | str)) or getattr(origin, "_name", None) == "Union"
