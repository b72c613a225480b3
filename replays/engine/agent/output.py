"""Keeps an agent's output, up to a cap. The rest is read and dropped, so the agent never blocks on it."""

import os
from contextlib import suppress
from pathlib import Path

# A file keeps its first MiB. Past that, each start adds only its end, where a crash explains itself.
HEAD_BYTES = 1024 * 1024
TAIL_BYTES = 16 * 1024


def copy_output(pipe: int, path: Path) -> None:
    """Appends what comes through the pipe until it closes."""
    room = HEAD_BYTES - path.stat().st_size if path.exists() else HEAD_BYTES
    tail, beyond = b"", 0
    while chunk := os.read(pipe, 65536):
        head = chunk[: max(room, 0)]
        _append(path, head)
        room -= len(head)
        beyond += len(chunk) - len(head)
        tail = (tail + chunk[len(head) :])[-TAIL_BYTES:]
    os.close(pipe)
    if beyond > len(tail):
        tail = f"\n[Replayproof left out {beyond - len(tail):,} bytes of output here]\n".encode() + tail
    _append(path, tail)


def _append(path: Path, data: bytes) -> None:
    # A full disk must not stop the reading, or the agent would hang on its next print.
    if data:
        with suppress(OSError), path.open("ab") as file:
            file.write(data)
