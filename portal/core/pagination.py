"""Keyset pagination, newest first. A page costs the same however deep it is, and new rows never shift it."""

from typing import Any, TypeVar

from django.core import signing
from django.db.models import Model, Q, QuerySet
from pydantic import BaseModel, Field

from portal.core.actors import Actor
from portal.core.registry.arguments import Arguments
from portal.core.registry.receipts import digest
from replayproof.common.refusals import Refusal

Row = TypeVar("Row", bound=Model)


class Paged(Arguments):
    limit: int = Field(50, ge=1, le=1000, description="The most rows on a page.")
    cursor: str | None = Field(None, max_length=1000, description="The last page's `next_cursor`.")


class Pagination(BaseModel):
    next_cursor: str | None


def page_of(
    rows: QuerySet[Row], actor: Actor, request: Paged, order: str = "pk"
) -> tuple[list[Row], Pagination]:
    filters = request.model_dump(exclude={"limit", "cursor"})
    salt = digest(actor.project.pk, rows.model._meta.label, type(request).__name__, filters)
    if request.cursor:
        value, pk = read_cursor(request.cursor, salt)
        rows = rows.filter(Q(**{f"{order}__lt": value}) | Q(pk__lt=pk), **{f"{order}__lte": value})
    found = list(rows.order_by(f"-{order}", "-pk")[: request.limit + 1])
    page = found[: request.limit]
    if len(found) == len(page):
        return page, Pagination(next_cursor=None)
    position = [str(getattr(page[-1], order)), page[-1].pk]
    return page, Pagination(next_cursor=cursor_at(position, salt))


def cursor_at(position: Any, salt: str) -> str:
    """Sign a position. The salt identifies the list and its filters, so no other list accepts the cursor."""
    return signing.Signer(salt=salt).sign_object(position)


def read_cursor(cursor: str, salt: str) -> Any:
    try:
        return signing.Signer(salt=salt).unsign_object(cursor)
    except signing.BadSignature:
        message = "This cursor belongs to another list or other filters. Start again without it."
        raise Refusal("cursor_invalid", message) from None
