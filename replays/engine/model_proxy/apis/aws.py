"""The two AWS wire formats that Bedrock needs: Signature Version 4, and the event stream's framing.

botocore has both, but it has no writer of events, and importing it would slow the start of every replay.
The tests compare each with botocore's.
"""

import hashlib
import hmac
import json
import posixpath
import struct
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any
from urllib.parse import quote, urlsplit
from zlib import crc32

EVENT_STREAM = "application/vnd.amazon.eventstream"

# A frame is its length, its headers' length, a checksum of both, the headers, the payload and a checksum.
_PRELUDE = struct.Struct(">III")
_SHORTEST_FRAME = _PRELUDE.size + 4
_STRING = 7
# The lengths of the other types of a header's value. Bytes, like a string, state their own.
_FIXED_LENGTHS = {0: 0, 1: 0, 2: 1, 3: 2, 4: 4, 5: 8, 8: 8, 9: 16}


@dataclass(frozen=True, slots=True)
class AwsKeys:
    key_id: str
    secret: str = field(repr=False)
    session_token: str = field(repr=False)


def signed(
    method: str, url: str, headers: dict[str, str], body: bytes, keys: AwsKeys, scope: str, now: datetime
) -> dict[str, str]:
    """`scope` is "region/service". The headers' names are in lower case, and include no older signature."""
    address, stamp = urlsplit(url), now.strftime("%Y%m%dT%H%M%SZ")
    token = {"x-amz-security-token": keys.session_token} if keys.session_token else {}
    headers = headers | {"host": address.netloc, "x-amz-date": stamp} | token
    names = sorted(name for name in headers if name in ("host", "content-type") or name.startswith("x-amz"))
    pairs = sorted(pair.partition("=")[::2] for pair in address.query.split("&") if pair)
    canonical = [
        method,
        # The path is already encoded, and is encoded once more.
        quote(posixpath.normpath(address.path or "/"), safe="/~"),
        "&".join(f"{key}={value}" for key, value in pairs),
        "".join(f"{name}:{' '.join(headers[name].split())}\n" for name in names),
        ";".join(names),
        hashlib.sha256(body).hexdigest(),
    ]
    scope = f"{stamp[:8]}/{scope}/aws4_request"
    digest = hashlib.sha256("\n".join(canonical).encode()).hexdigest()
    signature = f"AWS4{keys.secret}".encode()
    for step in (*scope.split("/"), f"AWS4-HMAC-SHA256\n{stamp}\n{scope}\n{digest}"):
        signature = hmac.digest(signature, step.encode(), "sha256")
    parts = f"Credential={keys.key_id}/{scope}, SignedHeaders={';'.join(names)}, Signature={signature.hex()}"
    return headers | {"authorization": f"AWS4-HMAC-SHA256 {parts}"}


def write_frame(name: str, payload: Any, kind: str = "event") -> bytes:
    """`kind` is "event" or "exception"."""
    fields = {f":{kind}-type": name, ":content-type": "application/json", ":message-type": kind}
    headers = b"".join(
        struct.pack(f">B{len(key)}sBH", len(key), key.encode(), _STRING, len(value)) + value.encode()
        for key, value in fields.items()
    )
    body = json.dumps(payload).encode()
    lengths = struct.pack(">II", _SHORTEST_FRAME + len(headers) + len(body), len(headers))
    frame = lengths + struct.pack(">I", crc32(lengths)) + headers + body
    return frame + struct.pack(">I", crc32(frame))


def split_frames(chunks: Iterable[bytes]) -> Iterator[bytes]:
    waiting = bytearray()
    for chunk in chunks:
        waiting += chunk
        while len(waiting) >= (length := max(int.from_bytes(waiting[:4]), _SHORTEST_FRAME)):
            yield bytes(waiting[:length])
            del waiting[:length]
    if waiting:
        yield bytes(waiting)


def read_frame(frame: bytes) -> tuple[dict[str, str], bytes] | None:
    """The frame's string headers and its payload, or None if it is damaged."""
    if len(frame) < _SHORTEST_FRAME or crc32(frame[:-4]) != int.from_bytes(frame[-4:]):
        return None
    headers, at, end = {}, _PRELUDE.size, _PRELUDE.size + _PRELUDE.unpack_from(frame)[1]
    try:
        while at < end:
            name, at = frame[at + 1 : at + 1 + frame[at]], at + 1 + frame[at]
            kind, at = frame[at], at + 1
            if (length := _FIXED_LENGTHS.get(kind)) is None:
                length, at = int.from_bytes(frame[at : at + 2]), at + 2
            if kind == _STRING:
                headers[name.decode()] = frame[at : at + length].decode()
            at += length
    except (IndexError, UnicodeDecodeError):
        return None
    return headers, frame[end:-4]
