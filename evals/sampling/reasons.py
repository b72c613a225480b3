"""Why a job waits or has ended, and what to change. The text is fixed, so it can never quote a trace."""

from typing import Literal, NamedTuple

from evals.budgets.pauses import PAUSED, Pause


class Reason(NamedTuple):
    why: str
    remedy: str
    # The page on which to change it. Other pages link to it from a refusal with the same code.
    page: Literal["budgets", "content_policy", "sampling_rules", "unmeasurable", "attempts"] | None = None


_OPERATOR = "If it lasts, the server's operator should check the database."
_AGAIN = "To pay for another try, score it from its own page or start a backfill."

REASONS = {
    "budget_exceeded": Reason(
        "The key or person that the rule is charged to has used up its daily operation limit.",
        "Raise it, or wait until 00:00 UTC.",
        "budgets",
    ),
    "limits_unavailable": Reason("The operation limits could not be checked.", _OPERATOR),
    "plan_limit_reached": Reason(
        "The month's allowance of sampled jobs is used up.",
        "Only the server's operator can raise it. Raising an operation limit does not help.",
        "budgets",
    ),
    "plan_limits_unavailable": Reason("The monthly allowance could not be checked.", _OPERATOR),
    "budget_not_configured": Reason("The project has no budget for paid evaluations.", "Set one.", "budgets"),
    "paid_count_exhausted": Reason(
        "Today's paid evaluations are all charged or held.",
        "Raise the daily count, or wait until 00:00 UTC.",
        "budgets",
    ),
    "budget_exhausted": Reason(
        "The month's money limit does not cover another call.", "Raise it.", "budgets"
    ),
    "spend_accounting_unavailable": Reason("What has been spent could not be checked.", _OPERATOR),
    "spend_contract_unsupported": Reason(
        "There is a money limit, and the judge's model has no price.",
        "Give it a price and token bounds.",
        "budgets",
    ),
    "budget_contract_breach": Reason(
        "A provider charged more than its price and bounds allow.",
        "Check that price and set it again.",
        "budgets",
    ),
    "attempt_consumed": Reason("A worker stopped after the call may have been sent.", _AGAIN, "attempts"),
    "attempt_abandoned": Reason(
        "A worker stopped before it sent anything.", "Nothing was charged.", "attempts"
    ),
    "content_policy_denied": Reason(
        "The content policy does not allow the evidence that the judge reads.", "Allow it.", "content_policy"
    ),
    "content_policy_changed": Reason("The content policy changed just before sending.", "Nothing was sent."),
    "judge_not_configured": Reason(
        "The server has no judge.", "Its operator sets OPENROUTER_API_KEY or REPLAYPROOF_JUDGE_BASE_URL."
    ),
    "judge_unreachable": Reason(
        "The provider could not be reached.", "The operator should check its address.", "attempts"
    ),
    "judge_rate_limited": Reason(
        "The provider asked to slow down.", "Have the rule start fewer jobs at a time.", "sampling_rules"
    ),
    "judge_unavailable": Reason("The provider had a fault.", "Check its status.", "attempts"),
    "judge_timeout": Reason("The provider did not answer in time, and may still charge.", _AGAIN, "attempts"),
    "judge_connection_lost": Reason(
        "The connection broke, and the provider may still charge.", _AGAIN, "attempts"
    ),
    "judge_unauthorized": Reason(
        "The provider refused the server's key.", "The operator should check it.", "attempts"
    ),
    "judge_out_of_credit": Reason(
        "The provider's account is out of credit.", "Add credit there.", "attempts"
    ),
    "judge_request_rejected": Reason(
        "The provider rejected the request.", "Check the judge's model and the server's address.", "attempts"
    ),
    "judge_paused": Reason(
        "Background calls are paused, since the judge kept failing.",
        "Mend the cause, then score one run to end the pause.",
        "attempts",
    ),
    "judge_prompt_cut": Reason(
        "The provider seems to have read only a part of the prompt.",
        "Give the model a larger context, or make a version that cuts the evidence.",
        "attempts",
    ),
    "evidence_missing": Reason(
        "The trace lacks what the evaluator reads.", "It is tried again if the run grows.", "unmeasurable"
    ),
    "evidence_too_long": Reason(
        "The evidence is too long for the judge.",
        "Make a version that cuts it, or raise its bound and start a backfill.",
        "unmeasurable",
    ),
    "run_incomplete": Reason(
        "A root span has not arrived.", "It is tried again if the run grows.", "unmeasurable"
    ),
    "still_growing": Reason(
        "The run or conversation may not be over.", "It starts once that has been quiet."
    ),
    "subject_gone": Reason("Late spans joined the conversation to another.", "That one is sampled instead."),
    "no_longer_eligible": Reason(
        "Late spans changed the run or conversation, and the rule no longer matches it.",
        "No action is needed.",
    ),
    "rule_stopped": Reason(
        "Its rule was changed, turned off or deleted.", "No action is needed.", "sampling_rules"
    ),
    "worker_failed": Reason("Workers failed on it five times.", "The operator should read their log."),
}


def reason_for(code: str, pause: Pause | None = None) -> Reason:
    if pause and code == PAUSED:
        return Reason(pause.message, "See the calls.", "attempts")
    return REASONS.get(code, Reason("The judge gave no usable verdict.", _AGAIN, "attempts"))
