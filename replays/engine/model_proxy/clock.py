"""Tells today's date in a system prompt from a date that someone has changed."""

import re
from datetime import UTC, date, datetime, timedelta

from evals.scoring.patterns import MARK
from replays.engine.model_proxy.redacted import matches_redacted

_MONTHS = (
    *("january", "february", "march", "april", "may", "june"),
    *("july", "august", "september", "october", "november", "december"),
)
_MONTH = rf"(?:{'|'.join(_MONTHS)}|sept|{'|'.join(name[:3] for name in _MONTHS)})\b\.?"
_DAY = r"\d{1,2}(?:st|nd|rd|th|\.)?"
_WEEKDAY = r"(?:(?:mon|tues|wednes|thurs|fri|satur|sun)day|mon|tues?|wed|thu|thurs?|fri|sat|sun)\b"
_TIME = (
    r"\d{1,2}:\d\d(?::\d\d(?:\.\d{1,9})?)?(?:\s?[ap]m\b)?"
    r"(?:\s?(?:z\b|(?:gmt|utc)?[+-]\d\d:?\d\d|(?-i:[A-Z]{1,3}T|UTC)\b))?"
)
_DATE = "|".join(
    (
        r"\d{4}[-/.]\d{1,2}[-/.]\d{1,2}",
        r"\d{1,2}[-/.]\d{1,2}[-/.](?:\d{4}|\d\d)",
        r"\d{4}\s?[年년]\s?\d{1,2}\s?[月월]\s?\d{1,2}\s?[日일]",
        rf"{_MONTH}  ?{_DAY}(?:,?(?: \d\d:\d\d:\d\d)? \d{{4}})?",
        rf"{_DAY}[ -](?:of )?{_MONTH}(?:,?[ -]\d{{4}})?",
        rf"{_MONTH},? \d{{4}}",
    )
)
_MOMENT = rf"(?:{_WEEKDAY},? )?(?P<date>{_DATE})(?:(?:T|,? (?:at )?){_TIME})?"
_CLOCK = re.compile(rf"(?<![a-z0-9])(?:{_MOMENT}|{_TIME}|{_WEEKDAY})(?!\d)", re.IGNORECASE)
# A time or a weekday alone cannot be checked against the clock, so the words before it must announce it.
_ANNOUNCES_NOW = re.compile(
    r"(?:\b(?:today|now|it|the time)(?: is|'s)?(?: now| currently)?"
    r"|\bcurrent[ _](?:\w+[ _]){0,3}?(?:time|day|weekday|week)(?: is)?"
    r"|^\W*(?:time|day|weekday|day of (?:the )?week))\W*$",
    re.IGNORECASE,
)


def with_productions_clock(recorded: str, sent: str) -> str:
    """`sent`, with production's wording of each line that differs only in saying what the time is now."""
    old_lines = set(recorded.split("\n"))
    changed = old_lines.difference(sent.split("\n"))
    by_shape = {_CLOCK.sub("\0", line): line for line in sorted(changed)}
    redacted = [shape for shape in by_shape if MARK in shape and "\0" in shape]

    def restored(new: str) -> str:
        if new in old_lines:
            return new
        shape = _CLOCK.sub("\0", new)
        old = by_shape.get(next((each for each in redacted if matches_redacted(each, shape)), shape))
        return old if old and _only_the_clock_moved(old, new) else new

    return "\n".join(map(restored, sent.split("\n")))


def _only_the_clock_moved(old: str, new: str) -> bool:
    end_of_today = None
    for before, now in zip(_CLOCK.finditer(old), _CLOCK.finditer(new), strict=False):
        if now["date"]:
            tells_the_time = _is_today(now["date"])
        else:
            follows_today = end_of_today is not None and not re.search(r"\w", new[end_of_today : now.start()])
            tells_the_time = follows_today or bool(_ANNOUNCES_NOW.search(new[: now.start()][-80:]))
        if not tells_the_time and before[0] != now[0]:
            return False
        end_of_today = now.end() if tells_the_time else None
    return True


def _is_today(text: str) -> bool:
    text = re.sub(r"\d\d:\d\d:\d\d", "", text.lower())
    numbers = sorted(map(int, re.findall(r"\d+", text)))
    month = next((number for number, name in enumerate(_MONTHS, 1) if name[:3] in text), None)
    # The agent may be in any time zone.
    now = datetime.now(UTC)
    days = {(now + timedelta(hours=hours)).date() for hours in (-12, 0, 14)}
    return any(numbers in map(sorted, _spellings(day, month)) for day in days)


def _spellings(day: date, month: int | None) -> list[tuple[int, ...]]:
    """The numbers that a date can have, in any order. `month` is the one that it names in words."""
    if month is None:
        return [(day.year, day.month, day.day), (day.year % 100, day.month, day.day)]
    return [(day.year, day.day), (day.day,), (day.year,)] if month == day.month else []
