"""Makes a confirmed write happen once, however often its token or idempotency key is sent."""

from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel

from portal.core.actors import Actor
from portal.core.models import Receipt
from portal.core.registry.operation import Write
from portal.core.registry.tokens import digest
from replayproof.common.refusals import Refusal

LONGEST_IDEMPOTENCY_KEY = 200
_BEGUN = ":begun"
# The only key of a body that was erased.
ERASED = ":erased"


def body_of(receipt: Receipt) -> Any:
    if notice := receipt.body.get(ERASED):
        raise Refusal(
            "erased", f"This write was applied, so do not repeat it. Its receipt is gone. {notice}", 410
        )
    return receipt.body


@dataclass(frozen=True)
class WriteRequest:
    operation: Write[Any, Any]
    actor: Actor
    arguments_digest: str
    idempotency_key: str | None

    def __post_init__(self) -> None:
        key = self.idempotency_key
        if key and (len(key) > LONGEST_IDEMPOTENCY_KEY or not key.isprintable()):
            message = f"Idempotency-Key: Use at most {LONGEST_IDEMPOTENCY_KEY} printable characters."
            raise Refusal("invalid_argument", message)

    def earlier_receipt(self, nonce: str | None = None) -> Receipt | None:
        mine = Receipt.of(self.actor.project).filter(origin=self.actor.origin)
        if nonce and (same_token := mine.filter(nonce=nonce).first()):
            return same_token
        # An erasure leaves only the digest of a key that held an erased id.
        keys = [self.idempotency_key, digest(self.idempotency_key)] if self.idempotency_key else []
        earlier = mine.filter(idempotency_key__in=keys).first()
        if earlier and (earlier.operation, earlier.arguments_digest) != (
            self.operation.name,
            self.arguments_digest,
        ):
            message = "This idempotency key was used for a different request. Use a new key for this one."
            raise Refusal("idempotency_conflict", message, 409)
        return earlier

    def keep_receipt(self, nonce: str, answer: BaseModel) -> None:
        body = answer.model_dump(mode="json") | dict.fromkeys(self.operation.secret_fields)
        self._keep(nonce, self.idempotency_key or None, body)

    def mark_begun(self, nonce: str) -> None:
        self._keep(nonce + _BEGUN, None, {})

    def was_begun(self, nonce: str) -> bool:
        return Receipt.of(self.actor.project).filter(nonce=nonce + _BEGUN).exists()

    def _keep(self, nonce: str, idempotency_key: str | None, body: dict[str, Any]) -> None:
        Receipt(
            project=self.actor.project,
            operation=self.operation.name,
            origin=self.actor.origin,
            nonce=nonce,
            idempotency_key=idempotency_key,
            arguments_digest=self.arguments_digest,
            body=body,
        ).save()
