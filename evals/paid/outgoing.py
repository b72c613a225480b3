"""The exact request that a judge would get, if the project's content policy lets it leave."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass

from django.conf import settings
from django.forms import model_to_dict

from evals.models import ContentPolicy, EvaluatorVersion, ModelPrice
from evals.paid.spending import price_of
from evals.scoring.judge.judge import Prompt
from evals.scoring.judge.redaction import Redactor
from evals.scoring.outcome import Unscored
from evals.subjects import Subject
from portal.core.models import Project
from portal.gateway.chat import request_body
from portal.gateway.config import Gateway
from portal.runs.storage import load_runs
from replayproof.common.refusals import Refusal


@dataclass(frozen=True)
class Outgoing:
    gateway: Gateway
    body: bytes
    prompt: Prompt
    policy_revision: int
    # Whose token bounds the body keeps to.
    price: ModelPrice | None

    @property
    def digest(self) -> str:
        return hashlib.sha256(self.body).hexdigest()


def policy_of(project: Project) -> ContentPolicy:
    return ContentPolicy.of(project).first() or ContentPolicy(project=project)


def is_current(version: EvaluatorVersion, outgoing: Outgoing) -> bool:
    """False if the policy or the price has changed since the request was prepared."""
    then, now = (price and model_to_dict(price) for price in (outgoing.price, price_of(version)))
    return then == now and policy_of(version.project).revision == outgoing.policy_revision


def check_transfer(version: EvaluatorVersion, policy: ContentPolicy) -> Gateway:
    check_evidence(version.judge.evidence, policy)
    return configured_gateway()


def check_evidence(evidence: Sequence[str], policy: ContentPolicy) -> None:
    if denied := [each for each in evidence if each not in policy.allow]:
        message = (
            f"The content policy does not let {' or '.join(denied)} go to a judge, so nothing is sent. "
            "An admin can allow that at judge_transfer."
        )
        raise Refusal("content_policy_denied", message, 403)


def configured_gateway() -> Gateway:
    if settings.GATEWAY is None:
        message = (
            "This server has no judge. Its operator sets OPENROUTER_API_KEY or REPLAYPROOF_JUDGE_BASE_URL."
        )
        raise Refusal("judge_not_configured", message, 409)
    return settings.GATEWAY


def prepare(
    version: EvaluatorVersion, subject: Subject, policy: ContentPolicy | None = None
) -> Outgoing | Unscored:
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
    most_tokens = min(
        judge.max_completion_tokens, price.max_output_tokens if price else judge.max_completion_tokens
    )
    assert version.model
    body = request_body(gateway, version.model, prompt.messages, prompt.schema, most_tokens)
    return Outgoing(gateway, body, prompt, policy.revision, price)
