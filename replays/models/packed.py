"""Bulky JSON that no query looks into: one byte that names its format, then the data."""

import json
from typing import Any

import zstandard

from replayproof.common.refusals import Refusal

ZSTD_JSON = b"\x01"


def pack(value: Any) -> bytes:
    return ZSTD_JSON + zstandard.compress(json.dumps(value).encode())


def unpack(stored: bytes | memoryview) -> Any:
    if stored[:1] != ZSTD_JSON:
        message = "This was stored by a newer Replayproof. Upgrade this server to read it."
        raise Refusal("format_unsupported", message, 503)
    return json.loads(zstandard.decompress(stored[1:]))
