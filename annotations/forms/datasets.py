from typing import Any

from django import forms

from annotations.models import Queue
from annotations.operations.datasets import labelling_questions
from evals.datasets.forms import IntoDatasetForm
from portal.core.actors import Actor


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
