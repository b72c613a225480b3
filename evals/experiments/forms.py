"""The form that creates an experiment."""

from collections.abc import Sequence
from typing import Any

from django import forms

from evals.evaluators.forms import read_value
from evals.evaluators.queries import find_handle, version_titles
from evals.experiments.schemas import MAX_VARIANTS
from evals.experiments.trials import sources
from evals.models import DatasetVersion
from portal.core.actors import Actor
from portal.core.pages.forms import MEND_ROWS, OperationForm
from replayproof.common.text import counted

MOST_OFFERED = 100


class AttributesField(forms.CharField):
    def __init__(self, label: str) -> None:
        widget = forms.Textarea({"rows": 1, "placeholder": "release = 1.4"})
        super().__init__(label=label, required=False, widget=widget)

    def clean(self, value: Any) -> dict[str, str]:
        lines = [line.partition("=") for line in super().clean(value).splitlines() if line.strip()]
        if not all(name.strip() and sign for name, sign, _ in lines):
            raise forms.ValidationError("Write each attribute on its own line, as name = value.")
        return {name.strip(): _as_typed(typed.strip()) for name, _, typed in lines}


def _as_typed(typed: str) -> str:
    """Keep the value as text, so that the release 1.10 is not read as the number 1.1. Quotes are optional."""
    return value if isinstance(value := read_value(typed), str) else typed


class VariantRow(forms.Form):
    name = forms.CharField(required=False, max_length=120)
    attributes = AttributesField("Runs with these attributes")

    def __init__(self, *args: Any, replays: dict[str, str], **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.fields["replay_id"] = forms.ChoiceField(
            label="From", required=False, choices={"": "Production"} | replays
        )

    def clean(self) -> None:
        if any(self.cleaned_data.values()) and not self.cleaned_data.get("name") and not self.errors:
            self.add_error("name", "Name the variant.")

    def entry(self) -> dict[str, Any] | None:
        given = {key: value for key, value in self.cleaned_data.items() if value}
        if given.pop("DELETE", False) or not given:
            return None
        return {"name": given.pop("name"), "filter": given}


VariantRows = forms.formset_factory(VariantRow, extra=2, can_delete=True, max_num=MAX_VARIANTS)


class ExperimentForm(OperationForm):
    experiment_id = forms.CharField(label="Name", max_length=64, help_text="Such as prompt-v2.")
    description = forms.CharField(required=False, max_length=2000)
    dataset = forms.ChoiceField()
    case_attribute = forms.CharField(
        label="Case attribute",
        required=False,
        max_length=200,
        help_text="The attribute that names a run's case, such as task_id. "
        "With a dataset it defaults to case_id, or for a replay to the scene.",
    )
    rescore = forms.BooleanField(
        label="Score again the runs that grew after they were scored", required=False
    )

    def __init__(self, actor: Actor, data: Any, **options: Any) -> None:
        super().__init__(data, **options)
        self.actor = actor
        versions = DatasetVersion.of(actor.project).select_related("dataset").order_by("-pk")[:MOST_OFFERED]
        datasets = {
            f"{each.slug}@{each.version}": f"{each} ({counted(each.case_count, 'case')})" for each in versions
        }
        self.fields["dataset"] = forms.ChoiceField(
            label="Cases", required=False, choices={"": "The values of the attribute below"} | datasets
        )
        self.fields["evaluators"] = forms.MultipleChoiceField(
            choices=version_titles(actor.project), widget=forms.CheckboxSelectMultiple
        )
        self.rows = {
            "variants": VariantRows(
                data, prefix="variants", form_kwargs={"replays": sources.replay_choices(actor.project)}
            )
        }

    def clean(self) -> None:
        if self.cleaned_data.get("dataset") == self.cleaned_data.get("case_attribute") == "":
            self.add_error("case_attribute", "Name the attribute, or choose a dataset above.")
        rows = self.rows["variants"]
        if not rows.is_valid():
            raise forms.ValidationError(MEND_ROWS)
        if not any(row.entry() for row in rows):
            raise forms.ValidationError("Name at least one variant.")

    def rows_for_argument(self, name: str) -> Sequence[forms.BaseForm]:
        return [row for row in self.rows["variants"] if row.entry()] if name == "variants" else ()

    def arguments(self) -> dict[str, Any]:
        given = {name: value for name, value in self.cleaned_data.items() if value}
        if chosen := given.get("dataset"):
            dataset_id, _, version = chosen.rpartition("@")
            given["dataset"] = {"dataset_id": dataset_id, "version": int(version)}
        return given | {
            "evaluators": [find_handle(self.actor.project, each).ref for each in given["evaluators"]],
            "variants": [entry for row in self.rows["variants"] if (entry := row.entry())],
        }
