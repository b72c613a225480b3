"""The forms that create, fill and change a queue, start an audit, and add reviewed items to a dataset."""

from typing import Any

from django import forms
from django.http import QueryDict

from annotations.models import Queue, QueueItem, RubricVersion
from annotations.queues.assignments import stranded_with_a_label
from annotations.queues.operations import labelling_questions
from annotations.queues.queries import queues_of
from annotations.queues.schemas import MOST_ADDED
from evals.datasets.forms import IntoDatasetForm
from evals.evaluators.queries import version_titles
from evals.scoring.kinds import SubjectKind
from portal.core.actors import Actor
from portal.core.models import Membership
from portal.core.pages.forms import OperationForm
from portal.core.scopes import Role

Source = QueueItem.Source


def _people(actor: Actor, label: str, help_text: str) -> forms.MultipleChoiceField:
    able = Membership.of(actor.project).exclude(role=Role.VIEWER).order_by("user__email")
    choices = [(email, email) for email in able.values_list("user__email", flat=True)]
    widget = forms.CheckboxSelectMultiple
    return forms.MultipleChoiceField(
        label=label, required=False, choices=choices, widget=widget, help_text=help_text
    )


def _staff(actor: Actor) -> dict[str, forms.Field]:
    return {
        "reviewers": _people(
            actor, "Reviewers", "With none ticked, every reviewer, and any admin who begins."
        ),
        "adjudicators": _people(
            actor, "Adjudicators", "They settle disagreements. With none ticked, every admin."
        ),
    }


def _quota() -> forms.IntegerField:
    help_text = "With two or more, the queue measures how well they agree."
    return forms.IntegerField(
        label="Reviewers for each item", min_value=1, max_value=20, initial=1, help_text=help_text
    )


def _exact(handle: str, name: str) -> dict[str, str]:
    identifier, _, version = handle.rpartition("@")
    return {name: identifier, "version": version}


class SelectionForm(OperationForm):
    def __init__(self, actor: Actor, selection: dict[str, Any], *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.selection = selection
        sources = {
            Source.SELECTION.value: "The newest",
            Source.RANDOM.value: "A random sample",
            Source.STANDING.value: "These, and later runs that match",
            Source.DISAGREEMENT.value: "Those on which people and an evaluator differ",
        }
        self.fields |= {
            "source": forms.ChoiceField(
                label="Which of them", choices=sources, initial=Source.SELECTION, widget=forms.RadioSelect
            ),
            "disagrees_with": forms.ChoiceField(
                label="That evaluator", required=False, choices=version_titles(actor.project)
            ),
            "count": forms.IntegerField(
                label="At most",
                min_value=1,
                max_value=MOST_ADDED,
                initial=len(selection.get("run_ids", ())) or 100,
            ),
        }

    def clean(self) -> None:
        if (
            self.cleaned_data.get("source") == Source.DISAGREEMENT
            and self.cleaned_data.get("disagrees_with") == ""
        ):
            self.add_error("disagrees_with", "Choose the evaluator whose scores differ from people's.")

    def arguments(self) -> dict[str, Any]:
        given = super().arguments()
        fill = {name: given.pop(name) for name in ("source", "count", "disagrees_with")}
        if fill["source"] != Source.DISAGREEMENT:
            del fill["disagrees_with"]
        return given | {"fill": fill | {"filter": self.selection}}


class QueueForm(SelectionForm):
    name = forms.CharField(max_length=120)
    rubric = forms.ChoiceField()
    subject_kind = forms.ChoiceField(
        label="Each item is",
        choices={SubjectKind.RUN.value: "A run", SubjectKind.CONVERSATION.value: "A whole conversation"},
    )
    blind = forms.BooleanField(
        label="Blind: hide scores and others' labels until a reviewer submits", required=False, initial=True
    )

    def __init__(self, actor: Actor, *args: Any, **kwargs: Any) -> None:
        super().__init__(actor, *args, **kwargs)
        rubrics = RubricVersion.of(actor.project).order_by("-pk")
        self.fields["rubric"] = forms.ChoiceField(
            choices={f"{each.rubric_id}@{each.version}": str(each) for each in rubrics}
        )
        self.fields |= {"reviewers_per_item": _quota(), **_staff(actor)}

    def arguments(self) -> dict[str, Any]:
        return super().arguments() | {"rubric": _exact(self.cleaned_data["rubric"], "rubric_id")}


class FillForm(SelectionForm):
    def __init__(self, actor: Actor, *args: Any, **kwargs: Any) -> None:
        super().__init__(actor, *args, **kwargs)
        queues = queues_of(actor.project).filter(closed_at=None).order_by("-pk")
        self.fields = {
            "queue_id": forms.ChoiceField(
                label="Queue", choices={str(each.queue_id): each.name for each in queues}
            ),
            **self.fields,
        }

    def arguments(self) -> dict[str, Any]:
        given = super().arguments()
        return {"queue_id": given["queue_id"], **given["fill"]}


class AuditForm(OperationForm):
    count = forms.IntegerField(
        label="Size of the sample",
        min_value=1,
        max_value=MOST_ADDED,
        initial=50,
        help_text="You can draw more later.",
    )
    question = forms.CharField(
        required=False,
        max_length=2000,
        help_text="What reviewers pass or fail. Left empty, the judge's own question.",
    )

    def __init__(self, actor: Actor, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        evaluator = forms.ChoiceField(choices=version_titles(actor.project))
        self.fields = {"evaluator": evaluator, **self.fields, "reviewers_per_item": _quota(), **_staff(actor)}

    def arguments(self) -> dict[str, Any]:
        given = super().arguments()
        return given | {
            "evaluator": _exact(given["evaluator"], "evaluator_id"),
            "question": given["question"] or None,
        }


class QueueChangeForm(OperationForm):
    name = forms.CharField(max_length=120)

    def __init__(self, actor: Actor, queue: Queue, data: QueryDict | None) -> None:
        super().__init__(data, initial=vars(queue))
        self.queue = queue
        self.fields |= _staff(actor)
        if queue.standing_limit:
            self.fields["stop_standing_filter"] = forms.BooleanField(
                label="Stop adding runs that match", required=False
            )
        if stranded_with_a_label(queue).exists():
            self.fields["settle_stranded"] = forms.BooleanField(
                label="Settle the stranded items with the labels given so far", required=False
            )
        self.fields["close"] = forms.BooleanField(label="Close the queue for good", required=False)

    def arguments(self) -> dict[str, Any]:
        return super().arguments() | {"queue_id": self.queue.queue_id}


class ReviewedCasesForm(IntoDatasetForm):
    def __init__(self, actor: Actor, queue: Queue, data: Any) -> None:
        super().__init__(actor, {"queue_id": queue.queue_id}, data)
        questions = labelling_questions(queue)
        if len(questions) > 1:
            self.fields["metric_name"] = forms.ChoiceField(
                label="The expected label is the answer to",
                choices={name: question.text for name, question in questions.items()},
            )
        self.fields["labels"] = forms.MultipleChoiceField(
            label="Only items labelled",
            required=False,
            widget=forms.CheckboxSelectMultiple,
            choices={label: label for question in questions.values() for label in question.choices},
            help_text="With none ticked, every settled item. Disputed and unfinished ones are left out.",
        )
