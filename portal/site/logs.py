"""Formats the log so that it never holds a run's content or a secret.

An exception's text and a library's message can quote anything, so the log gets neither. An operator finds a
failure by its type, its error code, its stack frames and its route pattern.
"""

import errno
import logging
import re
import sys
import threading
import traceback
from collections.abc import Iterator
from typing import Any

from replayproof.common.refusals import Refusal

# These loggers' messages are written not to quote keys or content.
_TRUSTED = {"portal", "evals", "annotations", "replays", "replayproof", "django-q"}
# These loggers' message templates are constant, but their arguments may be anything.
_TEMPLATES_ONLY = ("uvicorn", "django.db.backends.base")
_WARNING_PLACE = re.compile(r".*?:\d+: \w+")

logger = logging.getLogger(__name__)


class ContentFreeFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        lines = [f"{self.formatTime(record)} {record.levelname} {record.name}: {_message(record)}"]
        if record.exc_info and record.exc_info[1]:
            lines += _traceback(record.exc_info[1], set())
        return "\n".join(lines)


def describe(error: BaseException) -> str:
    """The exception's type, with only those details that cannot quote data."""
    kind = type(error)
    name = kind.__qualname__ if kind.__module__ == "builtins" else f"{kind.__module__}.{kind.__qualname__}"
    # Django raises its own class of database error from the driver's.
    source = error.__cause__ if kind.__module__ == "django.db.utils" and error.__cause__ else error
    return f"{name} ({details})" if (details := ", ".join(filter(None, _details(source)))) else name


def log_uncaught() -> None:
    """Send warnings and uncaught exceptions to the log. Python would print them with their text."""

    def log(error: BaseException | None) -> None:
        if not isinstance(error, SystemExit | KeyboardInterrupt):
            logger.critical("An error was not handled.", exc_info=error)

    logging.captureWarnings(True)
    sys.excepthook = lambda kind, error, frames: log(error)
    threading.excepthook = lambda failure: log(failure.exc_value)
    sys.unraisablehook = lambda failure: log(failure.exc_value)


def _details(error: Any) -> Iterator[str | None]:
    library = type(error).__module__.partition(".")[0]
    if isinstance(error, Refusal):
        yield error.code
    elif isinstance(error, OSError):
        yield errno.errorcode.get(error.errno or 0)
    elif isinstance(error, ImportError):
        yield error.name
    elif library == "sqlite3":
        yield getattr(error, "sqlite_errorname", None)
    elif library == "psycopg" and getattr(error, "sqlstate", None):
        yield from (type(error).__name__, error.sqlstate, error.diag.table_name, error.diag.constraint_name)
    elif library == "psycopg" and type(error).__name__ in ("OperationalError", "ConnectionTimeout"):
        # libpq's own account of a connection, which names no password and no row.
        yield str(error).partition("\n")[0]
    elif library == "pydantic_core" and hasattr(error, "errors"):
        # The errors' locations are left out, since they can be keys from a user's data.
        yield from (error.title, *sorted({each["type"] for each in error.errors()}))


def _message(record: logging.LogRecord) -> str:
    if isinstance(record.msg, BaseException):
        return describe(record.msg)
    if (status := getattr(record, "status_code", None)) and (request := getattr(record, "request", None)):
        match = getattr(request, "resolver_match", None)
        return f"{status} for {request.method} {f'/{match.route}' if match else 'an unmatched path'}"
    if record.name.partition(".")[0] in _TRUSTED:
        if not (record.args and isinstance(record.args, tuple)):
            return record.getMessage()
        return str(record.msg) % tuple(
            describe(each) if isinstance(each, BaseException) else each for each in record.args
        )
    if record.name.startswith(_TEMPLATES_ONLY):
        return str(record.msg).strip()
    if record.name == "py.warnings" and (place := _WARNING_PLACE.match(record.getMessage())):
        return place[0]
    return f"A message from {record.pathname}, line {record.lineno}. Its text is withheld."


def _traceback(error: BaseException, seen: set[int]) -> Iterator[str]:
    seen.add(id(error))
    earlier = error.__cause__ or (None if error.__suppress_context__ else error.__context__)
    for cause in (earlier, *(error.exceptions if isinstance(error, BaseExceptionGroup) else ())):
        if cause and id(cause) not in seen:
            yield from _traceback(cause, seen)
            yield "That led to:"
    yield "Traceback (most recent call last):"
    yield from (frame.rstrip() for frame in traceback.format_tb(error.__traceback__))
    yield describe(error)
