"""A recorded answer as the type that the tool says it returns."""

import sys

from replayproof_sdk.hints import is_union, resolved
from replayproof_sdk.jsontext import dumps, loads

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_SEQUENCES = {"Sequence", "MutableSequence", "Iterable", "Collection"}
_MAPPINGS = {"Mapping", "MutableMapping"}


def rebuilt(value: "Any", hint: "Any", namespace: "dict[str, Any]") -> "Any":
    """Raises if the value does not fit."""
    hint = resolved(hint, namespace)
    if hint is str:
        return value if isinstance(value, str) else "" if value is None else dumps(value)
    if hint is None or hint is type(None):
        return _expect(None if value == "" else _parsed(value), type(None))
    if hasattr(hint, "__metadata__"):
        return rebuilt(value, hint.__origin__, namespace)
    if hasattr(hint, "__supertype__"):
        return rebuilt(value, hint.__supertype__, namespace)
    if is_union(hint):
        return _one_of(value, [resolved(member, namespace) for member in hint.__args__], namespace)
    kind, inner = getattr(hint, "__origin__", hint), getattr(hint, "__args__", ())
    if getattr(kind, "_name", None) == "Literal":
        return inner[inner.index(value if value in inner else _parsed(value))]
    if not isinstance(kind, type) or kind is object or kind.__module__ == "typing":
        return value
    if kind in (bool, int, float):
        value = _parsed(value)
        if kind is not bool and type(value) in (int, float) and kind(value) == value:
            return kind(value)
        return _expect(value, kind)
    abstract = kind.__name__ if kind.__module__ == "collections.abc" else ""
    if kind is dict or abstract in _MAPPINGS:
        keys, items = inner or (object, object)
        pairs = _expect(_parsed(value), dict).items()
        return {rebuilt(key, keys, namespace): rebuilt(item, items, namespace) for key, item in pairs}
    if kind in (list, tuple, set, frozenset) or abstract in _SEQUENCES:
        items = _expect(_parsed(value), list, tuple, set)
        if kind is not tuple or not inner or inner[-1] is ...:
            inner = (inner[:1] or (object,)) * len(items)
        built = [rebuilt(item, each, namespace) for item, each in zip(items, inner, strict=True)]
        return built if abstract else kind(built)
    return _instance(value, kind)


def _one_of(value: "Any", members: "list[Any]", namespace: "dict[str, Any]") -> "Any":
    if (value is None or isinstance(value, str)) and type(value) in members:
        return value
    # The value's own type first, and `str`, which anything fits, last.
    for member in sorted(members, key=lambda member: (member is str, member is not type(value))):
        try:
            return rebuilt(value, member, namespace)
        except Exception:
            continue
    raise ValueError("it fits no member of the union")


def _instance(value: "Any", kind: "Any") -> "Any":
    if validate := getattr(kind, "model_validate", None) or getattr(kind, "parse_obj", None):
        fields = _parsed(value)
        try:
            return validate(fields)
        except ValueError:
            # A strict model takes dates only from JSON, and a record may use names in place of aliases.
            return kind.model_validate_json(dumps(fields), by_name=True)
    if hasattr(kind, "__dataclass_fields__") or hasattr(kind, "_fields") or hasattr(kind, "__total__"):
        return _record(_parsed(value), kind)
    if hasattr(kind, "__members__"):
        try:
            return kind(value)
        except ValueError:
            return kind.__members__.get(str(value).removeprefix(f"{kind.__name__}.")) or kind(_parsed(value))
    if kind is bytes:
        return _expect(value, str).encode()
    if hasattr(kind, "fromisoformat"):
        return kind.fromisoformat(_expect(value, str).strip('"'))
    if kind.__module__.partition(".")[0] in ("decimal", "uuid", "pathlib"):
        return kind(str(_expect(value, str, int, float)).strip('"'))
    return _expect(value, kind)


def _record(value: "Any", kind: "Any") -> "Any":
    """A dataclass, named tuple or typed dictionary."""
    if hasattr(kind, "_fields") and isinstance(value, list | tuple):
        value = dict(zip(kind._fields, value, strict=False))
    hints: dict[str, tuple[Any, dict[str, Any]]] = {}
    for base in reversed(kind.__mro__):
        namespace = getattr(sys.modules.get(base.__module__), "__dict__", {})
        hints |= {name: (hint, namespace) for name, hint in getattr(base, "__annotations__", {}).items()}
    fields = {
        name: item if item is None or name not in hints else rebuilt(item, *hints[name])
        for name, item in _expect(value, dict).items()
    }
    if declared := getattr(kind, "__dataclass_fields__", None):
        fields = {name: item for name, item in fields.items() if name in declared and declared[name].init}
    return kind(**fields)


def _parsed(value: "Any") -> "Any":
    """Traces hold a structured result as JSON text, or as what `str()` made of it."""
    if not isinstance(value, str):
        return value
    try:
        return loads(value)
    except ValueError:
        from replayproof_sdk.printed import read_printed

        return read_printed(value)


def _expect(value: "Any", *kinds: type) -> "Any":
    if type(value) not in kinds:
        raise ValueError(f"it is {type(value).__name__}, not {kinds[0].__name__}")
    return value
