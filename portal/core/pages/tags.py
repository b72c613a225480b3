"""Template tags that every page may use."""

from typing import Any

from django import template
from django.template.context import Context
from django.utils.html import format_html

register = template.Library()


@register.simple_tag(takes_context=True)
def panel(context: Context, shown: Any) -> str:
    """What another app adds to this page."""
    assert context.template
    with context.push(**shown.context):
        return context.template.engine.get_template(shown.template).render(context)


@register.simple_tag
def copyable(text: str) -> str:
    return format_html('<button type="button" class="copy" title="Copy" data-copy>{}</button>', text)
