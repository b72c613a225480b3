"""What previews say about paid work. Nothing here holds or sends."""

import json
from contextlib import suppress
from typing import Any

from django.conf import settings

from evals.models import ContentPolicy, EvaluatorVersion
from evals.paid.outgoing import Outgoing, check_transfer, policy_of, prepare
from evals.paid.pauses import current_pause
from evals.paid.spending import check_budget, price_of
from evals.scoring.kinds import SubjectKind
from evals.subjects import counted, load_subjects, matching_refs
from portal.core.actors import Actor
from portal.core.pages.wording import usd
from portal.core.registry.arguments import Arguments
from portal.runs.filters import RunFilter
from replayproof.common.refusals import Refusal

EXAMPLES_TRIED = 5
_NOT_CONTENT = {"start", "end", "run_ids", "replay_id"}


def obstacle(version: EvaluatorVersion) -> Refusal | None:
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
    if refusal := obstacle(version):
        effects.append(f"As things stand, it would be refused with {refusal.code}. {refusal.message}")
    elif pause := current_pause(version):
        effects.append(pause.message)
    return effects


def cost_in_all(version: EvaluatorVersion, calls: int) -> str:
    if not calls:
        return "no paid call"
    price = None
    with suppress(Refusal):
        price = price_of(version)
    cost = f"at most {usd(calls * price.max_charge_usd)} in all" if price else "no known price"
    return f"{calls:,} paid call{'s' * (calls > 1)}, for {cost}"


def work_in_words(version: EvaluatorVersion, kind: str, total: int, unscored: int) -> str:
    reused = f"{total - unscored:,} can reuse a result" if total > unscored else "none can reuse a result"
    return f"Of {counted(total, kind)}, {reused}. That leaves {cost_in_all(version, unscored)}."


def may_count(actor: Actor, kind: str, wanted: Arguments) -> bool:
    """How many runs match a word or an attribute tells what the traces hold. So does how they are grouped."""
    asked = wanted.model_dump(exclude_none=True).keys()
    return actor.reads_traces or (kind == SubjectKind.RUN and asked <= _NOT_CONTENT)


def shown_request(actor: Actor, subject_ref: str, outgoing: Outgoing) -> dict[str, Any]:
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
            outgoing = prepare(version, subject, policy)
        except Refusal:
            break
        if isinstance(outgoing, Outgoing):
            return shown_request(actor, subject.ref, outgoing)
    return {}
