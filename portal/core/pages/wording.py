"""Template filters that turn stored values into what a person would say."""

import json
import re
from collections.abc import Mapping
from datetime import UTC, datetime
from decimal import Decimal
from typing import Any

from django import template
from django.utils.html import format_html
from django.utils.text import Truncator

register = template.Library()

NOT_RECORDED = "not recorded"
LONGEST_SHOWN = 20_000
LONGEST_GIST = 160
# Fields whose names would not read as words.
LABELS = {
    "spend_limit_usd": "US dollars a month",
    "input_usd_per_million": "US dollars for a million input tokens",
    "output_usd_per_million": "US dollars for a million output tokens",
    "max_charge_usd": "US dollars reserved a call",
    "per_tick_limit": "jobs a slot",
    "subject_kind": "scores each",
    "subject_ref": "id",
}
_ENUM = re.compile(r"(?:AGENT_RUN_STATUS|EVALUATOR_KIND|SUBJECT_KIND(?:_AGENT)?)_([A-Z_]+)")


@register.filter
def words(name: str) -> str:
    """An enum's or a field's name as plain words."""
    known = _ENUM.fullmatch(name)
    return (known[1].lower() if known else name).replace("_", " ")


@register.filter
def when(time: datetime | None) -> str:
    if time is None:
        return NOT_RECORDED
    shown = f"{time.astimezone(UTC):%-d %b %Y, %H:%M:%S} UTC"
    return format_html('<time datetime="{}">{}</time>', time.isoformat(), shown)


@register.filter
def minute(time: datetime | None) -> str:
    """For a table whose heading names the zone."""
    if time is None:
        return NOT_RECORDED
    return format_html(
        '<time datetime="{}">{}</time>', time.isoformat(), f"{time.astimezone(UTC):%-d %b %Y, %H:%M}"
    )


@register.filter
def count(number: int | None) -> str:
    return NOT_RECORDED if number is None else f"{number:,}"


@register.filter
def duration(milliseconds: float | None) -> str:
    if milliseconds is None:
        return NOT_RECORDED
    if milliseconds < 1:
        return "<1 ms"
    if milliseconds < 1000:
        return f"{milliseconds:.0f} ms"
    return f"{milliseconds / 1000:.1f} s" if milliseconds < 120_000 else f"{milliseconds / 60_000:,.0f} min"


@register.filter
def percent(share: float) -> str:
    # Rounding must not turn "nearly all" into "all", or "a few" into "none".
    if 0 < share < 0.001 or 0.999 < share < 1:
        return "<0.1%" if share < 0.5 else ">99.9%"
    return f"{share:.1%}".replace(".0%", "%")


@register.filter
def usd(given: Decimal | str | None) -> str:
    """Every digit that the amount has, and at least cents."""
    if given is None:
        return "unknown"
    amount = Decimal(given)
    return f"${amount:,.2f}" if amount == round(amount, 2) else f"${amount.normalize():,f}"


@register.filter
def score(value: float | None) -> str:
    if value is None:
        return "no score"
    # Rounding must not turn a failure into a 1.
    return "1" if value == 1 else f"{min(value, 0.99):.2g}"


@register.filter
def document(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, indent=2)


@register.filter
def text(value: Any) -> str:
    """Any recorded value as text of a length that a browser can show."""
    shown = value if isinstance(value, str) else document(value)
    if len(shown) <= LONGEST_SHOWN:
        return shown
    return (
        f"{shown[:LONGEST_SHOWN]}\n… {len(shown) - LONGEST_SHOWN:,} more characters, which the API returns."
    )


@register.filter
def gist(value: Any) -> str:
    """The start of a recorded value, on one line."""
    parts = [f"{name}: {text(item)[:LONGEST_GIST]}" for name, item in pairs(value)[:10]]
    return Truncator(", ".join(parts) or (text(value) if value else "")).chars(LONGEST_GIST)


@register.filter
def pairs(value: Any) -> list[tuple[str, Any]]:
    """An object's entries. In a template, `.items` would find a key of that name first."""
    return list(value.items()) if isinstance(value, Mapping) else []


@register.filter
def phrase(value: Any) -> str:
    """A setting's value on one line, with no brackets or quotes."""
    if isinstance(value, Mapping) and value.keys() == {"evaluator_id", "version"}:
        return f"{value['evaluator_id']}, version {value['version']}"
    if isinstance(value, Mapping):
        return ", ".join(f"{words(name)}: {phrase(item)}" for name, item in value.items()) or "none"
    if isinstance(value, list):
        return ", ".join(map(phrase, value)) or "none"
    if isinstance(value, str):
        return words(value) if _ENUM.fullmatch(value) else value or "none"
    return (
        {None: "none", True: "yes", False: "no"}[value]
        if value is None or isinstance(value, bool)
        else str(value)
    )


@register.simple_tag
def changes(
    before: Mapping[str, Any] | None, after: Mapping[str, Any] | None
) -> list[tuple[str, list[str], list[str]]]:
    """Field, old lines and new lines. A `_json` field is left out: sentences stand beside it."""
    before, after = before or {}, after or {}
    names = [name for name in {**after, **before} if not name.endswith("_json")]
    return [
        (LABELS.get(name, words(name)), _lines(before.get(name)), _lines(after.get(name))) for name in names
    ]


def _lines(value: Any) -> list[str]:
    sentences = isinstance(value, list) and any(" " in str(item) for item in value)
    return [phrase(item) for item in value] if sentences else [phrase(value)]
