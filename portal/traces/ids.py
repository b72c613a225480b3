"""Ids of any form as OTLP ids. One that is not hex is hashed, and its text travels beside it."""

import hashlib
import re

from opentelemetry.proto.common.v1.common_pb2 import InstrumentationScope

TRACE_ID_BYTES = 16
SPAN_ID_BYTES = 8
MAX_RUN_ID = 200
# On the scope, which is stored with the spans but is no part of a run's attributes.
ORIGINAL_TRACE_ID = "replayproof.trace_id"

_HEX = re.compile(r"(?:0x)?([0-9a-fA-F]+)")


def otlp_id(value: object, size: int) -> bytes:
    """Empty for what is no id, so that only its span is rejected."""
    if type(value) is int:
        return value.to_bytes(size) if 0 <= value < 256**size else _hashed(str(value), size)
    if not isinstance(value, str) or not value:
        return b""
    digits = _HEX.fullmatch(value)
    return bytes.fromhex(digits[1]) if digits and len(digits[1]) == 2 * size else _hashed(value, size)


def keep_original(scope: InstrumentationScope, trace_id: object) -> None:
    if isinstance(trace_id, str) and _can_name_a_run(trace_id):
        scope.attributes.add(key=ORIGINAL_TRACE_ID).value.string_value = trace_id


def original_ids(scope: InstrumentationScope) -> dict[bytes, str]:
    """By hash, so a sender cannot give a trace any name but the one that its id was made from."""
    names = (pair.value.string_value for pair in scope.attributes if pair.key == ORIGINAL_TRACE_ID)
    return {_hashed(name, TRACE_ID_BYTES): name for name in names if _can_name_a_run(name)}


def _can_name_a_run(text: str) -> bool:
    # A run's id is one segment of its address.
    fits = len(text) <= MAX_RUN_ID and text.isprintable() and "/" not in text and bool(text.strip(". "))
    return fits and otlp_id(text, TRACE_ID_BYTES) == _hashed(text, TRACE_ID_BYTES)


def _hashed(text: str, size: int) -> bytes:
    return hashlib.blake2b(text.encode(errors="surrogatepass"), digest_size=size).digest()
