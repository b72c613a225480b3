"""Send a large request's fields as one compressed string, so that they fit the API's limit on a body."""

import base64
import json
from typing import Any

import zstandard
from pydantic_core import from_json

from replayproof.common.refusals import Refusal

MAX_UNPACKED_BYTES = 64 * 2**20
# The API takes 2 MiB, and the other fields need a little of it.
MAX_PACKED_CHARACTERS = 2 * 2**20 - 4096
# Scenes repeat one another's prompts, often megabytes apart, so the window is large.
_SETTINGS = zstandard.ZstdCompressionParameters.from_level(12, window_log=26, enable_ldm=True)


def compress_fields(fields: dict[str, Any], what: str, advice: str) -> str:
    plain = json.dumps(fields, ensure_ascii=False, separators=(",", ":")).encode()
    if len(plain) > MAX_UNPACKED_BYTES:
        raise Refusal("too_large", f"{what} is over {MAX_UNPACKED_BYTES >> 20} MiB. {advice}")
    text = base64.b64encode(zstandard.ZstdCompressor(compression_params=_SETTINGS).compress(plain)).decode()
    if len(text) > MAX_PACKED_CHARACTERS:
        raise Refusal("too_large", f"{what} is over 1.5 MiB once compressed. {advice}")
    return text


def decompress_fields(text: str) -> dict[str, Any]:
    """Raise ValueError if the text is malformed or expands beyond the limit."""
    try:
        with zstandard.ZstdDecompressor().stream_reader(base64.b64decode(text, validate=True)) as stream:
            plain = stream.read(MAX_UNPACKED_BYTES + 1)
        fields = None if len(plain) > MAX_UNPACKED_BYTES else from_json(plain, allow_inf_nan=False)
    except (ValueError, TypeError, zstandard.ZstdError):
        fields = None
    if not isinstance(fields, dict):
        size = f"{MAX_UNPACKED_BYTES >> 20} MiB"
        raise ValueError(
            f"Give `packed` as base64 of a JSON object of up to {size}, compressed with Zstandard."
        )
    return fields
