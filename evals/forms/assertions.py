"""The form for a deterministic evaluator."""

from typing import Any

from django import forms

from evals.forms.definition import DefinitionForm, Row
from evals.forms.values import read_value, write_value
from evals.scoring.fields import ATTRIBUTE_PREFIX, EQUALITY, FIELDS, OPS
from evals.scoring.kinds import EvaluatorKind
from evals.scoring.scorer import LABEL, OUTPUT, WORDS


class AssertionRow(Row):
    field = forms.ChoiceField(
        required=False,
        choices={"": "Choose…"}
        | {name: field.label for name, field in FIELDS.items()}
        | {ATTRIBUTE_PREFIX: "An attribute"},
    )
    attribute = forms.CharField(label="Attribute's name", required=False, max_length=500)
    op = forms.ChoiceField(label="Test", choices={name: op.label for name, op in OPS.items()})
    value = forms.CharField(required=False)
    value_from = forms.ChoiceField(
        label="Or, in an experiment",
        required=False,
        choices={"": "The value given", **{part: f"The case's {WORDS[part]}" for part in (OUTPUT, LABEL)}},
    )

    @classmethod
    def initial_for(cls, entry: dict[str, Any]) -> dict[str, Any]:
        name, operand = entry["field"], entry.get("value", entry.get("number"))
        shown = "" if operand is None else write_value(operand)
        test: dict[str, Any] = {key: entry[key] for key in ("op", "value_from") if key in entry}
        if name in FIELDS:
            return {"field": name, **test, "value": FIELDS[name].choices.get(shown, shown)}
        attribute = name.removeprefix(ATTRIBUTE_PREFIX)
        return {"field": ATTRIBUTE_PREFIX, "attribute": attribute, **test, "value": shown}

    def clean(self) -> None:
        given = self.cleaned_data
        if given.get("value") and given.get("value_from"):
            self.add_error("value", "Leave it empty to use the case's.")
        if (given.get("value") or given.get("value_from")) and not given.get("field"):
            self.add_error("field", "Choose what to test.")
        if given.get("field") == ATTRIBUTE_PREFIX and not given.get("attribute"):
            self.add_error("attribute", "Name the attribute.")
        if (
            given.get("field")
            and given.get("op")
            and OPS[given["op"]].takes_operand
            and not given.get("value")
            and not given.get("value_from")
        ):
            self.add_error("value", "Give a value.")

    def entry(self) -> dict[str, Any] | None:
        name, op, typed = (self.cleaned_data[key] for key in ("field", "op", "value"))
        if not name:
            return None
        value = read_value(typed)
        if name == ATTRIBUTE_PREFIX:
            name += self.cleaned_data["attribute"]
            # Only an attribute can be the number 1 in one run and the text "1" in another.
            keeps_type = op in EQUALITY and isinstance(value, int | float)
        else:
            by_label = {label: choice for choice, label in FIELDS[name].choices.items()}
            value, keeps_type = by_label.get(typed.lower(), value), False
        operand = {"value": value if keeps_type or isinstance(value, str) else typed}
        if source := self.cleaned_data["value_from"]:
            operand = {"value_from": source}
        return {"field": name, "op": op} | (operand if OPS[op].takes_operand else {})


class AssertionsForm(DefinitionForm):
    kind = EvaluatorKind.DETERMINISTIC
    label = "Checks on fields"
    rule_template = "evals/assertions_form.html"
    row_forms = {"assertions": AssertionRow}

    aggregation = forms.ChoiceField(
        label="The score",
        choices={
            "all": "1 if every check holds, else 0",
            "any": "1 if any check holds, else 0",
            "mean": "The share of checks that hold",
        },
    )

    # Lets the page offer only the tests and values that fit the chosen field.
    hints = {
        "fields": {
            name: {"ops": field.ops, "values": [*field.choices.values()]} for name, field in FIELDS.items()
        },
        "withoutValue": [name for name, op in OPS.items() if not op.takes_operand],
        "attribute": ATTRIBUTE_PREFIX,
        "tools": "run.tool_calls",
    }

    def initial_for(self, config: dict[str, Any]) -> dict[str, Any]:
        return {"aggregation": config.get("aggregation")}

    def config(self, lists: dict[str, list[dict[str, Any]]]) -> dict[str, Any]:
        if not lists["assertions"]:
            raise forms.ValidationError("The rule checks nothing yet. Fill in a check.")
        return {"aggregation": self.cleaned_data["aggregation"], **lists}
