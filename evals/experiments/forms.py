from typing import Any

from django import forms
from django.db.models import Max

from evals.evaluators.forms import read_value
from evals.evaluators.queries import find_handle, version_titles
from evals.experiments.schemas import MAX_VARIANTS
from evals.models import DatasetVersion
from portal.core.actors import Actor
from portal.core.pages.forms import OperationForm
from portal.runs.models import StoredRun

MOST_OFFERED = 100


class AttributesField(forms.CharField):
    def __init__(self) -> None:
        widget = forms.Textarea({"rows": 1, "placeholder": "release = 1.4"})
        super().__init__(label="Runs with these attributes", required=False, widget=widget)

    def clean(self, value: Any) -> dict[str, Any]:
        lines = [line.partition("=") for line in super().clean(value).splitlines() if line.strip()]
        if not all(name.strip() and sign for name, sign, _ in lines):
            raise forms.ValidationError("Write each attribute on its own line, as name = value.")
        return {name.strip(): _as_typed(typed.strip()) for name, _, typed in lines}


def _as_typed(typed: str) -> str:
    """Text, so that the release 1.10 is not the number 1.1. Quotes are optional."""
    return value if isinstance(value := read_value(typed), str) else typed


class VariantRow(forms.Form):
    name = forms.CharField(required=False, max_length=120)
    attributes = AttributesField()
    replay_id = forms.ChoiceField(label="From", required=False)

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
        label="The attribute that names a run's case",
        required=False,
        max_length=200,
        help_text="Such as task_id. With a dataset it defaults to case_id, or to test for a replay.",
    )
    rescore = forms.BooleanField(
        label="Score again the runs that grew after they were scored", required=False
    )
    evaluators = forms.MultipleChoiceField()

    def __init__(self, actor: Actor, data: Any, **options: Any) -> None:
        super().__init__(data, **options)
        self.actor = actor
        versions = DatasetVersion.of(actor.project).select_related("dataset").order_by("-pk")[:MOST_OFFERED]
        datasets = {f"{each.slug}@{each.version}": f"{each} ({each.case_count:,} cases)" for each in versions}
        self.fields["dataset"] = forms.ChoiceField(
            label="Cases", required=False, choices={"": "The values of the attribute below"} | datasets
        )
        self.fields["evaluators"] = forms.MultipleChoiceField(
            choices=version_titles(actor.project), widget=forms.CheckboxSelectMultiple
        )
        self.rows = {
            "variants": VariantRows(data, prefix="variants", form_kwargs={"replays": _replays(actor)})
        }

    def clean(self) -> None:
        rows = self.rows["variants"]
        if not rows.is_valid():
            raise forms.ValidationError("Mend the variants below.")
        if not any(row.entry() for row in rows):
            raise forms.ValidationError("Name at least one variant.")

    def arguments(self) -> dict[str, Any]:
        given = {name: value for name, value in self.cleaned_data.items() if value}
        if chosen := given.get("dataset"):
            dataset_id, _, version = chosen.rpartition("@")
            given["dataset"] = {"dataset_id": dataset_id, "version": int(version)}
        return given | {
            "evaluators": [find_handle(self.actor.project, each).ref for each in given["evaluators"]],
            "variants": [entry for row in self.rows["variants"] if (entry := row.entry())],
        }


def _replays(actor: Actor) -> dict[str, str]:
    """From their trials, since this app cannot import the one that names them."""
    trials = StoredRun.of(actor.project).filter(replay_id__isnull=False).values_list("replay_id")
    latest = trials.annotate(last=Max("grew_at")).order_by("-last")[:MOST_OFFERED]
    return {str(each): f"Replay {str(each)[:8]}, {last:%-d %b %H:%M} UTC" for each, last in latest}
