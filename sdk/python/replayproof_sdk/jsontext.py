"""JSON by the C half of the `json` module, since its Python half imports `re` and `enum`."""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


class _Options:
    strict = True
    object_hook = object_pairs_hook = None
    parse_float = parse_constant = float
    parse_int = int


try:
    import _json as _untyped

    _json: "Any" = _untyped
    _scan = _json.make_scanner(_Options)
    _write = _json.make_encoder(None, None, _json.encode_basestring, None, ": ", ", ", False, False, True)
except (ImportError, AttributeError, TypeError):
    _scan = _write = None


def loads(text: str) -> "Any":
    try:
        value, end = _scan(text, 0)
        if end == len(text):
            return value
    except Exception:
        # No accelerator, space around the value, or not JSON: the public module decides.
        pass
    import json

    return json.loads(text)


def dumps(value: object) -> str:
    if _write is not None:
        return "".join(_write(value, 0))
    import json

    return json.dumps(value, ensure_ascii=False)
