"""Links a refusal, by its code, to the page on which its cause can be changed."""

from django.utils.html import format_html

from portal.core.actors import Actor
from portal.core.pages.routes import PAGES, page_url
from portal.core.registry.operation import ExpectedRefusal

# The name of that page for each code. Higher apps add their codes.
REMEDY_PAGES: dict[str, str] = {}


def with_remedy(actor: Actor, message: str, code: str | None) -> str:
    if code is None or code not in REMEDY_PAGES:
        return message
    page = next(each for each in PAGES if each.name == REMEDY_PAGES[code])
    # The link opens a new tab, so that a form that was filled in is not lost.
    link = '{} <a href="{}" target="_blank">Open {}<span class="unseen"> in a new tab</span></a>'
    return format_html(link, message, page_url(actor, page.name), page.tab)


def expected_refusal_notice(actor: Actor, effect: str) -> str | None:
    """How a page shows a preview's warning that the work would be refused. None for any other effect."""
    if not isinstance(effect, ExpectedRefusal):
        return None
    refusal = effect.refusal
    return with_remedy(actor, f"As things stand, it would be refused. {refusal.message}", refusal.code)
