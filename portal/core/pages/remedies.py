"""A refusal names the API's fields. A page names them as its forms do, and links to where they are set."""

import re

from django.utils.html import format_html

from portal.core.actors import Actor
from portal.core.pages.routes import PAGES, page_url

# By a refusal's code, the page on which its cause is changed. Higher apps fill it.
REMEDY_PAGES: dict[str, str] = {}

_IN_WORDS = {
    "Raise daily_count_limit": "Raise the daily count",
    "Raise spend_limit_usd": "Raise the money limit",
    "allow that at judge_transfer": "allow that",
}
# How a preview's effect, and a backfill's stored refusal, begin.
_FORESEEN = re.compile(r"As things stand, it would be refused with (\w+)\. ")
_STORED = re.compile(r"([a-z]+(?:_[a-z]+)*): ")


def with_remedy(actor: Actor, message: str, code: str) -> str:
    if code not in REMEDY_PAGES:
        return message
    for field, words in _IN_WORDS.items():
        message = message.replace(field, words)
    page = next(each for each in PAGES if each.name == REMEDY_PAGES[code])
    # In a tab of its own, or the form that was filled in would be lost.
    link = '{} <a href="{}" target="_blank">Open {}<span class="unseen"> in a new tab</span></a>'
    return format_html(link, message, page_url(actor, page.name), page.tab)


def foreseen_refusal(actor: Actor, effect: str) -> str | None:
    """None for any other effect."""
    found = _FORESEEN.match(effect)
    return found and with_remedy(
        actor, f"As things stand, it would be refused. {effect[found.end() :]}", found[1]
    )


def stored_refusal(actor: Actor, text: str) -> str:
    found = _STORED.match(text)
    return with_remedy(actor, text[found.end() :], found[1]) if found else text
