"""Digests of what was said, by which runs without a session id find each other."""

import hashlib

from portal.traces.reading import Said
from portal.traces.run import ThreadKeys
from portal.traces.transcript import Transcript, is_observation


def thread_keys(transcript: Transcript) -> ThreadKeys | None:
    if transcript.asked_at is None or not transcript.input:
        return None
    before = _exchanges(transcript.messages[: transcript.turn_start])
    asked = transcript.messages[transcript.turn_start : transcript.asked_at + 1]
    digests = []
    running = hashlib.blake2b(digest_size=8)
    for questions, reply in [*before, ([m.text or "" for m in asked if m.role == "user"], transcript.output)]:
        for text in (*questions, reply or ""):
            running.update(text.strip().encode(errors="replace") + b"\xff")
        running.update(b"\xfe")
        digests.append(int.from_bytes(running.digest(), signed=True))
    return ThreadKeys(
        family=digests[0],
        history=digests[-2] if before else None,
        transcript=digests[-1] if transcript.output else None,
    )


def _exchanges(history: list[Said]) -> list[tuple[list[str], str | None]]:
    """Each turn's questions and last reply. Applications differ in what else they carry along."""
    exchanges: list[tuple[list[str], str | None]] = []
    for message in history:
        if message.role == "user" and not is_observation(message):
            if not exchanges or exchanges[-1][1] is not None:
                exchanges.append(([], None))
            exchanges[-1][0].append(message.text or "")
        elif message.role == "assistant" and message.text and exchanges:
            exchanges[-1] = (exchanges[-1][0], message.text)
    return exchanges
