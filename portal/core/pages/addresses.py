from contextlib import suppress
from datetime import UTC, datetime
from typing import Any
from urllib.parse import urlencode

from django.http import HttpRequest
from django.urls import reverse

from portal.core.actors import Actor
from portal.core.registry.arguments import Arguments


def page_url(actor: Actor, name: str, /, *parts: Any, **query: Any) -> str:
    path = reverse(f"admin:{name}", args=[actor.project.slug, *parts])
    given = {key: value for key, value in query.items() if value is not None}
    return f"{path}?{urlencode(given)}" if given else path


def query_for(model: type[Arguments], request: HttpRequest) -> dict[str, str]:
    """The URL's values that are fields of the model. A form sends its empty fields too."""
    names = {field.alias or name for name, field in model.model_fields.items()}
    query = {
        name: value.strip() for name, value in request.GET.dict().items() if name in names and value.strip()
    }
    # A date or time picker gives no zone, and pages are in UTC.
    for name in query.keys() & {"from", "to"}:
        with suppress(ValueError):
            time = datetime.fromisoformat(query[name])
            query[name] = (time if time.tzinfo else time.replace(tzinfo=UTC)).isoformat()
    return query
