"""Waiting for work, and refusing a figure when the work was not done."""

import time
from collections.abc import Callable

PATIENCE_SECONDS = 240


class WorkNotDone(Exception):
    pass


def require(holds: object, otherwise: str) -> None:
    if not holds:
        raise WorkNotDone(otherwise)


def wait_until(done: Callable[[], object], what: str) -> None:
    """Pauses for 1% of the wait so far: asking neither slows a long job nor pads a short one."""
    started = time.monotonic()
    while not done():
        waited = time.monotonic() - started
        require(waited < PATIENCE_SECONDS, f"Waited {PATIENCE_SECONDS} s for {what}.")
        time.sleep(max(0.01, waited / 100))
