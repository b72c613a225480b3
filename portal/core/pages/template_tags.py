"""The template filters and tags that every page can use. Most turn a stored value into readable text."""

import json
from collections.abc import Callable, Mapping
from datetime import UTC, datetime
from decimal import Decimal
from typing import Any

from django import template
from django.template.context import Context
from django.template.defaultfilters import stringfilter
from django.utils.html import format_html
from django.utils.text import Truncator

from portal.core.models import Project
from replayproof.common.wire import enum_word

register = template.Library()

NOT_RECORDED = "not recorded"
LONGEST_SHOWN = 20_000
LONGEST_GIST = 160
# Far more than any writing system needs for one letter.
MOST_CODE_POINTS_A_LETTER = 8
# What a preview's table of changes calls the fields whose API names would not read as words.
LABELS = {
    "daily_count_limit": "paid evaluations a day",
    "spend_limit_usd": "US dollars a month",
    "input_usd_per_million": "US dollars for a million input tokens",
    "output_usd_per_million": "US dollars for a million output tokens",
    "max_charge_usd": "US dollars reserved a call",
    "per_tick_limit": "most jobs started at a time",
    "subject_kind": "for each",
    "display_name": "name",
    "max_input_tokens": "most input tokens a call",
    "max_output_tokens": "most output tokens a call",
    "lookback_hours": "hours of earlier arrivals",
    "conversation_idle_minutes": "minutes until a conversation is over",
    "budget_origin": "charged to",
    "allow": "may go to a judge",
    "redact": "removed first",
    "fill": "items",
    "subject_ref": "id",
    "daily_writes": "write operations a day",
}
# What it means that a setting is empty, where "none" would mislead.
_WHEN_EMPTY = {
    "adjudicators": "every admin",
    "reviewers": "every reviewer and admin",
    "expires_at": "never",
    "spend_limit_usd": "no limit",
    "daily_writes": "no limit",
}
# The table leaves out what only ties a confirmation to its preview, and an origin, whose name it shows.
_UNSHOWN = ("run_revisions", "request_digest", "origin")
# Higher apps add functions here that name their enum values, and return None for any other text.
VALUE_LABELS: list[Callable[[str], str | None]] = []
# The same for a reference to something that a project stores, such as an evaluator's id and version.
REFERENCE_LABELS: list[Callable[[Project, Mapping[str, Any]], str | None]] = []


@register.filter
def words(name: str) -> str:
    label = next(filter(None, (label_of(name) for label_of in VALUE_LABELS)), None)
    return label or (enum_word(name) or name).replace("_", " ")


@register.filter
def when(time: datetime | None) -> str:
    if time is None:
        return NOT_RECORDED
    shown = f"{time.astimezone(UTC):%-d %b %Y, %H:%M:%S} UTC"
    return format_html('<time datetime="{}">{}</time>', time.isoformat(), shown)


@register.filter
def minute(time: datetime | None) -> str:
    """A time to the minute and with no zone, for a table whose heading says UTC."""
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
    """A dollar amount with every digit that it has, and at least its cents."""
    if given is None:
        return "unknown"
    amount = Decimal(given)
    return f"${amount:,.2f}" if amount == round(amount, 2) else f"${amount.normalize():,f}"


@register.filter
def score(value: float) -> str:
    # Rounding must not turn a failure into a 1.
    return "1" if value == 1 else f"{min(value, 0.99):.2g}"


@register.filter
def document(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, indent=2)


@register.filter
def text(value: Any) -> str:
    shown = value if isinstance(value, str) else document(value)
    if len(shown) <= LONGEST_SHOWN:
        return shown
    return (
        f"{shown[:LONGEST_SHOWN]}\n… {len(shown) - LONGEST_SHOWN:,} more characters, which the API returns."
    )


@register.filter
def gist(value: Any) -> str:
    parts = [f"{name}: {text(item)[:LONGEST_GIST]}" for name, item in pairs(value)[:10]]
    return str(truncatechars(", ".join(parts) or (text(value) if value else ""), LONGEST_GIST))


@register.filter(is_safe=True)
@stringfilter
def truncatechars(value: str, length: int) -> str:
    """Replaces Django's, which normalises the whole text: that is quadratic in a run of combining marks."""
    if value.isascii():
        # Django's walks the text letter by letter, which was an eighth of a list's time.
        return value if len(value) <= length else f"{value[: length - 1]}…"
    most = length * MOST_CODE_POINTS_A_LETTER
    return Truncator(value if len(value) <= most else f"{value[:most]}…").chars(length)


@register.filter
def pairs(value: Any) -> list[tuple[str, Any]]:
    """An object's entries. In a template, `.items` would find a key of that name first."""
    return list(value.items()) if isinstance(value, Mapping) else []


@register.filter
def phrase(value: Any) -> str:
    if isinstance(value, Mapping) and value.keys() == {"evaluator_id", "version"}:
        return f"{value['evaluator_id']}, version {value['version']}"
    if isinstance(value, Mapping):
        return ", ".join(f"{words(name)}: {phrase(item)}" for name, item in value.items()) or "none"
    if isinstance(value, list):
        return ", ".join(map(phrase, value)) or "none"
    if isinstance(value, str):
        return words(value) if enum_word(value) else value or "none"
    if isinstance(value, bool):
        return "yes" if value else "no"
    return "none" if value is None else str(value)


@register.filter
def with_names(settings: Mapping[str, Any] | None, project: Project) -> dict[str, Any]:
    """The settings, with each reference replaced by the name of what it refers to."""

    def named(value: Any) -> Any:
        if isinstance(value, Mapping):
            labels = (label_of(project, value) for label_of in REFERENCE_LABELS)
            return next(filter(None, labels), None) or with_names(value, project)
        return [named(item) for item in value] if isinstance(value, list) else value

    return {name: named(value) for name, value in (settings or {}).items()}


@register.simple_tag
def changes(
    before: Mapping[str, Any] | None, after: Mapping[str, Any] | None
) -> list[tuple[str, list[str], list[str]]]:
    """Each field's label, old lines and new lines. A `_json` field is left out, as sentences describe it."""
    before, after = before or {}, after or {}
    names = [name for name in {**after, **before} if not name.endswith("_json") and name not in _UNSHOWN]
    return [(LABELS.get(name, words(name)), _side(before, name), _side(after, name)) for name in names]


def _side(settings: Mapping[str, Any], name: str) -> list[str]:
    value = settings.get(name)
    if name in settings and name in _WHEN_EMPTY and value in (None, []):
        return [_WHEN_EMPTY[name]]
    if name == "sampling_rate" and isinstance(value, int | float):
        return [f"{value * 100:.10g}%"]
    if name == "fill" and isinstance(value, Mapping):
        return [phrase({key: part}) for key, part in value.items() if part]
    return _lines(value)


def _lines(value: Any) -> list[str]:
    sentences = isinstance(value, list) and any(" " in str(item) for item in value)
    return [phrase(item) for item in value] if sentences else [phrase(value)]


@register.simple_tag(takes_context=True)
def panel(context: Context, shown: Any) -> str:
    assert context.template
    with context.push(**shown.context):
        return context.template.engine.get_template(shown.template).render(context)


@register.simple_tag
def copyable(text: str) -> str:
    return format_html('<button type="button" class="copy" title="Copy" data-copy>{}</button>', text)
