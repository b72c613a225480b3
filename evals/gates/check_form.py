"""Picks a gate, a candidate and a baseline."""

from typing import Any

from django import forms
from django.http import QueryDict

from evals.gates.finding import newest_gates
from evals.gates.sources import sources
from evals.models import Variant
from portal.core.models import Project
from portal.core.pages.forms import OperationForm

RECENT_VARIANTS = 200
PRODUCTION = "production"


class AttributesField(forms.CharField):
    """Values stay text, or the release 1.10 would be read as 1.1."""

    def __init__(self) -> None:
        widget = forms.Textarea({"rows": 1, "placeholder": "release = 1.4"})
        super().__init__(label="With attributes", required=False, widget=widget)

    def clean(self, value: Any) -> dict[str, str]:
        lines = [line.partition("=") for line in super().clean(value).splitlines() if line.strip()]
        if not all(name.strip() and sign for name, sign, _ in lines):
            raise forms.ValidationError("Write each attribute on its own line, as name = value.")
        return {name.strip(): typed.strip() for name, _, typed in lines}


class CheckForm(OperationForm):
    gate_id = forms.ChoiceField(label="Gate")
    release = forms.CharField(max_length=120, required=False, help_text="Optional: a version or a commit.")

    def __init__(self, project: Project, data: QueryDict | None, initial: dict[str, str]) -> None:
        super().__init__(data, initial=initial)
        gates = {
            gate.gate_id: f"{gate.name}, version {gate.version}"
            for gate in newest_gates(project).order_by("name")
        }
        self.has_gates, self.fields["gate_id"] = bool(gates), forms.ChoiceField(label="Gate", choices=gates)
        replays = {f"replay:{pk}": title for pk, title in sources.replay_choices(project).items()}
        # A link may name a replay that is older than those listed.
        linked = [initial[role] for role in ("candidate", "baseline") if role in initial]
        replays |= {value: value.replace(":", " ") for value in linked if value not in replays}
        recent = (
            Variant.of(project).order_by("-experiment", "pk").values_list("experiment__experiment_id", "name")
        )
        variants = {f"variant:{each}/{name}": f"{each}: {name}" for each, name in recent[:RECENT_VARIANTS]}
        groups = {"Replays": replays, "Experiments": variants, "Production": {PRODUCTION: "Production runs"}}
        choices = [(label, list(options.items())) for label, options in groups.items() if options]
        for role, empty in (("candidate", "Choose…"), ("baseline", "No baseline")):
            self.fields[role] = forms.ChoiceField(
                choices=[("", empty), *choices], required=role == "candidate"
            )
            for edge, label in (("from", "From (UTC)"), ("to", "Before (UTC)")):
                widget = forms.DateTimeInput({"type": "datetime-local"})
                self.fields[f"{role}_{edge}"] = forms.DateTimeField(
                    label=label, required=False, widget=widget
                )
            self.fields[f"{role}_attributes"] = AttributesField()

    @property
    def sides(self) -> list[list[forms.BoundField]]:
        return [
            [field for field in self if field.name.startswith(role)] for role in ("candidate", "baseline")
        ]

    def arguments(self) -> dict[str, Any]:
        given = self.cleaned_data
        sides = {role: self._selection(role) for role in ("candidate", "baseline") if given[role]}
        return {"gate_id": given["gate_id"], "release": given["release"] or None, **sides}

    def _selection(self, role: str) -> dict[str, Any]:
        kind, _, named = self.cleaned_data[role].partition(":")
        if kind == PRODUCTION:
            parts = ("from", "to", "attributes")
            return {PRODUCTION: {part: self.cleaned_data[f"{role}_{part}"] or None for part in parts}}
        experiment_id, _, variant = named.partition("/")
        return (
            {"replay_id": named} if kind == "replay" else {"experiment_id": experiment_id, "variant": variant}
        )
