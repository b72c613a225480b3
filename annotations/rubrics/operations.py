"""Create a rubric or its next version."""

from typing import Any

from annotations.models import RubricVersion
from annotations.rubrics.queries import RUBRICS
from annotations.rubrics.schemas import RubricDefinition, RubricQuestion, RubricView
from portal.core.actors import Actor
from portal.core.registry.operation import Plan, Write, register
from portal.core.scopes import Scope


def next_rubric(actor: Actor, wanted: RubricDefinition) -> tuple[RubricVersion, RubricVersion | None]:
    """The version that this definition would become, unsaved, and the one before it."""
    last = RUBRICS.versions(actor.project, wanted.rubric_id).first()
    columns = wanted.model_dump() | {"failure_tags": list(dict.fromkeys(wanted.failure_tags))}
    number = last.version + 1 if last else 1
    return RubricVersion(project=actor.project, version=number, created_by=actor.label, **columns), last


def _sentence(question: RubricQuestion) -> str:
    answers = " / ".join(question.choices) or "free text"
    return f"{question.text} ({question.metric_name}: {answers}{', optional' * question.optional})"


def _definition(rubric: RubricVersion) -> dict[str, Any]:
    fields = RubricView.model_validate(rubric).model_dump(exclude={"created_by", "created_at"})
    return fields | {"questions": [_sentence(question) for question in rubric.parsed_questions]}


@register
class CreateRubric(Write[RubricDefinition, RubricView]):
    """Create the questions that reviewers answer, or their next version."""

    name = "create_rubric"
    route = "/review/rubrics"
    command = "review rubrics create"
    scopes = (Scope.EVALS_WRITE,)

    def plan(self, actor: Actor, arguments: RubricDefinition) -> Plan:
        rubric, last = next_rubric(actor, arguments)
        effects = [f"Creates {rubric}, which can never be edited."]
        if last:
            effects.append("Queues keep the version that they were made with.")
        return Plan(before=_definition(last) if last else None, proposed=_definition(rubric), effects=effects)

    def apply(self, actor: Actor, arguments: RubricDefinition) -> RubricView:
        rubric, _ = next_rubric(actor, arguments)
        rubric.save()
        return RubricView.model_validate(rubric)

    def summarise(self, arguments: RubricDefinition, receipt: RubricView) -> str:
        return f"Created the rubric “{receipt.name}”, version {receipt.version}."
