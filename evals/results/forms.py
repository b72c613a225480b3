"""Forms that choose the evaluator version to score with. Backfills and sampling rules build on them."""

from typing import Any

from django import forms

from evals.evaluators.queries import find_handle, version_titles
from evals.scoring.kinds import SubjectKind
from portal.core.actors import Actor
from portal.core.pages.forms import OperationForm


class VersionForm(OperationForm):
    """Chooses the version. `subjects` holds the arguments that say what to score, from the page's address."""

    offers_rescoring = True

    def __init__(self, actor: Actor, subjects: dict[str, Any], *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.actor, self.subjects = actor, subjects
        self.choices = version_titles(actor.project)
        self.fields = {"evaluator": forms.ChoiceField(choices=self.choices), **self.fields}
        if self.offers_rescoring:
            self.fields["rescore"] = forms.BooleanField(
                label="Score again what has grown since it was scored",
                required=False,
                help_text="Otherwise a stored result is reused. A judge is paid for each new score.",
            )

    def arguments(self) -> dict[str, Any]:
        version = find_handle(self.actor.project, self.cleaned_data["evaluator"])
        kind = self.cleaned_data.get("subject_kind") or version.subject_kind
        again = {"rescore": True} if self.cleaned_data.get("rescore") else {}
        return {"evaluator": version.ref, "subject_kind": kind} | again | self.subjects


class VersionAndKindForm(VersionForm):
    subject_kind = forms.ChoiceField(
        label="What to score",
        required=False,
        choices={
            "": "What the evaluator was made for",
            SubjectKind.RUN.value: "Each run",
            SubjectKind.CONVERSATION.value: "Each conversation that holds such a run",
        },
    )
