"""The exact request that a judge would get, if the project's content policy lets it leave."""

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
from evals.results.subjects import Subject, counted, load_subjects, matching_refs
from evals.scoring.judge import Prompt
from evals.scoring.kinds import SubjectKind
from evals.scoring.patterns import Redactor
from evals.scoring.scorer import Unscored
from portal.core.actors import Actor
from portal.core.models import Project
from portal.core.pages.template_tags import usd
from portal.core.registry.arguments import Arguments
from portal.gateway.chat import request_body
from portal.gateway.config import Gateway
from portal.runs.filters import RunFilter
from portal.runs.storage import load_runs
from replayproof.common.refusals import Refusal


@dataclass(frozen=True)
class PreparedRequest:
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


def is_request_current(version: EvaluatorVersion, outgoing: PreparedRequest) -> bool:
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


def prepare_request(
    version: EvaluatorVersion, subject: Subject, policy: ContentPolicy | None = None
) -> PreparedRequest | Unscored:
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
    return PreparedRequest(gateway, body, prompt, policy.revision, price)


# MERGED: What previews say about paid work. Nothing here holds or sends.


EXAMPLES_TRIED = 5
_NOT_CONTENT = {"start", "end", "run_ids", "replay_id"}


def current_refusal(version: EvaluatorVersion) -> Refusal | None:
    """What would refuse any call for this version now."""
    try:
        check_transfer(version, policy_of(version.project))
        check_budget(version.project, price_of(version))
    except Refusal as refusal:
        return refusal
    return None


def paid_effects(version: EvaluatorVersion) -> list[str]:
    price, where = None, f" at {settings.GATEWAY.host}" if settings.GATEWAY else ""
    # `obstacle` reports a ledger that cannot be read.
    with suppress(Refusal):
        price = price_of(version)
    cost = f"costs at most {usd(price.max_charge_usd)}" if price else "has no known price"
    evidence = " and ".join(each.replace("_", " ") for each in version.judge.evidence)
    effects = [
        f"Each evaluation sends the subject's {evidence} to {version.model}{where}. "
        f"It uses one of the day's paid evaluations, and {cost}."
    ]
    if refusal := current_refusal(version):
        effects.append(f"As things stand, it would be refused with {refusal.code}. {refusal.message}")
    elif pause := current_pause(version):
        effects.append(pause.message)
    return effects


def describe_cost(version: EvaluatorVersion, calls: int) -> str:
    if not calls:
        return "no paid call"
    price = None
    with suppress(Refusal):
        price = price_of(version)
    cost = f"at most {usd(calls * price.max_charge_usd)} in all" if price else "no known price"
    return f"{calls:,} paid call{'s' * (calls > 1)}, for {cost}"


def describe_work(version: EvaluatorVersion, kind: str, total: int, unscored: int) -> str:
    reused = f"{total - unscored:,} can reuse a result" if total > unscored else "none can reuse a result"
    return f"Of {counted(total, kind)}, {reused}. That leaves {describe_cost(version, unscored)}."


def may_see_counts(actor: Actor, kind: str, wanted: Arguments) -> bool:
    """How many runs match a word or an attribute tells what the traces hold. So does how they are grouped."""
    asked = wanted.model_dump(exclude_none=True).keys()
    return actor.reads_traces or (kind == SubjectKind.RUN and asked <= _NOT_CONTENT)


def request_preview(actor: Actor, subject_ref: str, outgoing: PreparedRequest) -> dict[str, Any]:
    # Its size, its digest and the count of redactions would each answer guesses about the text.
    if not actor.reads_traces:
        return {}
    return {
        "judge_request": {
            "subject_ref": subject_ref,
            "host": outgoing.gateway.host,
            "digest": outgoing.digest,
            "bytes": len(outgoing.body),
            "cut_characters": outgoing.prompt.cut_characters,
            "redactions": outgoing.prompt.redactions,
            "body": json.loads(outgoing.body),
        }
    }


def example_request(
    actor: Actor,
    version: EvaluatorVersion,
    policy: ContentPolicy | None = None,
    among: tuple[str, list[str]] | None = None,
) -> dict[str, Any]:
    """What would leave for the latest subject, or for one of these. Empty if nothing would."""
    kind = SubjectKind(among[0] if among else version.subject_kind)
    refs = among[1][:EXAMPLES_TRIED] if among else matching_refs(actor, kind, RunFilter(), EXAMPLES_TRIED)
    for subject in load_subjects(actor.project, kind, refs):
        try:
            outgoing = prepare_request(version, subject, policy)
        except Refusal:
            break
        if isinstance(outgoing, PreparedRequest):
            return request_preview(actor, subject.ref, outgoing)
    return {}
