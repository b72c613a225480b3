"""The formatter alone. `test_production` plants markers in real processes."""

import logging

import pytest
from pydantic import BaseModel, ValidationError

from portal.site.logs import ContentFreeFormatter, describe

MARKER = "zanzibar"


def written(name, message, *arguments, error=None):
    details = error and (type(error), error, error.__traceback__)
    record = logging.LogRecord(name, logging.ERROR, "library.py", 7, message, arguments, details)
    return ContentFreeFormatter().format(record)


def test_a_validation_error_keeps_its_model_and_kind_but_no_key_or_value():
    class Counts(BaseModel):
        counts: dict[str, int]

    with pytest.raises(ValidationError, match=MARKER) as raised:
        Counts(counts={MARKER: MARKER})
    assert describe(raised.value).endswith("ValidationError (Counts, int_parsing)")


def test_causes_groups_and_notes_give_places_and_no_text():
    with pytest.raises(ExceptionGroup) as raised:
        try:
            int(MARKER)
        except ValueError as cause:
            cause.add_note(MARKER)
            raise ExceptionGroup(MARKER, [KeyError(MARKER)]) from cause
    text = written("evals.paid", "It failed: %s", raised.value, error=raised.value)
    assert MARKER not in text
    assert all(part in text for part in ("ValueError", "KeyError", "failed: ExceptionGroup", "int(MARKER)"))


@pytest.mark.parametrize(
    ("name", "message", "kept"),
    [
        ("mcp.server", ["Bad message %s", MARKER], "library.py, line 7"),
        ("asyncio", [f"Task failed with {MARKER}"], "library.py, line 7"),
        ("uvicorn.error", ["Unexpected %s", MARKER], "Unexpected %s"),
        ("py.warnings", ["%s", f"main.py:4: UserWarning: input_value={MARKER}"], "main.py:4: UserWarning"),
        ("django-q", [LookupError(MARKER)], "LookupError"),
    ],
)
def test_a_librarys_words_are_withheld(name, message, kept):
    text = written(name, *message)
    assert (MARKER in text, kept in text) == (False, True)


@pytest.mark.parametrize("url", ["postgresql://me:zanzibar/x@127.0.0.1/db", "postgresql://me:zanzibar@{}/db"])
def test_a_database_that_cannot_be_used_never_shows_its_password(command, url):
    no_server = str(command.folder).replace("/", "%2F")
    done = command.run("worker", REPLAYPROOF_DATABASE_URL=url.format(no_server))
    assert (done.returncode, MARKER in done.stdout + done.stderr) == (2, False)
