"""Where a client may have its authorization code sent."""

import re
from urllib.parse import urlsplit

from oauthlib.uri_validate import is_absolute_uri  # type: ignore[import-untyped]

LOOPBACK = {"127.0.0.1", "::1", "localhost"}
MAX_LENGTH = 500
# Apps choose their schemes freely, so only those that a browser or the system gives a meaning can be listed.
_NOT_AN_APP = re.compile(
    r"about|blob|chrome.*|content|data|dav|davs|file|filesystem|ftps?|gopher|intent|jar|javascript|ldaps?"
    r"|mailto|microsoft-edge|ms-.*|nfs|search(-ms)?|sftp|smb|sms|ssh|tel|telnet|vbscript|view-source|wss?"
    r"|googlechromes?|x-safari-.*"
)
# ASCII with no space, backslash, quote or fragment: a browser and `urlsplit` then agree on the host.
_PLAIN = re.compile(r"[a-z][a-z0-9+.-]{1,63}:/([A-Za-z0-9._~:/?@!$&()+,;=\[\]-]|%[0-9A-Fa-f]{2})+")
_HOST = re.compile(r"([A-Za-z0-9._-]{1,253}|\[[0-9A-Fa-f:]{2,39}\])(:[0-9]{1,5})?")


def is_allowed(uri: str) -> bool:
    if len(uri) > MAX_LENGTH or not _PLAIN.fullmatch(uri) or not is_absolute_uri(uri):
        return False
    try:
        parts = urlsplit(uri)
        if parts.port == 0 or (parts.netloc and not _HOST.fullmatch(parts.netloc)):
            return False
    except ValueError:
        return False
    if parts.scheme == "http":
        return parts.hostname in LOOPBACK
    return bool(parts.hostname) if parts.scheme == "https" else not _NOT_AN_APP.fullmatch(parts.scheme)


def as_registered(uri: str) -> str:
    """A program on the person's computer listens on whichever port is free (RFC 8252)."""
    parts = urlsplit(uri)
    if parts.scheme == "http" and parts.port:
        return uri.replace(parts.netloc, parts.netloc.rpartition(":")[0], 1)
    return uri


def destination(uri: str) -> str:
    """For the person who decides. Unlike its name, a client cannot make this up."""
    parts = urlsplit(uri)
    if parts.scheme not in ("http", "https"):
        return f"the app that opens {parts.scheme}: links"
    return f"{parts.netloc} (a local program)" if parts.hostname in LOOPBACK else parts.netloc.lower()
