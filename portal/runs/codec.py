"""A stored fragment is one byte that names its format, then the data."""

import zstandard

from replayproof.common.refusals import Refusal

ZSTD_OTLP_PROTOBUF = b"\x01"


def encode(protobuf: bytes) -> bytes:
    return ZSTD_OTLP_PROTOBUF + zstandard.compress(protobuf)


def decode(stored: bytes | memoryview) -> bytes:
    if stored[:1] != ZSTD_OTLP_PROTOBUF:
        message = "This run was stored by a newer Replayproof. Upgrade this server to read it."
        raise Refusal("format_unsupported", message, 503)
    return zstandard.decompress(stored[1:])
