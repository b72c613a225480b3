"""Calls an operation: authorises the actor, then reads, previews or confirms."""

from collections.abc import Mapping
from datetime import datetime
from functools import partial
from typing import Any, cast

from django.db import transaction
from pydantic import BaseModel, ConfigDict, SkipValidation

from portal.core.actors import Actor, ActorKind
from portal.core.audit.log import audit
from portal.core.limits import budget_exceeded, charge_writes, writes_left
from portal.core.registry.arguments import In, parse_arguments
from portal.core.registry.operation import Later, Operation, Out, Plan, Read, Write
from portal.core.registry.receipts import Confirmation, WriteRequest, body_of, digest, state_changed
from portal.core.scopes import Scope
from replayproof.common.refusals import Refusal

OUTLINED = (
    "What depends on the content of traces is left out, since that needs traces:read. "
    "It is checked when you confirm, and the request may be refused then."
)


class PreviewDetails(BaseModel):
    model_config = ConfigDict(extra="allow")

    before: dict[str, Any] | None
    proposed: dict[str, Any]
    required_scopes: list[Scope]
    # Validation would turn an `ExpectedRefusal` into a plain string.
    effects: SkipValidation[list[str]]


class Preview(BaseModel):
    details: PreviewDetails
    confirm_token: str
    expires_at: datetime


def invoke(
    operation: Operation[In, Out],
    actor: Actor,
    raw: Mapping[str, Any],
    confirm_token: str | None = None,
    idempotency_key: str | None = None,
) -> Out | Preview:
    if isinstance(operation, Read):
        return read(cast(Read[In, Out], operation), actor, raw)
    operation = cast(Write[In, Out], operation)
    # An empty token is usually a script's unset variable. It is refused, since a preview looks like success.
    if confirm_token is not None:
        return confirm(operation, actor, raw, confirm_token, idempotency_key)
    return preview(operation, actor, raw, idempotency_key)


def authorise(operation: Operation[Any, Any], actor: Actor) -> None:
    if actor.kind not in operation.actor_kinds:
        message = (
            "Only a signed-in person can do this, and never a key or an agent. Do it in the portal, "
            "or unset REPLAYPROOF_API_KEY and run `replayproof login`."
        )
        raise Refusal("human_session_required", message, 403)
    actor.require(operation.scopes)


def read(operation: Read[In, Out], actor: Actor, raw: Mapping[str, Any]) -> Out:
    authorise(operation, actor)
    return operation.read(actor, parse_arguments(operation.input, raw))


def preview(
    operation: Write[In, Any], actor: Actor, raw: Mapping[str, Any], idempotency_key: str | None = None
) -> Preview:
    arguments, request = _validate_request(operation, actor, raw, idempotency_key)
    if request.earlier_receipt():
        effect = "Nothing changes: this idempotency key was already applied. Confirming returns its receipt."
        plan = Plan(before=None, proposed={}, effects=[effect])
        shown = vars(plan)
    elif outline := _outline(operation, actor, arguments):
        plan, shown = outline, vars(outline) | {"effects": [*outline.effects, OUTLINED]}
        try:
            plan = operation.plan(actor, arguments)
        except Refusal as refusal:
            # Refusals are withheld here, except that of a failing database. It reveals nothing about
            # traces, and hiding it would give out a token that can never be confirmed.
            if refusal.status == 503:
                raise
    else:
        plan = operation.plan(actor, arguments)
        shown = vars(plan) | operation.illustrate(actor, arguments)
    confirmation = Confirmation.issue(actor, operation.name, request.arguments_digest, plan)
    details = PreviewDetails(required_scopes=list(operation.scopes), **shown)
    return Preview(details=details, confirm_token=confirmation.token, expires_at=confirmation.expires_at)


def confirm(
    operation: Write[In, Out],
    actor: Actor,
    raw: Mapping[str, Any],
    token: str,
    idempotency_key: str | None = None,
) -> Out:
    arguments, request = _validate_request(operation, actor, raw, idempotency_key)
    confirmation = Confirmation.from_token(token)
    confirmation.check_request(actor, operation.name, request.arguments_digest)
    nonce = confirmation.nonce

    def earlier_answer() -> Out | None:
        actor.project.lock()
        earlier = request.earlier_receipt(nonce)
        return operation.output.model_validate(body_of(earlier)) if earlier else None

    def record(answer: Out | Refusal, plan: Plan | None) -> Out | Refusal:
        before, after = (plan.before, plan.proposed) if plan and operation.audits_details else (None, None)
        if isinstance(answer, Refusal):
            audit(actor, operation.name, f"Was refused ({answer.code}).", after=after)
        else:
            request.keep_receipt(nonce, answer)
            audit(actor, operation.name, operation.summarise(arguments, answer), before=before, after=after)
        return answer

    # This is too slow to run while the project is locked.
    withheld = _withheld_refusal(operation, actor, arguments)
    with transaction.atomic():
        if earlier := earlier_answer():
            return earlier
        if request.was_begun(nonce):
            answer: Out | Refusal | Later[Out] = Later("", partial(operation.recover, actor, arguments))
        elif withheld:
            answer = record(withheld, None)
        else:
            plan = _plan_again(operation, actor, arguments)
            confirmation.check_state(plan)
            answer = _apply_within_limit(operation, actor, arguments)
            if isinstance(answer, Later):
                request.mark_begun(nonce)
                audit(actor, operation.name, answer.summary, before=plan.before, after=plan.proposed)
            else:
                record(answer, plan)
    if isinstance(answer, Later):
        finished = answer.finish()
        with transaction.atomic():
            answer = earlier_answer() or record(finished, None)
    if isinstance(answer, Refusal):
        raise answer
    return answer


def apply_at_once(
    operation: Write[In, Out], actor: Actor, raw: Mapping[str, Any], idempotency_key: str | None = None
) -> Out:
    """Preview and confirm in one step, for the operator's commands and the review page's keystrokes."""
    with transaction.atomic():
        actor.project.lock()
        token = preview(operation, actor, raw, idempotency_key).confirm_token
        return confirm(operation, actor, raw, token, idempotency_key)


def _validate_request(
    operation: Write[In, Any], actor: Actor, raw: Mapping[str, Any], idempotency_key: str | None
) -> tuple[In, WriteRequest]:
    authorise(operation, actor)
    arguments = parse_arguments(operation.input, raw)
    return arguments, WriteRequest(operation, actor, digest(arguments.model_dump()), idempotency_key)


def _outline(operation: Write[In, Any], actor: Actor, arguments: In) -> Plan | None:
    return None if actor.reads_traces else operation.outline(actor, arguments)


def _withheld_refusal(operation: Write[In, Any], actor: Actor, arguments: In) -> Refusal | None:
    """What the full preview would have refused, if the caller only got an outline."""
    try:
        if not _outline(operation, actor, arguments):
            return None
    except Refusal:
        # The outline passed at the preview, so the state has changed since. `_plan_again` will report that.
        return None
    try:
        operation.plan(actor, arguments)
        operation.illustrate(actor, arguments)
    except Refusal as refusal:
        return refusal
    return None


def _plan_again(operation: Write[In, Any], actor: Actor, arguments: In) -> Plan:
    try:
        return operation.plan(actor, arguments)
    except Refusal as refusal:
        # A used-up limit or a failing database is not a change of state, so it keeps its own code.
        if refusal.status in (402, 429, 503):
            raise
        # These arguments passed at the preview, so the stored state must have changed.
        raise state_changed(refusal.message) from None


def _apply_within_limit(operation: Write[In, Out], actor: Actor, arguments: In) -> Out | Refusal | Later[Out]:
    limited = operation.is_limited(arguments) and actor.kind is not ActorKind.OPERATOR
    if limited and writes_left(actor.project, actor.origin) == 0:
        raise budget_exceeded()
    answer = operation.apply(actor, arguments)
    if limited and (answer.charged if isinstance(answer, Later) else not isinstance(answer, Refusal)):
        charge_writes(actor.project, actor.origin)
    return answer
