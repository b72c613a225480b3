"""Inline pictures: described, and kept out of text."""

import base64
import hashlib
import re

from portal.traces.run import Image

# A slash may be escaped, and lines wrapped, when the data sits inside JSON text.
# The repeated groups are atomic since Debian 12's Python keeps half a repeat of a plain one under *+.
_DATA = r"[A-Za-z0-9+/_-]++(?>(?:\\++/|(?>\\++[rn]|[\r\n])++(?=[A-Za-z0-9+/\\=]{20}))[A-Za-z0-9+/_-]*+)*+=*+"
_DATA_URL = re.compile(
    rf"data:([\w.+-]{{1,40}}\\*+/[\w.+-]{{1,80}})(?:;[\w=.-]{{1,80}}){{0,4}};base64,{_DATA}"
)
# How PNG, JPEG, GIF and WebP files begin in base64, for providers that send no data URL.
_BARE = re.compile(rf"(?:iVBORw0KGgo|(?<![A-Za-z0-9])/9j/|R0lGOD|UklGR)(?=[A-Za-z0-9+/\\_-]{{40}}){_DATA}")
_SHORTEST_BARE = 44


def without_inline_images(text: str) -> str:
    if ";base64," in text:
        text = _DATA_URL.sub(lambda match: f"[inline {match[1]}]".replace("\\", ""), text)
    # Plain searches first: they are many times faster than the pattern.
    if len(text) >= _SHORTEST_BARE and (
        "iVBORw0KGgo" in text or "/9j/" in text or "R0lGOD" in text or "UklGR" in text
    ):
        text = _BARE.sub("[inline image]", text)
    return text


def image_at(url: str) -> Image:
    if not url.startswith("data:"):
        return Image(mime=None, bytes=None, sha256=None, url=url)
    header, _, data = url.removeprefix("data:").partition(",")
    return inline_image(data if header.endswith(";base64") else "", header.partition(";")[0][:100] or None)


def inline_image(data: str, mime: str | None) -> Image:
    try:
        content = base64.b64decode("".join(data.split()), altchars=b"-_", validate=True)
    except ValueError:
        content = b""
    if not content:
        return Image(mime=mime, bytes=None, sha256=None, url=None)
    return Image(mime=mime, bytes=len(content), sha256=hashlib.sha256(content).hexdigest(), url=None)
