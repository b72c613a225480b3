"""The form that builds a gate without JSON, and the form that checks one."""

from typing import Any, ClassVar

from django import forms
from django.http import QueryDict
from pydantic import TypeAdapter, ValidationError

from evals.evaluators.forms import ArgumentsField, UnseenField, id_from_name, write_value
from evals.experiments.forms import AttributesField
from evals.experiments.trials import sources as experiment_sources
from evals.gates.candidates import sources
from evals.gates.queries import GATES
from evals.models import EvaluatorVersion, GateVersion, Variant
from evals.scoring.gates.definition import (
    MOST_CONDITIONS,
    VERDICT,
    FaultsHandled,
    Minimum,
    NoRegression,
    SimulatedCap,
    Threshold,
    TolerateCrashes,
    WriteCondition,
)
from portal.core.models import Project
from portal.core.pages.forms import MEND_ROWS, OperationForm, field_at, in_form_words
from portal.core.registry.arguments import refusal_for

RECENT_VARIANTS = 200
PRODUCTION = "production"
_ROLES = ("candidate", "baseline")
_FILTER_PARTS = ("from", "to", "attributes")


class PercentField(forms.FloatField):
    def __init__(self, label: str) -> None:
        super().__init__(label=label, required=False, min_value=0, max_value=100)

    def clean(self, value: Any) -> float | None:
        typed = super().clean(value)
        return None if typed is None else round(typed / 100, 12)


class SceneNamesField(forms.CharField):
    def __init__(self, label: str = "Only in these scenes or cases") -> None:
        widget = forms.Textarea({"rows": 1, "placeholder": "One a line", "data-tests": True})
        super().__init__(label=label, required=False, widget=widget)

    def clean(self, value: Any) -> list[str]:
        return [line.strip() for line in super().clean(value).splitlines() if line.strip()]


def _basis() -> forms.ChoiceField:
    choices = {"estimate": "The estimate", "bound": "Its 95% lower bound"}
    return forms.ChoiceField(label="Judged on", choices=choices, initial="estimate", required=False)


def _as_lines(condition: dict[str, Any]) -> dict[str, str]:
    given = condition.get("arguments", {})
    return {
        "tests": "\n".join(condition.get("tests", ())),
        "arguments": "\n".join(f"{name} = {write_value(value)}" for name, value in given.items()),
    }


class ConditionRow(forms.Form):
    """One condition of the gate. A row that is left empty is ignored."""

    kind: ClassVar[str]
    model: ClassVar[type]

    def __init__(self, *args: Any, metrics: dict[str, str], **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        if isinstance(field := self.fields.get("metric"), forms.ChoiceField):
            field.choices = [*field.choices, *metrics.items()]  # type: ignore[misc]

    @classmethod
    def initial_for(cls, condition: dict[str, Any]) -> list[dict[str, Any]]:
        shares = [name for name, field in cls.base_fields.items() if isinstance(field, PercentField)]
        return [condition | {name: f"{100 * condition[name]:.10g}" for name in shares} | _as_lines(condition)]

    def entry(self) -> dict[str, Any] | None:
        given = {name: value for name, value in self.cleaned_data.items() if value not in ("", None, [], {})}
        if given.pop("DELETE", False) or not given.keys() - {"on", "must"}:
            return None
        return {"kind": self.kind, **given}

    def clean(self) -> None:
        if self.errors or not (entry := self.entry()):
            return
        try:
            TypeAdapter(self.model).validate_python(entry)
        except ValidationError as invalid:
            for error in invalid.errors():
                missing = error["type"] == "missing"
                problem = "Fill this in." if missing else in_form_words(refusal_for(error), self)
                self.add_error(
                    field_at(self, [part for part in error["loc"] if isinstance(part, str)]), problem
                )


class ThresholdRow(ConditionRow):
    kind, model = "threshold", Threshold
    metric = forms.ChoiceField(choices={"": "Choose…"}, required=False)
    at_least = PercentField("At least (%)")
    on = _basis()
    tests = SceneNamesField()


class RegressionRow(ConditionRow):
    kind, model = "no_regression", NoRegression
    metric = forms.ChoiceField(choices={"": "Choose…"}, required=False)
    margin = PercentField("May fall by (points)")
    on = _basis()
    tests = SceneNamesField()


class WriteRow(ConditionRow):
    kind, model = "write", WriteCondition
    field_for_argument = {
        "allow": "allow_arguments",
        "allow.arguments": "allow_arguments",
        "allow.tests": "allow_tests",
    }
    must = forms.ChoiceField(
        label="The agent must", choices={"never": "Never call", "always": "Always call"}, initial="never"
    )
    tool = forms.CharField(required=False, max_length=200, widget=forms.TextInput({"list": "tools"}))
    arguments = ArgumentsField()
    tests = SceneNamesField()
    unseen = UnseenField()
    allow_arguments = ArgumentsField()
    allow_arguments.label = "Except with arguments"
    allow_tests = SceneNamesField("Except in these scenes or cases")

    @classmethod
    def initial_for(cls, condition: dict[str, Any]) -> list[dict[str, Any]]:
        """A row can hold only one exception, so a condition with several gets a row for each."""
        (row,) = super().initial_for(condition)
        allowed = [_as_lines(each) for each in condition["allow"]]
        return [row | {f"allow_{name}": text for name, text in each.items()} for each in allowed] or [row]

    def entry(self) -> dict[str, Any] | None:
        if not (entry := super().entry()):
            return None
        allowed = {
            name: entry.pop(f"allow_{name}") for name in ("tests", "arguments") if f"allow_{name}" in entry
        }
        return entry | ({"allow": [allowed]} if allowed else {})


def _with_exceptions_joined(conditions: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Join the rows that differ only in their exception into one condition."""
    joined: list[dict[str, Any]] = []
    for each in conditions:
        alike = (
            other for other in joined if "allow" in other and other | {"allow": each.get("allow")} == each
        )
        if same := next(alike, None):
            same["allow"] += each["allow"]
        else:
            joined.append(each)
    return joined


class MinimumRow(ConditionRow):
    kind, model = "minimum", Minimum
    metric = forms.ChoiceField(label="Of", choices={"": "Runs seen to their end"}, required=False)
    cases = forms.IntegerField(label="Fewest cases", required=False, min_value=1)
    coverage = PercentField("Least coverage (%)")


class SimulatedRow(ConditionRow):
    kind, model = "simulated", SimulatedCap
    at_most = PercentField("At most (% of verdicts)")


class CrashesRow(ConditionRow):
    kind, model = "tolerate_crashes", TolerateCrashes
    at_most = PercentField("Tolerate crashes in at most (% of runs)")


class FaultsRow(ConditionRow):
    kind, model = "faults", FaultsHandled
    required = forms.BooleanField(label="Every fault trial must pass", required=False)
    tests = SceneNamesField("Only in these scenes")

    @classmethod
    def initial_for(cls, condition: dict[str, Any]) -> list[dict[str, Any]]:
        return [row | {"required": True} for row in super().initial_for(condition)]

    def entry(self) -> dict[str, Any] | None:
        entry = super().entry()
        return entry if entry and entry.pop("required", False) else None

    def clean(self) -> None:
        given = self.cleaned_data
        if given.get("tests") and not (given.get("required") or given.get("DELETE")):
            self.add_error("required", "Tick this, or clear the scenes.")
        super().clean()


def metric_choices(project: Project) -> dict[str, str]:
    choices = {VERDICT: "Replay: the trial's verdict"}
    choices |= {f"check:{name}": f"Replay check: {name}" for name in sources.check_names(project)}
    for version in EvaluatorVersion.of(project).order_by("display_name", "-version"):
        choices[f"evaluator:{version.handle}"] = version.title
        choices[f"corrected:{version.handle}"] = f"{version.title}, corrected by people"
    return choices


class GateForm(OperationForm):
    name = forms.CharField(max_length=120)
    gate_id = forms.CharField(
        label="Id", max_length=64, required=False, help_text="For CI. Left empty, it is made from the name."
    )
    description = forms.CharField(max_length=2000, required=False, widget=forms.Textarea({"rows": 2}))
    accept_client_reported = forms.BooleanField(
        label="Accept replays that a client ran and uploaded", required=False, initial=True
    )

    def __init__(self, project: Project, data: QueryDict | None, base: GateVersion | None) -> None:
        self.project, self.base = project, base
        rules = base.rules.model_dump() if base else {"conditions": []}
        super().__init__(data, initial=(vars(base) if base else {}) | rules)
        if base:
            del self.fields["gate_id"]
        metrics = {metric: metric for metric in (base.rules.metrics if base else ())}
        metrics |= metric_choices(project)
        self.rows: dict[str, Any] = {}
        for row in (ThresholdRow, WriteRow, RegressionRow, MinimumRow, SimulatedRow, CrashesRow, FaultsRow):
            stored = [each for each in rules["conditions"] if each["kind"] == row.kind]
            initial = [values for each in stored for values in row.initial_for(each)]
            most = len(initial) + 2 * MOST_CONDITIONS
            rows = forms.formset_factory(
                row, extra=int(not initial), can_delete=True, max_num=most, absolute_max=most
            )
            self.rows[row.kind] = rows(
                data, prefix=row.kind, initial=None if data else initial, form_kwargs={"metrics": metrics}
            )

    def clean_gate_id(self) -> str:
        made = id_from_name(self.cleaned_data.get("name", ""), self.cleaned_data["gate_id"])
        if GATES.versions(self.project, made).exists():
            raise forms.ValidationError(
                f"The id {made} is taken. Type another, or open that gate to change it."
            )
        return made

    def clean(self) -> None:
        if not all([rows.is_valid() for rows in self.rows.values()]):  # noqa: C419 - each list gets its errors
            raise forms.ValidationError(MEND_ROWS)
        entries = [entry for rows in self.rows.values() for row in rows if (entry := row.entry())]
        self.conditions = _with_exceptions_joined(entries)
        if not self.conditions:
            raise forms.ValidationError("The gate has no condition yet. Fill in at least one row.")

    def arguments(self) -> dict[str, Any]:
        same = {"gate_id": self.base.gate_id} if self.base else {}
        return self.cleaned_data | same | {"conditions": self.conditions}


class CheckGateForm(OperationForm):
    field_for_argument = {
        f"{role}.production.{part}": f"{role}_{part}" for role in _ROLES for part in _FILTER_PARTS
    }

    gate_id = forms.ChoiceField(label="Gate")
    release = forms.CharField(max_length=120, required=False, help_text="Optional: a version or a commit.")

    def __init__(self, project: Project, data: QueryDict | None, initial: dict[str, str]) -> None:
        super().__init__(data, initial=initial)
        gates = {
            gate.gate_id: f"{gate.name}, version {gate.version}"
            for gate in GATES.newest_of_each(project).order_by("name")
        }
        self.has_gates, self.fields["gate_id"] = bool(gates), forms.ChoiceField(label="Gate", choices=gates)
        replays = {f"replay:{pk}": title for pk, title in experiment_sources.replay_choices(project).items()}
        # A link may name a replay that is older than those listed.
        linked = [initial[role] for role in _ROLES if role in initial]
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
            self.fields[f"{role}_attributes"] = AttributesField("With attributes")

    @property
    def sides(self) -> list[list[forms.BoundField]]:
        return [[field for field in self if field.name.startswith(role)] for role in _ROLES]

    def arguments(self) -> dict[str, Any]:
        given = self.cleaned_data
        sides = {role: self._selection(role) for role in _ROLES if given[role]}
        return {"gate_id": given["gate_id"], "release": given["release"] or None, **sides}

    def _selection(self, role: str) -> dict[str, Any]:
        kind, _, named = self.cleaned_data[role].partition(":")
        if kind == PRODUCTION:
            return {PRODUCTION: {part: self.cleaned_data[f"{role}_{part}"] or None for part in _FILTER_PARTS}}
        if kind == "replay":
            return {"replay_id": named}
        experiment_id, _, variant = named.partition("/")
        return {"experiment_id": experiment_id, "variant": variant}
