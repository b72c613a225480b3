"""Confirm tokens and receipts, which make a write happen once and only as it was previewed."""

import hashlib
import json
import secrets
from dataclasses import astuple, dataclass
from datetime import UTC, datetime, timedelta
from typing import Any, Self

from django.core import signing
from django.utils import timezone
from django.utils.crypto import salted_hmac
from pydantic import BaseModel

from portal.core.actors import Actor
from portal.core.models import Receipt
from portal.core.registry.operation import Plan, Write
from replayproof.common.refusals import Refusal

TOKEN_LIFETIME = timedelta(minutes=15)
SALT = "replayproof.confirm"
LONGEST_IDEMPOTENCY_KEY = 200
_BEGUN = ":begun"
# An erasure replaces a receipt's body by a notice under this key.
ERASED = ":erased"


def digest(*values: Any) -> str:
    return hashlib.sha256(json.dumps(values, sort_keys=True, default=str).encode()).hexdigest()[:32]


@dataclass(frozen=True)
class Confirmation:
    """The content of a confirm token: who previewed which write, against which state."""

    caller: str
    arguments: str
    state: str
    nonce: str
    expires: int

    @classmethod
    def issue(cls, actor: Actor, operation: str, arguments: str, plan: Plan) -> Self:
        expires = int((timezone.now() + TOKEN_LIFETIME).timestamp())
        nonce = secrets.token_hex(16)
        return cls(_caller(actor, operation), arguments, _state(plan, nonce), nonce, expires)

    @classmethod
    def from_token(cls, token: str) -> Self:
        try:
            return cls(*signing.loads(token, salt=SALT))
        except signing.BadSignature:
            message = "This is not a confirm token of this server. Preview again, and copy the token whole."
            raise Refusal("confirm_token_invalid", message) from None

    @property
    def token(self) -> str:
        return signing.dumps(astuple(self), salt=SALT)

    @property
    def expires_at(self) -> datetime:
        return datetime.fromtimestamp(self.expires, UTC)

    def check_request(self, actor: Actor, operation: str, arguments: str) -> None:
        if self.caller != _caller(actor, operation):
            message = "This token was issued to another caller or for another operation. Preview again."
            raise Refusal("confirm_token_mismatch", message, 409)
        if self.arguments != arguments:
            message = "The arguments differ from the previewed ones. Repeat them exactly, or preview again."
            raise Refusal("arguments_changed", message, 409)

    def check_state(self, plan: Plan) -> None:
        if self.expires_at <= timezone.now():
            raise Refusal("confirm_token_expired", "The preview is too old. Preview again.", 409)
        if self.state != _state(plan, self.nonce):
            raise state_changed()


def state_changed(cause: str = "Preview again to see what would happen now.") -> Refusal:
    return Refusal("state_changed", f"Something changed since the preview. {cause}", 409)


def _caller(actor: Actor, operation: str) -> str:
    return digest(actor.project.pk, actor.origin, operation)


def _state(plan: Plan, nonce: str) -> str:
    # A token is readable. With a plain hash, its holder could test guesses about a plan that was not shown.
    return salted_hmac(SALT, digest(nonce, plan.before, plan.proposed), algorithm="sha256").hexdigest()[:32]


def body_of(receipt: Receipt) -> Any:
    if notice := receipt.body.get(ERASED):
        raise Refusal(
            "erased", f"This write was applied, so do not repeat it. Its receipt is gone. {notice}", 410
        )
    return receipt.body


@dataclass(frozen=True)
class WriteRequest:
    """Finds and stores the receipt of one write, by its token's nonce or its idempotency key."""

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
        # If an idempotency key contained an erased id, the erasure has replaced it by its digest.
        keys = [self.idempotency_key, digest(self.idempotency_key)] if self.idempotency_key else []
        earlier = mine.filter(idempotency_key__in=keys).first()
        this_request = (self.operation.name, self.arguments_digest)
        if earlier and (earlier.operation, earlier.arguments_digest) != this_request:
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
