"""What the command and the portal must spell alike. Both import it, so it imports neither."""

import gzip
import re

DEFAULT_URL = "http://127.0.0.1:8000"
KEY_PREFIX = "rp_"
# The OAuth client behind `replayproof login`.
LOGIN_CLIENT_ID = "replayproof-cli"

# In one request of a local replay's upload, which is stored with the project locked.
MAX_TRIALS_AT_ONCE = 50
MAX_EVENTS_AT_ONCE = 30_000
# How much of the end of an agent's output is uploaded and stored with a trial.
MAX_OUTPUT_CHARACTERS = 20_000

MAX_CASE_FILE_BYTES = 16 * 2**20
# What fits in one request as base64.
MAX_PACKED_CASE_BYTES = 1_500_000
CASE_FILE_LIMITS = (
    f"{MAX_CASE_FILE_BYTES >> 20} MiB, which must gzip to {MAX_PACKED_CASE_BYTES / 1e6:g} MB or less"
)

_ENUM = re.compile(r"(?:AGENT_RUN_STATUS|EVALUATOR_KIND|SUBJECT_KIND(?:_AGENT)?)_([A-Z_]+)")


def enum_word(text: str) -> str | None:
    """`failed` for AGENT_RUN_STATUS_FAILED. None for text that is no enum's value."""
    known = _ENUM.fullmatch(text)
    return known[1].lower() if known else None


def packed_cases(data: bytes) -> bytes | None:
    """A file of cases as it is sent. None if it is too large."""
    # With no time in it, so that a confirmation sends the same bytes as its preview.
    packed = data if data.startswith(b"\x1f\x8b") else gzip.compress(data, 6, mtime=0)
    return packed if len(data) <= MAX_CASE_FILE_BYTES and len(packed) <= MAX_PACKED_CASE_BYTES else None
