"""Operations that list, create and revoke API keys. A key is shown once, and only its digest is stored."""

from datetime import datetime
from typing import Annotated, Literal
from uuid import UUID

from django.utils import timezone
from pydantic import AfterValidator, BaseModel, Field

from portal.core.actors import Actor
from portal.core.authentication import new_secret, secret_digest
from portal.core.models import ApiKey
from portal.core.pagination import Paged, Pagination, page_of
from portal.core.registry.arguments import Arguments, Name, Time, invalid_argument
from portal.core.registry.operation import ForAdmins, FromRow, Plan, Read, Write, register
from portal.core.scopes import KEY_SCOPES
from replayproof.common.refusals import Refusal, did_you_mean, not_found
from replayproof.common.wire import KEY_PREFIX

HINT_LENGTH = 9


class KeyView(FromRow):
    key_id: UUID
    name: str
    hint: str
    scopes: list[str]
    state: Literal["active", "expired", "revoked"]
    created_by: str
    created_at: datetime
    expires_at: datetime | None


class Keys(BaseModel):
    keys: list[KeyView]
    pagination: Pagination


@register
class ListKeys(ForAdmins, Read[Paged, Keys]):
    """List the project's API keys, newest first. The keys themselves are not stored."""

    name = "list_keys"
    route = "/keys"
    command = "keys list"
    columns = ("key_id", "name", "hint", "state", "scopes", "expires_at")

    def read(self, actor: Actor, arguments: Paged) -> Keys:
        rows, pagination = page_of(ApiKey.of(actor.project), actor, arguments)
        return Keys(keys=[KeyView.model_validate(row) for row in rows], pagination=pagination)


def _grantable(scopes: list[str]) -> list[str]:
    for scope in scopes:
        if scope not in KEY_SCOPES:
            hint = did_you_mean(scope, KEY_SCOPES) or f" Choose from {', '.join(KEY_SCOPES)}."
            raise ValueError(f"A key cannot have the scope {scope[:40]!r}.{hint}")
    return sorted(set(scopes))


class NewKey(Arguments):
    name: Name = Field(description="What the key is for.")
    scopes: Annotated[list[str], Field(min_length=1, max_length=50), AfterValidator(_grantable)]
    expires_at: Time | None = None


class CreatedKey(KeyView):
    key: str | None = Field(None, description="Shown once: null when this receipt is asked for again.")


@register
class CreateKey(ForAdmins, Write[NewKey, CreatedKey]):
    """Create an API key for this project. It is shown once."""

    name = "create_key"
    route = "/keys"
    command = "keys create"
    secret_fields = ("key",)

    def plan(self, actor: Actor, arguments: NewKey) -> Plan:
        if arguments.expires_at and arguments.expires_at <= timezone.now():
            raise invalid_argument("expires_at", "Give a time in the future, or leave it out.")
        until = f"{arguments.expires_at:%d %b %Y, %H:%M} UTC" if arguments.expires_at else "it is revoked"
        effect = f"Whoever holds the key can use these scopes in {actor.project.name} until {until}."
        return Plan(before=None, proposed=arguments.model_dump(mode="json"), effects=[effect])

    def apply(self, actor: Actor, arguments: NewKey) -> CreatedKey:
        secret = new_secret(KEY_PREFIX)
        key = ApiKey(
            project=actor.project,
            hint=secret[:HINT_LENGTH],
            digest=secret_digest(secret),
            created_by=actor.label,
            **arguments.model_dump(),
        )
        key.save()
        return CreatedKey.model_validate(key).model_copy(update={"key": secret})

    def summarise(self, arguments: NewKey, receipt: CreatedKey) -> str:
        return f"Created the key “{receipt.name}” ({receipt.hint}…)."


class KeyRef(Arguments):
    key_id: UUID


@register
class RevokeKey(ForAdmins, Write[KeyRef, KeyView]):
    """Revoke an API key, at once and for good."""

    name = "revoke_key"
    method = "DELETE"
    route = "/keys/{key_id}"
    command = "keys revoke"

    def plan(self, actor: Actor, arguments: KeyRef) -> Plan:
        key = _key(actor, arguments)
        if key.revoked_at:
            raise Refusal("already_revoked", "This key is already revoked. Nothing is left to do.", 409)
        return Plan(
            before={"name": key.name, "state": key.state},
            proposed={"name": key.name, "state": "revoked"},
            effects=[
                f"Every request with the key {key.hint}… is refused from now on. This cannot be undone."
            ],
        )

    def apply(self, actor: Actor, arguments: KeyRef) -> KeyView:
        key = _key(actor, arguments)
        key.revoked_at = timezone.now()
        key.save()
        return KeyView.model_validate(key)

    def summarise(self, arguments: KeyRef, receipt: KeyView) -> str:
        return f"Revoked the key “{receipt.name}” ({receipt.hint}…)."


def _key(actor: Actor, arguments: KeyRef) -> ApiKey:
    if key := ApiKey.of(actor.project).filter(key_id=arguments.key_id).first():
        return key
    raise not_found("such key", "List the keys to find its id.")
