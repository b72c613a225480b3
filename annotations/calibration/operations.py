"""Start an audit: a blind queue that holds a random sample of one evaluator version's results."""

from uuid import UUID

from django.db.models import Max
from pydantic import Field

from annotations.models import Queue, QueueItem, RubricVersion
from annotations.queues.operations import MANAGE_SCOPES, fill_and_describe, fill_effects, staffing_effects
from annotations.queues.schemas import MOST_ADDED, Fill, Filled, Staffing
from annotations.queues.selection import audit_population
from annotations.rubrics.operations import next_rubric
from annotations.rubrics.schemas import RubricDefinition
from evals.evaluators.queries import find_version
from evals.evaluators.schemas import EvaluatorRef
from evals.models import EvaluatorVersion, Result
from evals.results.subjects import NOUNS, counted_subjects
from evals.scoring.kinds import SubjectKind
from portal.core.actors import Actor
from portal.core.registry.arguments import Window
from portal.core.registry.operation import Plan, Write, register
from portal.stats.correction import FEWEST_LABELS
from replayproof.common.refusals import Refusal


class NewAudit(Staffing, Window):
    """The window is on when the runs or conversations happened."""

    evaluator: EvaluatorRef
    subject_kind: SubjectKind | None = Field(None, description="By default, what the evaluator was made for.")
    replay_id: UUID | None = Field(None, description="The trials of this replay, in place of production.")
    count: int = Field(50, ge=1, le=MOST_ADDED, description="The size of the sample.")
    question: str | None = Field(
        None, min_length=1, max_length=2000, description="By default, the judge's own."
    )

    @property
    def sample(self) -> Fill:
        return Fill.model_validate({"source": QueueItem.Source.RANDOM, "count": self.count})


@register
class CreateAudit(Write[NewAudit, Filled]):
    """Make a blind queue from a random sample of what a version judged. Its labels correct the pass rate."""

    name = "create_audit_queue"
    route = "/review/audits"
    command = "review audit"
    scopes = MANAGE_SCOPES

    def plan(self, actor: Actor, arguments: NewAudit) -> Plan:
        queue = _new_audit(actor, arguments)
        assert queue.audited
        judged = audit_population(queue).count()
        if not judged:
            message = (
                f"{queue.audited.title} has scored no such {NOUNS[queue.subject_kind]}. Backfill it first."
            )
            raise Refusal("nothing_to_audit", message, 409, field="evaluator")
        effects = fill_effects(actor, queue, arguments.sample) + staffing_effects(actor, queue)
        if min(judged, arguments.count) < FEWEST_LABELS:
            effects.append(
                f"A corrected rate needs at least {FEWEST_LABELS} labels, so this sample is too small."
            )
        proposed = arguments.model_dump(mode="json", exclude_none=True) | {
            "question": queue.rubric.parsed_questions[0].text
        }
        return Plan(before=None, proposed=proposed, effects=effects)

    def apply(self, actor: Actor, arguments: NewAudit) -> Filled:
        queue = _new_audit(actor, arguments)
        if queue.rubric.pk is None:
            queue.rubric.save()
        queue.save()
        return fill_and_describe(actor, queue, arguments.sample)

    def summarise(self, arguments: NewAudit, receipt: Filled) -> str:
        drawn = counted_subjects(receipt.added, receipt.subject_kind)
        return f"Drew {drawn} for a blind audit of {arguments.evaluator}."


def _new_audit(actor: Actor, wanted: NewAudit) -> Queue:
    version = find_version(actor.project, **wanted.evaluator.model_dump())
    results = Result.across_projects.filter(evaluator=version)
    on_trials = ", on trials" if wanted.replay_id else ""
    return Queue(
        project=actor.project,
        name=f"Audit of {version.display_name[:80]}, version {version.version}{on_trials}",
        rubric=_rubric(actor, version, wanted.question),
        subject_kind=wanted.subject_kind or version.subject_kind,
        blind=True,
        audited=version,
        last_result=results.aggregate(last=Max("pk", default=0))["last"],
        window=wanted.model_dump(mode="json", include={"start", "end", "replay_id"}, exclude_none=True),
        created_by=actor.label,
        **wanted.model_dump(include=set(Staffing.model_fields)),
    )


def _rubric(actor: Actor, version: EvaluatorVersion, question: str | None) -> RubricVersion:
    config = version.judge.config if version.is_paid else {}
    meanings = [
        f"{'Pass' if level['score'] == 1 else 'Fail'}: {level['name']}. {level['description']}".strip()
        for level in config.get("levels", ())
    ]
    text = question or config.get("question") or f"Does it pass “{version.display_name}”?"
    definition = RubricDefinition.model_validate(
        {
            "rubric_id": f"audit-{version.evaluator_id}"[:64],
            "name": f"Audit of {version.display_name}"[:120],
            "instructions": "\n".join([version.description, *meanings]).strip()[:10_000],
            "questions": [{"metric_name": version.metric_name, "text": text[:2000]}],
        }
    )
    new, last = next_rubric(actor, definition)
    return last if last and (last.instructions, last.questions) == (new.instructions, new.questions) else new
