from typing import Any

from django.conf import settings

from evals.models import ContentPolicy
from evals.paid.outgoing import policy_of
from evals.paid.previews import example_request
from evals.schemas.policy import NewPolicy, PolicyView
from evals.scoring.judge.config import EvidenceClass
from evals.versions import newest_versions, paid_versions
from portal.core.actors import Actor
from portal.core.registry.operation import Plan, Write, register
from portal.core.scopes import Scope


@register
class SetContentPolicy(Write[NewPolicy, PolicyView]):
    """Choose the classes of evidence that may go to a judge, and what is removed from them first."""

    name = "set_content_policy"
    method = "PUT"
    route = "/evaluation/content-policy"
    command = "evals policy set"
    scopes = (Scope.LIMITS_WRITE,)
    limited = False
    input = NewPolicy
    output = PolicyView

    def plan(self, actor: Actor, arguments: NewPolicy) -> Plan:
        wanted = _next_policy(actor, arguments)
        where = (
            f"the judge at {settings.GATEWAY.host}"
            if settings.GATEWAY
            else "a judge, once the server has one"
        )
        allowed = ", ".join(wanted.allow).replace("_", " ")
        effects = [f"These may go to {where}: {allowed}." if allowed else "Nothing may go to a judge."]
        effects += [
            f"{version} is refused, since it reads {' and '.join(denied)}."
            for version in paid_versions(actor.project) & newest_versions(actor.project)
            if (denied := [each for each in version.judge.evidence if each not in wanted.allow])
        ]
        before, proposed = (PolicyView.of(each).judge_transfer for each in (policy_of(actor.project), wanted))
        return Plan(
            before=before.model_dump(mode="json"), proposed=proposed.model_dump(mode="json"), effects=effects
        )

    def illustrate(self, actor: Actor, arguments: NewPolicy) -> dict[str, Any]:
        wanted = _next_policy(actor, arguments)
        examples = (example_request(actor, version, wanted) for version in paid_versions(actor.project)[:5])
        return next(filter(None, examples), {})

    def apply(self, actor: Actor, arguments: NewPolicy) -> PolicyView:
        policy = _next_policy(actor, arguments)
        policy.save()
        return PolicyView.of(policy)

    def summarise(self, arguments: NewPolicy, receipt: PolicyView) -> str:
        return f"Set what may go to a judge: {', '.join(receipt.judge_transfer.allow) or 'nothing'}."


def _next_policy(actor: Actor, arguments: NewPolicy) -> ContentPolicy:
    policy, wanted = policy_of(actor.project), arguments.judge_transfer
    policy.allow = [each.value for each in EvidenceClass if each in wanted.allow]
    if "redact" in wanted.model_fields_set:
        policy.redact = wanted.redact
    policy.revision += 1
    return policy
