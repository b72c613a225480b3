"""Converts Python values to JSON, and a recorded result back to the type that its tool returns."""

import ast
import dataclasses
import json
import os
import re
import sys
from collections import deque
from collections.abc import Mapping
from enum import Enum
from typing import Any


def dumps(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


def to_json(value: Any, as_sent: bool = False) -> Any:
    """Converts a value to JSON's types. `as_sent` omits a pydantic model's unset fields, as the call did."""
    kind = type(value)
    if value is None or kind is str or kind is int or kind is bool:
        return value
    if isinstance(value, Enum):
        return to_json(value.value, as_sent)
    if isinstance(value, float):
        return float(value) if value - value == 0 else str(value)
    if isinstance(value, str | int):
        return value
    if isinstance(value, Mapping):
        return {_key(key): to_json(item, as_sent) for key, item in value.items()}
    if isinstance(value, list | tuple | deque):
        return [to_json(item, as_sent) for item in value]
    if isinstance(value, set | frozenset):
        return sorted((to_json(item, as_sent) for item in value), key=dumps)
    if hasattr(kind, "model_dump"):
        return to_json(value.model_dump(mode="json", by_alias=True, exclude_unset=as_sent))
    if hasattr(kind, "__fields_set__"):  # pydantic 1
        return to_json(value.dict(by_alias=True, exclude_unset=as_sent))
    if hasattr(kind, "__dataclass_fields__"):
        return {
            field.name: to_json(getattr(value, field.name), as_sent) for field in dataclasses.fields(value)
        }
    return _scalar(value)


def to_json_or_text(value: object) -> Any:
    try:
        return to_json(value)
    except (TypeError, ValueError, RecursionError):
        return str(value)


def _scalar(value: Any) -> Any:
    if _is(value, "datetime", "date") or _is(value, "datetime", "time"):
        return value.isoformat().replace("+00:00", "Z")
    if _is(value, "decimal", "Decimal"):
        exact = value.is_finite() and type(value)(repr(float(value))) == value
        return float(value) if exact else str(value)
    if _is(value, "uuid", "UUID") or isinstance(value, os.PathLike):
        return str(value)
    if isinstance(value, bytes | bytearray):
        return value.decode(errors="backslashreplace")
    # Durations, URLs and the like, written as the framework that parsed them would write them.
    if (core := sys.modules.get("pydantic_core")) and not hasattr(value, "__next__"):
        return core.to_jsonable_python(value)
    if _is(value, "datetime", "timedelta"):
        return value.total_seconds()
    raise TypeError(f"{type(value).__name__} has no JSON form")


def _key(key: object) -> str:
    return text if isinstance(text := to_json(key), str) else dumps(text)


def _is(value: object, module: str, name: str) -> bool:
    # No value can have a type whose module was never imported.
    return module in sys.modules and isinstance(value, getattr(sys.modules[module], name))


def resolve_hint(hint: Any, namespace: dict[str, Any]) -> Any:
    """Evaluates a string or alias annotation. It stays a string if only a type checker knows its names."""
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


_SEQUENCES = {"Sequence", "MutableSequence", "Iterable", "Collection"}
_MAPPINGS = {"Mapping", "MutableMapping"}


def rebuild(value: Any, hint: Any, namespace: dict[str, Any]) -> Any:
    """Converts a recorded result to the annotated type. Raises if it does not fit."""
    # Google ADK records any result but a dictionary as {"result": ...}, and would wrap it a second time.
    if "google.adk" in sys.modules and isinstance(value, dict) and list(value) == ["result"]:
        try:
            whole = _as_annotated(value, hint, namespace)
        except Exception:
            whole = None
        return whole if isinstance(whole, dict) else _as_annotated(value["result"], hint, namespace)
    return _as_annotated(value, hint, namespace)


def _as_annotated(value: Any, hint: Any, namespace: dict[str, Any]) -> Any:
    hint = resolve_hint(hint, namespace)
    if hint is str:
        return value if isinstance(value, str) else "" if value is None else dumps(value)
    if hint is None or hint is type(None):
        return _expect(None if value == "" else _parsed(value), type(None))
    if hasattr(hint, "__metadata__"):
        return _as_annotated(value, hint.__origin__, namespace)
    if hasattr(hint, "__supertype__"):
        return _as_annotated(value, hint.__supertype__, namespace)
    if is_union(hint):
        return _one_of(value, [resolve_hint(member, namespace) for member in hint.__args__], namespace)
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
        return {
            _as_annotated(key, keys, namespace): _as_annotated(item, items, namespace) for key, item in pairs
        }
    if kind in (list, tuple, set, frozenset) or abstract in _SEQUENCES:
        items = _expect(_parsed(value), list, tuple, set)
        if kind is not tuple or not inner or inner[-1] is ...:
            inner = (inner[:1] or (object,)) * len(items)
        built = [_as_annotated(item, each, namespace) for item, each in zip(items, inner, strict=True)]
        return built if abstract else kind(built)
    return _instance(value, kind)


def _one_of(value: Any, members: list[Any], namespace: dict[str, Any]) -> Any:
    if (value is None or isinstance(value, str)) and type(value) in members:
        return value
    # Try the value's own type first, and `str` last because anything fits it.
    for member in sorted(members, key=lambda member: (member is str, member is not type(value))):
        try:
            return _as_annotated(value, member, namespace)
        except Exception:
            continue
    raise ValueError("it fits no member of the union")


def _instance(value: Any, kind: Any) -> Any:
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


def _record(value: Any, kind: Any) -> Any:
    """Builds a dataclass, a named tuple or a typed dictionary."""
    if hasattr(kind, "_fields") and isinstance(value, list | tuple):
        value = dict(zip(kind._fields, value, strict=False))
    hints: dict[str, tuple[Any, dict[str, Any]]] = {}
    for base in reversed(kind.__mro__):
        namespace = getattr(sys.modules.get(base.__module__), "__dict__", {})
        hints |= {name: (hint, namespace) for name, hint in getattr(base, "__annotations__", {}).items()}
    fields = {
        name: item if item is None or name not in hints else _as_annotated(item, *hints[name])
        for name, item in _expect(value, dict).items()
    }
    if declared := getattr(kind, "__dataclass_fields__", None):
        fields = {name: item for name, item in fields.items() if name in declared and declared[name].init}
    return kind(**fields)


def _parsed(value: Any) -> Any:
    """Parses a structured result, which traces hold as JSON text or as the output of `str()`."""
    if not isinstance(value, str):
        return value
    try:
        return json.loads(value)
    except ValueError:
        return _parse_printed(value)


def _expect(value: Any, *kinds: type) -> Any:
    if type(value) not in kinds:
        raise ValueError(f"it is {type(value).__name__}, not {kinds[0].__name__}")
    return value


_STRING = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
# <Colour.RED: 'red'>
_ENUM_MEMBER = re.compile(rf"({_STRING})|<\w+\.\w+: ({_STRING}|[-\d.]+)>")
# Pydantic prints a model as `id=1 title='x'`.
_FIELD_GAP = re.compile(rf"({_STRING})|(?<!,) (?=\w+=)")


def _parse_printed(text: str) -> Any:
    """Parses the output of `str()`, which is how the OpenAI Agents SDK and others record a result.

    It reads literals, and `Name(field=...)` as a dictionary. No code is run, and other text is unchanged.
    """
    source = _ENUM_MEMBER.sub(lambda found: found[1] or found[2], text.strip())
    if re.match(r"\w+=", source):
        source = f"Model({_FIELD_GAP.sub(lambda found: found[1] or ', ', source)})"
    try:
        return ast.literal_eval(_CallsAsDictionaries().visit(ast.parse(source, mode="eval")))
    except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
        return text


class _CallsAsDictionaries(ast.NodeTransformer):
    def visit_Call(self, node: ast.Call) -> ast.expr:
        if node.args or not node.keywords:
            return node
        names: list[ast.expr | None] = [ast.Constant(keyword.arg) for keyword in node.keywords]
        return ast.Dict(names, [self.visit(keyword.value) for keyword in node.keywords])
