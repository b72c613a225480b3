"""Read dates in their usual spellings, and tell whether the agent was given one or could work it out."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import UTC, date, datetime
from typing import NamedTuple

from evals.scoring.tool_calls.identifiers import argument_words

# English, then Spanish, French, German, Portuguese and Italian.
_MONTH_NAMES = (
    "january jan enero janvier januar janeiro gennaio",
    "february feb febrero février februar fevereiro febbraio",
    "march mar marzo mars märz março",
    "april apr abril avril aprile",
    "may mayo mai maio maggio",
    "june jun junio juin juni junho giugno",
    "july jul julio juillet juli julho luglio",
    "august aug agosto août",
    "september sep sept septiembre septembre setembro settembre",
    "october oct octubre octobre oktober outubro ottobre",
    "november nov noviembre novembre novembro",
    "december dec diciembre décembre dezember dezembro dicembre",
)
_MONTHS = {name: number for number, names in enumerate(_MONTH_NAMES, 1) for name in names.split()}
_ORDINALS = "first second third fourth fifth sixth seventh eighth ninth tenth eleventh twelfth thirteenth "
_ORDINALS += "fourteenth fifteenth sixteenth seventeenth eighteenth nineteenth twentieth"
_DAYS = {word: number for number, word in enumerate(_ORDINALS.split(), 1)}
_DAYS |= {f"twenty-{word}": 20 + number for word, number in _DAYS.items() if number < 10}
_DAYS |= {"thirtieth": 30, "thirty-first": 31}

_MONTH = rf"(?P<month>{'|'.join(_MONTHS)})(?![a-z])\.?"
_DAY = rf"(?:[0-9]{{1,2}}(?:st|nd|rd|th|er|\.(?= ))?|{'|'.join(_DAYS)})"
_RANGE = r"(?: ?[-–] ?| (?:to|and|or|through|until) (?:the )?)"
_YEAR = r"(?:(?:,? (?:de |of )?|[-/,])(?P<year>(?:19|20)[0-9]{2}))?"
_TIME = r"(?P<time>[T ][0-9]{2}:[0-9]{2}(?::[0-9]{2}(?:\.[0-9]{1,9})?)?(?:Z|[+-][0-9]{2}:?[0-9]{2})?)?"
_PLAIN = (
    rf"(?P<year>[0-9]{{4}})(?P<s>[-/.])(?P<month>[0-9]{{1,2}})(?P=s)(?P<day>[0-9]{{1,2}}){_TIME}",
    r"(?P<a>[0-9]{1,2})(?P<s>[-/.])(?P<b>[0-9]{1,2})(?P=s)(?P<year>(?:19|20)[0-9]{2})",
    r"(?:(?P<year>[0-9]{4})年)?(?P<month>[0-9]{1,2})月(?P<day>[0-9]{1,2})[日号]",
    rf"(?:(?P<other>{_DAY}){_RANGE})?(?P<day>{_DAY})(?: of | de |[ -])?{_MONTH}{_YEAR}",
    rf"{_MONTH}[ -]?(?:the )?(?P<day>{_DAY})(?:{_RANGE}(?P<other>{_DAY})(?![0-9:]))?{_YEAR}",
)
# These are dates only where one is expected. Elsewhere they may be fractions, versions or ids.
_TERSE = (
    r"(?P<year>(?:19|20)[0-9]{2})(?P<month>[01][0-9])(?P<day>[0-3][0-9])(?P<time>T[0-9]{4,6}Z?)?",
    r"(?P<a>[0-9]{1,2})(?P<s>[-/.])(?P<b>[0-9]{1,2})(?P=s)(?P<year>[0-9]{2})",
    r"(?P<a>[0-9]{1,2})(?:/|\.(?=[0-9]{1,2}\.))(?P<b>[0-9]{1,2})",
    r"(?P<epoch>[12][0-9]{9})(?:[0-9]{3})?",
)
_SPELLINGS = [
    re.compile(rf"(?<![0-9a-z]){spelling}(?![0-9a-z]|[.,][0-9]{{1,2}}\b)", re.IGNORECASE)
    for spelling in _PLAIN + _TERSE
]
_OFFSETS = {"today": 0, "tonight": 0, "tomorrow": 1, "day after tomorrow": 2, "yesterday": -1}
_OFFSETS |= {"day before yesterday": -2}
_NAMED_DAY = re.compile(rf"(?i)\b(?:{'|'.join(_OFFSETS)})\b")
_LETTERS = re.compile(r"[^\W\d_]+")
_IN_CODE = re.compile(r"\w[-_]\||\|[-_]\w")
_YEAR_ALONE = re.compile(r"(?<![0-9])(?:19|20)[0-9]{2}(?![0-9])")
# Words from which a date can be worked out, with how many days away it may then lie.
_RELATIVE = {
    re.compile(pattern, re.IGNORECASE): reach
    for pattern, reach in {
        r"\b(?:today|tonight|tomorrow|yesterday|(?:mon|tues|wednes|thurs|fri|satur|sun)days?|weekend|asap|"
        r"mañana|demain|morgen|amanhã|domani|(?:next|following|previous) day)\b|[今明昨后][天日]": 15,
        r"\b(?:days?|nights?|weeks?|fortnight|months?|quarter|q[1-4]|earlier|later|earliest|soonest|"
        r"christmas|easter|thanksgiving|spring|summer|autumn|winter|the [0-9]{1,2}(?:st|nd|rd|th)|"
        rf"(?:in|of|for|since|until|early|mid|late|next|last|this)[ -](?:{'|'.join(_MONTHS)}))\b": 400,
        r"\byears?\b": 40_000,
    }.items()
}
_DATE_WORDS = frozenset({"date", "day", "dob", "birthday", "deadline", "datetime", "timestamp", "time"})
_DATE_ENDINGS = frozenset(
    {"at", "on", "due", "start", "end", "since", "until", "when", "checkin", "checkout", "expiry", "birth"}
)


class Day(NamedTuple):
    year: int | None
    month: int
    day: int


class Mention(NamedTuple):
    text: str
    # There are two readings for a range, and for an ambiguous spelling such as 5/6/2024.
    readings: list[Day]
    has_time: bool


def names_a_date(path: Sequence[str]) -> bool:
    words = argument_words(path[-1]) if path else []
    return not _DATE_WORDS.isdisjoint(words[-1:] + words[:1]) or not _DATE_ENDINGS.isdisjoint(words[-1:])


def split_dates(text: str, *, terse: bool = False, in_codes: bool = True) -> tuple[list[Mention], str]:
    """Return the dates in a text, and the text without them.

    `terse` also accepts spellings that are dates only where one is expected. Without `in_codes`, a date
    inside a code such as INV-2024-05-20-7 is left alone.
    """
    mentions = []

    def take(match: re.Match[str]) -> str:
        parts, (start, end) = match.groupdict(), match.span()
        in_a_code = _IN_CODE.search(
            f"{match.string[max(0, start - 2) : start]}|{match.string[end : end + 2]}"
        )
        # In "option 2 may fail", "2 may" is not a date.
        is_a_verb = parts.get("month") == "may" and not (terse or parts["year"])
        if not (readings := list(_readings(parts))) or is_a_verb or (in_a_code and not in_codes):
            return match[0]
        mentions.append(Mention(match[0], readings, bool(parts.get("time") or parts.get("epoch"))))
        return " ; "

    has_a_month = not _MONTHS.keys().isdisjoint(_LETTERS.findall(text.lower()))
    for spelling in _SPELLINGS if terse else _SPELLINGS[: len(_PLAIN)]:
        # The patterns with the months' names are slow, so skip them where they cannot match.
        if has_a_month or _MONTH not in spelling.pattern:
            text = spelling.sub(take, text)
    return mentions, text


class Dates:
    def __init__(self) -> None:
        self._years_by_day: dict[tuple[int, int], set[int | None]] = defaultdict(set)
        self._years: set[int] = set()
        # The ordinals of dates that came with a time. In another time zone, these may be a day off.
        self._moments: set[int] = set()
        self._offsets = {0}
        self._reach = 0

    def learn(self, text: str, *, is_instruction: bool) -> str:
        """Learn the dates in a text, and return the text without them."""
        mentions, rest = split_dates(text)
        for mention in mentions + split_dates(rest, terse=True)[0]:
            for year, month, day in mention.readings:
                self._years_by_day[month, day].add(year)
                if mention.has_time and (ordinal := _ordinal(year, month, day)):
                    self._moments.add(ordinal)
        self._years.update(map(int, _YEAR_ALONE.findall(text)))
        # Nearly all instructions say "today" or "days", and mean no date by it.
        if not is_instruction:
            self._offsets.update(_OFFSETS.get(word.lower(), 0) for word in _NAMED_DAY.findall(text))
            self._reach = max(
                [self._reach, *(days for words, days in _RELATIVE.items() if words.search(rest))]
            )
        return rest

    def account_for(self, mention: Mention, now: datetime | None) -> bool | None:
        """True if the agent was told the date, None if it could have worked it out, and else False."""
        today = now.toordinal() if now else None
        found = {self._account_for(day, today) for day in mention.readings}
        return True if True in found else None if None in found else False

    def knows_no_year(self, now: datetime | None) -> bool:
        return not self._years and now is None

    def _account_for(self, given: Day, today: int | None) -> bool | None:
        year, month, day = given
        told = self._years_by_day.get((month, day), set())
        this_year = date.fromordinal(today).year if today else None
        if told and (year is None or year in told):
            return True
        if None in told:
            years = self._years | ({this_year - 1, this_year} if this_year else set())
            return True if not years or year in years or (year or 0) - 1 in years else None
        ordinal = _ordinal(year or this_year or max(self._years, default=2000), month, day)
        if ordinal is None:
            return False
        if today and ordinal - today in self._offsets:
            return True
        if any(abs(ordinal - moment) <= 1 for moment in self._moments | {today or -2}):
            return None
        if not self._reach:
            return False
        # A replay's clock is later than production's, so only a date far ahead is surely out of reach.
        if today is None or ordinal - today <= self._reach:
            return None
        anchors = (
            _ordinal(each or year, *month_and_day)
            for month_and_day, years in self._years_by_day.items()
            for each in years
        )
        return None if any(anchor and abs(ordinal - anchor) <= self._reach for anchor in anchors) else False


def _readings(parts: dict[str, str | None]) -> Iterator[Day]:
    if epoch := parts.get("epoch"):
        moment = datetime.fromtimestamp(int(epoch), UTC)
        yield Day(moment.year, moment.month, moment.day)
        return
    year = parts.get("year")
    years = (
        [None] if year is None else [int(year)] if len(year) == 4 else [2000 + int(year), 1900 + int(year)]
    )
    if parts.get("a"):
        first, second = _number(parts["a"]), _number(parts["b"])
        pairs = [(first, second), (second, first)]
    else:
        pairs = [(_number(parts["month"]), _number(parts[key])) for key in ("day", "other") if parts.get(key)]
    yield from (
        Day(each, *pair) for each in years for pair in pairs if 1 <= pair[0] <= 12 and 1 <= pair[1] <= 31
    )


def _number(text: str | None) -> int:
    word = (text or "").lower()
    return _MONTHS.get(word) or _DAYS.get(word) or int(re.sub(r"[^0-9]", "", word) or 0)


def _ordinal(year: int | None, month: int, day: int) -> int | None:
    with suppress(ValueError):
        return date(year or 0, month, day).toordinal()
    return None
