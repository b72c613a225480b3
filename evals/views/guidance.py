"""What the overview says about scoring that has not begun, or has stopped."""

from evals.models import BackfillBatch, EvaluatorVersion, Result, SamplingRule, Unmeasurable
from evals.paid.pauses import PAUSED, current_pause
from evals.paid.previews import obstacle
from evals.sampling.reasons import explain
from evals.versions import paid_versions
from portal.core.actors import Actor
from portal.runs.extensions import Panel
from portal.runs.tallies.queries import Period

# These stop a judge that was working. The others also meet one that nobody has set up to use.
RAN_OUT = ("paid_count_exhausted", "budget_exhausted", "budget_contract_breach")


def scoring_steps(actor: Actor) -> Panel:
    project = actor.project
    if Result.of(project).exists():
        return Panel("evals/first_steps.html", {"has_evaluator": True, "has_score": True})
    context = {
        "has_evaluator": EvaluatorVersion.of(project).exists(),
        "has_score": False,
        "scoring": BackfillBatch.objects.filter(backfill__project=project, finished_at=None).exists(),
        "tried": Unmeasurable.of(project).exists(),
    }
    return Panel("evals/first_steps.html", context)


def automatic_scoring(actor: Actor, period: Period) -> Panel:
    rules = SamplingRule.of(actor.project).filter(SamplingRule.ACTIVE)
    sampled = set(rules.values_list("evaluator", flat=True))
    judges = paid_versions(actor.project).select_related("project")
    judge = judges.filter(pk__in=sampled).first() or judges.first()
    refusal = judge and obstacle(judge)
    stopped = None
    if judge and refusal and (judge.pk in sampled or refusal.code in RAN_OUT):
        stopped = explain(refusal.code)
    else:
        for each in judges.filter(pk__in=sampled):
            if pause := current_pause(each):
                judge, stopped = each, explain(PAUSED, pause)
    return Panel("evals/automatic.html", {"judge": judge, "stopped": stopped, "sampled": bool(sampled)})
