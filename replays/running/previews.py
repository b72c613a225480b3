"""What a replay's preview says could be sent and spent."""

from collections.abc import Sequence

from django.conf import settings

from evals.budgets.judge_requests import policy_of
from evals.budgets.limits import price_of_model
from evals.budgets.queries import budget_view
from evals.models import EvaluatorVersion
from portal.core.models import Project
from portal.core.pages.wording import usd
from replayproof.common.refusals import Refusal

_LIVE = "at its own provider, with the operator's key. The project's policy and budget do not cover them."
AGENT_CALLS = {
    "recorded": "The agent's own model calls are answered from production's recordings, at no cost.",
    "recorded-then-live": f"The agent's own model calls are recorded until it diverges, then live {_LIVE}",
    "live": f"The agent's own model calls are live {_LIVE}",
}


def without_a_model(why: Refusal) -> list[str]:
    return [
        "No model judges, plays the customer or simulates, so nothing is sent to one and the budget is not "
        "used. The customer repeats production's messages, an unrecorded write "
        "is only acknowledged, and an unrecorded read makes its trial invalid.",
        f"The reason is {why.code}. {why.message}",
    ]


def with_a_model(
    project: Project, model: str, customer: str, evaluators: Sequence[EvaluatorVersion]
) -> list[str]:
    assert settings.GATEWAY
    policy, price, budget = policy_of(project), price_of_model(project, model), budget_view(project)
    parts = ", plays the customer (once a turn)" if customer == "model" else ""
    cost = f"costs at most {usd(price.max_charge_usd)}" if price else "has no known price"
    money = "" if budget.spend.left_usd is None else f" and {usd(budget.spend.left_usd)} of the month's limit"
    effects = [
        f"{model} at {settings.GATEWAY.host} judges (once a judged check that is not skipped, "
        f"for production and for each trial){parts}"
        " and simulates unrecorded tool calls (once each). A judged check may name another model.",
        f"It can be sent each scene's and trial's "
        f"{', '.join(each.replace('_', ' ') for each in policy.allow)}, "
        f"after {len(policy.redact):,} redaction pattern(s).",
        f"Each call uses one of the day's paid evaluations, and {cost}. At most the {budget.count.left:,} "
        f"that are left today{money} can be used. If they run out, the replay stops and keeps its trials.",
    ]
    for version in evaluators:
        if version.is_paid and not set(version.judge.evidence) <= set(policy.allow):
            effects.append(f"{version} reads more than the content policy lets leave, so it is not graded.")
    return effects
