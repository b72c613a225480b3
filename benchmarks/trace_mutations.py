"""Changes to a trace that keep it well-formed, so that a fuzzer gets past the parsers."""

import ast
import copy
import json
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from random import Random
from typing import Any

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.common.v1.common_pb2 import AnyValue
from opentelemetry.proto.trace.v1.trace_pb2 import Span

READERS = Path(__file__).parents[1] / "portal" / "traces"
AWKWARD: list[Any] = [
    *(
        None,
        True,
        False,
        [],
        {},
        [[]],
        [{}],
        [None],
        "",
        " ",
        "\0",
        "a\0b",
        "\ud83d",
        '"\\ud83d"',
        '"\\u0000"',
    ),
    *(0, -1, 2**31, 2**53 + 1, 2**63 - 1, 2**63, 2**64, -(2**63), 10**400, 0.5, 1e308, 5e-324),
    *(
        float("nan"),
        float("inf"),
        "NaN",
        "1e999",
        "9" * 5000,
        '"' + "9" * 5000 + '"',
        f"[{'9' * 5000}]",
        "²",
        "٣",
    ),
    *(
        "0001-01-01T00:00:00+23:59",
        "9999-12-31T23:59:59-23:59",
        "data:image/png;base64,A",
        "data:\0;base64,é",
    ),
    *("[" * depth + "]" * depth for depth in (40, 300, 950)),
    *('{"a":' * depth + "1" + "}" * depth for depth in (40, 300, 950)),
]
TIMES = (0, 1, 2**63, 2**64 - 1)
LONGEST_WORD = 60


class Mutator:
    def __init__(self) -> None:
        # The readers' own text holds every key and word that they look for.
        self.words = sorted({word for path in READERS.rglob("*.py") for word in _words_in(path)})
        self.keys = [word for word in self.words if "." in word]

    def json(self, value: Any, random: Random) -> Any:
        """Changes one place in a JSON value, which may be inside JSON held as text."""
        if isinstance(value, str) and value.startswith(("{", "[")) and random.random() < 0.9:
            with suppress(ValueError, RecursionError):
                return json.dumps(self.json(json.loads(value), random))
        if not isinstance(value, dict | list) or not value or random.random() < 0.04:
            return self._fresh(value, random)
        key: Any = random.choice(list(value)) if isinstance(value, dict) else random.randrange(len(value))
        chance = random.random()
        if chance < 0.04:
            del value[key]
        elif chance < 0.14 and isinstance(value, dict):
            value[self._word(random)] = self._fresh(copy.deepcopy(value[key]), random)
        elif chance < 0.08:
            value.append(copy.deepcopy(value[key]))
        else:
            value[key] = self.json(value[key], random)
        return value

    def spans(self, request: ExportTraceServiceRequest, random: Random) -> None:
        spans = [
            span for group in request.resource_spans for scope in group.scope_spans for span in scope.spans
        ]
        span, other = random.choice(spans), random.choice(spans)
        pairs = random.choice([span, span, *span.events[:2]]).attributes
        chance = random.random()
        if chance < 0.1:
            self._place(span, other, random)
        elif chance < 0.15:
            span.events.add(name=random.choice(self.keys), attributes=other.attributes[:8])
        elif chance < 0.25 and pairs:
            del pairs[random.randrange(len(pairs))]
        elif chance < 0.35 and pairs:
            pair = random.choice(pairs)
            pair.key = _encodable(f"{pair.key.rpartition('.')[0]}.{self._word(random)}")
        elif chance < 0.5 or not pairs:
            like = random.choice(other.attributes).value.string_value if other.attributes else ""
            pairs.add(key=random.choice(self.keys), value=_any_value(self.json(like, random)))
        else:
            # The longer of two, since that is more often the one with messages.
            pair = max(random.choices(pairs, k=2), key=lambda pair: pair.ByteSize())
            value = self.json(pair.value.string_value, random)
            if random.random() < 0.1:
                with suppress(TypeError, ValueError, RecursionError):
                    value = json.loads(value)
            pair.value.CopyFrom(_any_value(value))

    def _place(self, span: Span, other: Span, random: Random) -> None:
        match random.randrange(7):
            case 0:
                span.parent_span_id = random.choice([other.span_id, b"", b"\1" * 8])
            case 1:
                span.span_id = other.span_id
            case 2:
                span.start_time_unix_nano = random.choice([*TIMES, other.start_time_unix_nano])
            case 3:
                span.end_time_unix_nano = random.choice(TIMES)
            case 4:
                span.status.code, span.status.message = random.randrange(3), _encodable(self._word(random))
            case 5:
                span.links.add(trace_id=random.choice([other.trace_id, b"\1" * 16]), span_id=other.span_id)
            case 6:
                span.name = _encodable(self._word(random))

    def _fresh(self, old: Any, random: Random) -> Any:
        awkward, word = copy.deepcopy(random.choice(AWKWARD)), self._word(random)
        return random.choice([awkward, awkward, awkward, word, word, [old], {word: old}, {word: awkward}])

    def _word(self, random: Random) -> str:
        return random.choice(self.words if random.random() < 0.9 else ["\0", "\ud83d", "", "²"])


def _words_in(path: Path) -> Iterator[str]:
    for node in ast.walk(ast.parse(path.read_text())):
        text = node.value if isinstance(node, ast.Constant) else None
        if isinstance(text, str) and len(text) < LONGEST_WORD and text.isprintable() and " " not in text:
            yield text


def _encodable(text: str) -> str:
    return text.encode(errors="replace").decode()


def _any_value(value: Any, depth: int = 0) -> AnyValue:
    match value:
        case str():
            return AnyValue(string_value=_encodable(value))
        case bool():
            return AnyValue(bool_value=value)
        case int() if -(2**63) <= value < 2**63:
            return AnyValue(int_value=value)
        case int():
            return AnyValue(bytes_value=b"\0\xff")
        case float():
            return AnyValue(double_value=value)
        case list() if depth < 20:
            return AnyValue(array_value={"values": [_any_value(item, depth + 1) for item in value]})
        case dict() if depth < 20:
            pairs = [
                {"key": _encodable(key), "value": _any_value(item, depth + 1)} for key, item in value.items()
            ]
            return AnyValue(kvlist_value={"values": pairs})
    return AnyValue()
