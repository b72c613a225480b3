from django.conf import settings
from pydantic import BaseModel, Field

from evals.paid.outgoing import configured_gateway, policy_of
from evals.paid.pauses import current_pause
from evals.paid.spending import check_budget, price_of_model
from evals.schemas.evaluators import EvaluatorRef
from evals.schemas.spending import PauseView
from evals.versions import paid_versions
from portal.core.actors import Actor
from portal.core.models import Project
from portal.core.registry.arguments import Arguments
from portal.core.registry.operation import Read, register
from portal.core.scopes import Scope
from replayproof.common.refusals import Refusal


class Obstacle(BaseModel):
    code: str
    message: str


class JudgePause(PauseView):
    evaluator: EvaluatorRef | None = Field(description="Null when every judge of the project is paused.")


class JudgeStatus(BaseModel):
    host: str | None = Field(description="Where the server sends judges' calls. Null if it has no provider.")
    default_model: str | None = Field(description="The model of a new judge that names none.")
    obstacles: list[Obstacle] = Field(description="Why this project could make no call now.")
    pauses: list[JudgePause] = Field(description="The judges that background work does not call now.")


@register
class GetJudgeStatus(Read[Arguments, JudgeStatus]):
    """Read which model the server asks, and whether the policy and the budget allow a call."""

    name = "get_judge_status"
    route = "/evaluation/judge"
    command = "evals judge"
    scopes = (Scope.EVALS_READ,)
    input = Arguments
    output = JudgeStatus

    def read(self, actor: Actor, arguments: Arguments) -> JudgeStatus:
        gateway = settings.GATEWAY
        host, model = (gateway.host, gateway.default_model) if gateway else (None, None)
        obstacles, pauses = _obstacles(actor.project, model), judge_pauses(actor.project)
        return JudgeStatus(host=host, default_model=model, obstacles=obstacles, pauses=pauses)


def judge_pauses(project: Project) -> list[JudgePause]:
    found = []
    for each in paid_versions(project).select_related("project"):
        if pause := current_pause(each):
            evaluator = None if pause.is_project_wide else EvaluatorRef(**each.ref)
            found.append(
                JudgePause(evaluator=evaluator, code=pause.code, until=pause.until, message=pause.message)
            )
            if pause.is_project_wide:
                break
    return found


def _obstacles(project: Project, model: str | None) -> list[Obstacle]:
    found = []
    try:
        configured_gateway()
    except Refusal as refusal:
        found.append(Obstacle(code=refusal.code, message=refusal.message))
    if not policy_of(project).allow:
        message = "The content policy lets nothing go to a judge. An admin can change that under Settings."
        found.append(Obstacle(code="content_policy_denied", message=message))
    try:
        check_budget(project, price_of_model(project, model) if model else None)
    except Refusal as refusal:
        # With no default, each judge names its own model, which may well have a price.
        if model or refusal.code != "spend_contract_unsupported":
            found.append(Obstacle(code=refusal.code, message=refusal.message))
    return found
