"""Confirm tokens: a signed statement of who previewed which write against which state."""

import hashlib
import json
import secrets
from dataclasses import astuple, dataclass
from datetime import UTC, datetime, timedelta
from typing import Any, Self

from django.core import signing
from django.utils import timezone
from django.utils.crypto import salted_hmac

from portal.core.actors import Actor
from portal.core.registry.operation import Plan
from replayproof.common.refusals import Refusal

LIFETIME = timedelta(minutes=15)
SALT = "replayproof.confirm"


def digest(*values: Any) -> str:
    return hashlib.sha256(json.dumps(values, sort_keys=True, default=str).encode()).hexdigest()[:32]


@dataclass(frozen=True)
class Confirmation:
    caller: str
    arguments: str
    state: str
    nonce: str
    expires: int

    @classmethod
    def issue(cls, actor: Actor, operation: str, arguments: str, plan: Plan) -> Self:
        expires = int((timezone.now() + LIFETIME).timestamp())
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
    # Its holder can read a token, and could test guesses about a plan that was not shown against a bare hash.
    return salted_hmac(SALT, digest(nonce, plan.before, plan.proposed), algorithm="sha256").hexdigest()[:32]
