"""Builds the exact request that a judge would get, and describes paid work in previews. It sends nothing."""

import hashlib
import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from django.conf import settings
from django.forms import model_to_dict

from evals.budgets.limits import check_budget, price_of
from evals.budgets.pauses import current_pause
from evals.models import ContentPolicy, EvaluatorVersion, ModelPrice
from evals.results.subjects import Subject, counted_subjects, load_subjects, matching_refs
from evals.scoring.judge import Prompt
from evals.scoring.kinds import SubjectKind
from evals.scoring.patterns import Redactor
from evals.scoring.scorer import Unscored
from portal.core.actors import Actor
from portal.core.models import Project
from portal.core.pages.template_tags import usd
from portal.core.registry.arguments import Arguments
from portal.core.registry.operation import ExpectedRefusal
from portal.gateway.chat import request_body
from portal.gateway.config import Gateway
from portal.runs.filters import RunFilter
from portal.runs.storage import load_runs
from replayproof.common.refusals import Refusal
from replayproof.common.text import counted

# How many runs or conversations a preview tries, to find one whose request it can show.
EXAMPLES_TRIED = 5
# The filters that reveal nothing of what traces hold.
_NOT_CONTENT = {"start", "end", "run_ids", "replay_id"}


@dataclass(frozen=True)
class PreparedRequest:
    gateway: Gateway
    body: bytes
    prompt: Prompt
    policy_revision: int
    # The model's price, if it has one. The body stays within its token bounds.
    price: ModelPrice | None

    @property
    def digest(self) -> str:
        return hashlib.sha256(self.body).hexdigest()


def policy_of(project: Project) -> ContentPolicy:
    return ContentPolicy.of(project).first() or ContentPolicy(project=project)


def is_request_current(version: EvaluatorVersion, request: PreparedRequest) -> bool:
    then, now = (price and model_to_dict(price) for price in (request.price, price_of(version)))
    return then == now and policy_of(version.project).revision == request.policy_revision


def check_transfer(version: EvaluatorVersion, policy: ContentPolicy) -> Gateway:
    check_evidence(version.judge.evidence, policy)
    return configured_gateway()


def check_evidence(evidence: Sequence[str], policy: ContentPolicy) -> None:
    if denied := [each for each in evidence if each not in policy.allow]:
        message = (
            f"The content policy does not let {describe_evidence(denied, 'or')} go to a judge, so nothing is "
            "sent. An admin can allow that."
        )
        raise Refusal("content_policy_denied", message, 403)


def describe_evidence(classes: Sequence[str], conjunction: str) -> str:
    return f" {conjunction} ".join(each.replace("_", " ") for each in classes)


def configured_gateway() -> Gateway:
    if settings.GATEWAY is None:
        message = (
            "This server has no judge. Its operator sets OPENROUTER_API_KEY or REPLAYPROOF_JUDGE_BASE_URL."
        )
        raise Refusal("judge_not_configured", message, 409)
    return settings.GATEWAY


def prepare_request(
    version: EvaluatorVersion, subject: Subject, policy: ContentPolicy | None = None
) -> PreparedRequest | Unscored:
    """The request, or why the subject cannot be judged. Refuses if the content policy forbids it."""
    policy = policy or policy_of(version.project)
    gateway, judge, price = check_transfer(version, policy), version.judge, price_of(version)
    # No token is shorter than a byte, so a prompt of this many bytes is within the bound.
    prompt = judge.prompt(
        list(load_runs(subject.rows)),
        Redactor(policy.redact),
        price.max_input_tokens if price else None,
        subject.expected,
    )
    if isinstance(prompt, Unscored):
        return prompt
    assert version.model
    return build_request(gateway, version.model, prompt, judge.max_completion_tokens, policy, price)


def build_request(
    gateway: Gateway, model: str, prompt: Prompt, tokens: int, policy: ContentPolicy, price: ModelPrice | None
) -> PreparedRequest:
    most_tokens = min(tokens, price.max_output_tokens) if price else tokens
    body = request_body(gateway, model, prompt.messages, prompt.schema, most_tokens)
    return PreparedRequest(gateway, body, prompt, policy.revision, price)


def current_refusal(version: EvaluatorVersion) -> Refusal | None:
    try:
        check_transfer(version, policy_of(version.project))
        check_budget(version.project, price_of(version))
    except Refusal as refusal:
        return refusal
    return None


def _price_if_readable(version: EvaluatorVersion) -> ModelPrice | None:
    # If the price cannot be read, `current_refusal` says so.
    with suppress(Refusal):
        return price_of(version)
    return None


def paid_effects(version: EvaluatorVersion) -> list[str]:
    """The sentences with which a preview says what is sent to a model, and what that costs."""
    if not version.is_paid:
        return ["No model is called."]
    price, where = _price_if_readable(version), f" at {settings.GATEWAY.host}" if settings.GATEWAY else ""
    cost = f"costs at most {usd(price.max_charge_usd)}" if price else "has no known price"
    evidence = describe_evidence(version.judge.evidence, "and")
    effects = [
        f"Each evaluation sends the {evidence} of one run or conversation to {version.model}{where}. "
        f"It uses one of the day's paid evaluations, and {cost}."
    ]
    if refusal := current_refusal(version):
        effects.append(ExpectedRefusal.of(refusal))
    elif pause := current_pause(version):
        effects.append(pause.message)
    return effects


def describe_cost(version: EvaluatorVersion, calls: int) -> str:
    if not calls:
        return "no paid call"
    price = _price_if_readable(version)
    cost = f"at most {usd(calls * price.max_charge_usd)} in all" if price else "no known price"
    return f"{counted(calls, 'paid call')}, for {cost}"


def describe_work(version: EvaluatorVersion, kind: str, total: int, unscored: int) -> str:
    reused = f"{total - unscored:,} can reuse a result" if total > unscored else "none can reuse a result"
    return f"Of {counted_subjects(total, kind)}, {reused}. That leaves {describe_cost(version, unscored)}."


def may_see_counts(actor: Actor, kind: str, wanted: Arguments) -> bool:
    """A count for a word or an attribute reveals what traces hold, and so does a count of conversations."""
    asked = wanted.model_dump(exclude_none=True).keys()
    return actor.reads_traces or (kind == SubjectKind.RUN and asked <= _NOT_CONTENT)


def request_preview(actor: Actor, subject_ref: str, request: PreparedRequest) -> dict[str, Any]:
    # Even the size, the digest or the number of redactions would let someone test guesses about the text.
    if not actor.reads_traces:
        return {}
    return {
        "judge_request": {
            "subject_ref": subject_ref,
            "host": request.gateway.host,
            "digest": request.digest,
            "bytes": len(request.body),
            "cut_characters": request.prompt.cut_characters,
            "redactions": request.prompt.redactions,
            "body": json.loads(request.body),
        }
    }


def example_request(
    actor: Actor,
    version: EvaluatorVersion,
    policy: ContentPolicy | None = None,
    among: tuple[str, list[str]] | None = None,
) -> dict[str, Any]:
    """The request for the latest subject, or for one of those given. Empty if none would be sent."""
    kind = SubjectKind(among[0] if among else version.subject_kind)
    refs = among[1][:EXAMPLES_TRIED] if among else matching_refs(actor, kind, RunFilter(), EXAMPLES_TRIED)
    for subject in load_subjects(actor.project, kind, refs):
        try:
            request = prepare_request(version, subject, policy)
        except Refusal:
            break
        if isinstance(request, PreparedRequest):
            return request_preview(actor, subject.ref, request)
    return {}
