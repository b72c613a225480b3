"""The form for a decision-score evaluator."""

from typing import Any

from django import forms

from evals.forms.definition import DefinitionForm, Row
from evals.scoring.judge import CLASS_OF_PART, JudgeConfig
from evals.scoring.judge_evidence import EvidenceClass
from evals.scoring.kinds import EvaluatorKind
from evals.scoring.scorer import WORDS

EVIDENCE = {
    EvidenceClass.MESSAGES.value: "Messages: what the person and the agent said",
    EvidenceClass.TOOL_CALLS.value: "Tool calls: names, arguments, results and errors",
    EvidenceClass.CONTEXT.value: "Context: instructions, retrieved documents, and what fed each step",
}


class Lines(forms.CharField):
    """Browsers send a line break as two characters."""

    def __init__(self, rows: int, **options: Any) -> None:
        super().__init__(widget=forms.Textarea({"rows": rows}), **options)

    def to_python(self, value: Any) -> str:
        return (super().to_python(value) or "").replace("\r\n", "\n")


class LevelRow(Row):
    name = forms.CharField(label="Level", required=False, max_length=120)
    description = Lines(1, label="When to choose it", required=False)
    score = forms.FloatField(required=False, min_value=0, max_value=1)

    @classmethod
    def initial_for(cls, entry: dict[str, Any]) -> dict[str, Any]:
        return entry

    def clean(self) -> None:
        if not self.errors and self.entry():
            for name in ("name", "score"):
                if self.cleaned_data[name] in ("", None):
                    self.add_error(name, f"Give the level a {name}.")

    def entry(self) -> dict[str, Any] | None:
        given = {name: self.cleaned_data[name] for name in self.base_fields}
        return given if any(value not in ("", None) for value in given.values()) else None


class JudgeForm(DefinitionForm):
    kind = EvaluatorKind.DECISION_SCORE
    label = "A model judge"
    rule_template = "evals/judge_form.html"
    row_forms = {"levels": LevelRow}
    blank = {
        "levels": [{"name": "yes", "score": 1}, {"name": "no", "score": 0}],
        **{
            name: field.default for name, field in JudgeConfig.model_fields.items() if not field.is_required()
        },
    }

    question = Lines(
        3, help_text="One thing to decide, such as “Did the agent resolve the person's request?”"
    )
    evidence = forms.MultipleChoiceField(
        label="What it sees", choices=EVIDENCE, widget=forms.CheckboxSelectMultiple
    )
    reference = forms.MultipleChoiceField(
        label="What it compares with",
        required=False,
        choices={part: f"The case's {WORDS[part]}" for part in CLASS_OF_PART},
        widget=forms.CheckboxSelectMultiple,
        help_text="With either, it scores only in experiments.",
    )
    model = forms.CharField(
        required=False, max_length=200, help_text="Left empty, the server's default is pinned."
    )
    max_completion_tokens = forms.IntegerField(
        label="Most tokens in a reply", min_value=1, help_text="Reasoning counts."
    )
    max_input_bytes = forms.IntegerField(label="Most bytes in a prompt", min_value=1)
    when_too_long = forms.ChoiceField(
        label="Longer evidence", choices={"refuse": "Gets no score", "cut": "Is cut, and marked as cut"}
    )

    def initial_for(self, config: dict[str, Any]) -> dict[str, Any]:
        # A next version keeps its model, though the server's default may have moved.
        return config | ({"model": self.base.model} if self.base and self.base.model else {})

    def config(self, lists: dict[str, list[dict[str, Any]]]) -> dict[str, Any]:
        given = {name: self.cleaned_data.get(name) for name in JudgeConfig.model_fields}
        return {name: value for name, value in given.items() if value} | lists
