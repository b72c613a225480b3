"""The form for a trajectory evaluator."""

from typing import Any

from django import forms

from evals.forms.definition import DefinitionForm, Row
from evals.forms.values import read_value, write_value
from evals.scoring.kinds import EvaluatorKind
from evals.scoring.scorer import CALLS
from evals.scoring.tool_calls.checks import CallPattern

NO_CALLS = "none"


class ArgumentsField(forms.CharField):
    """On a page that includes evals/call_choices.html, it offers what was recorded of the row's tool."""

    def __init__(self, tool_field: str = "tool") -> None:
        widget = forms.Textarea({"rows": 1, "placeholder": "name = value", "data-arguments-of": tool_field})
        super().__init__(label="With arguments", required=False, widget=widget)

    def clean(self, value: Any) -> dict[str, Any]:
        lines = [line.partition("=") for line in super().clean(value).splitlines() if line.strip()]
        if not all(name.strip() and typed.strip() for name, _, typed in lines):
            raise forms.ValidationError(
                'Write each argument on its own line, as name = value. An empty one is "".'
            )
        if len({name.strip() for name, *_ in lines}) < len(lines):
            raise forms.ValidationError("An argument is named twice. For its other value, add another row.")
        return {name.strip(): read_value(typed.strip()) for name, _, typed in lines}


class UnseenField(forms.BooleanField):
    def __init__(self) -> None:
        help_text = "Tick this if no recorded run has this tool, argument or value, and it is spelt right."
        super().__init__(label="Meant to be unseen", required=False, help_text=help_text)


def _tool(label: str) -> forms.CharField:
    return forms.CharField(
        label=label, required=False, max_length=200, widget=forms.TextInput({"list": "tools"})
    )


def _turn() -> forms.IntegerField:
    return forms.IntegerField(label="By turn", required=False, min_value=1)


def _initial(call: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    lines = [f"{name} = {write_value(value)}" for name, value in call.get("arguments", {}).items()]
    return {prefix + name: value for name, value in (call | {"arguments": "\n".join(lines)}).items()}


class CallRow(Row):
    tool = _tool("Tool")
    arguments = ArgumentsField()
    by_turn = _turn()

    prefixes: tuple[str, ...] = ("",)

    @classmethod
    def initial_for(cls, entry: dict[str, Any]) -> dict[str, Any]:
        return _initial(entry)

    def clean(self) -> None:
        if any(map(self.call, self.prefixes)):
            for prefix in self.prefixes:
                if "tool" not in self.call(prefix) and not self.has_error(f"{prefix}tool"):
                    self.add_error(f"{prefix}tool", "Name the tool.")

    def call(self, prefix: str) -> dict[str, Any]:
        given = {name: self.cleaned_data.get(prefix + name) for name in CallPattern.model_fields}
        return {name: value for name, value in given.items() if value}

    def entry(self) -> dict[str, Any] | None:
        return self.call("") or None


class ForbiddenRow(CallRow):
    unseen = UnseenField()


class OrderRow(CallRow):
    tool = _tool("First")
    then_tool = _tool("Before any call of")
    then_arguments = ArgumentsField("then_tool")
    then_by_turn = _turn()
    then_unseen = UnseenField()

    prefixes = ("", "then_")

    @classmethod
    def initial_for(cls, entry: dict[str, Any]) -> dict[str, Any]:
        return _initial(entry["first"]) | _initial(entry["then"], "then_")

    def entry(self) -> dict[str, Any] | None:
        return {"first": self.call(""), "then": self.call("then_")} if self.call("") else None


class TrajectoryForm(DefinitionForm):
    kind = EvaluatorKind.TRAJECTORY
    label = "Checks on tool calls"
    rule_template = "evals/trajectory_form.html"
    row_forms = {"steps": CallRow, "forbid": ForbiddenRow, "require_before": OrderRow}

    match = forms.ChoiceField(
        label="How they must occur",
        choices={
            "in_order": "In this order; other calls may come between",
            "any_order": "In any order; other calls are allowed",
            "exact": "Exactly these, in this order",
            NO_CALLS: "No tool may be called at all",
        },
    )
    from_case = forms.BooleanField(
        label="Take them from the case's expected calls, in an experiment", required=False
    )
    max_repeats = forms.IntegerField(
        label="Most times for the same call",
        required=False,
        min_value=1,
        help_text="The same tool with the same arguments. 1 allows no repeat; empty sets no limit.",
    )
    grounded = forms.BooleanField(
        label="Every id, amount and date must come from the person, the instructions or a tool",
        required=False,
    )
    ignore = forms.CharField(
        label="Arguments that need no source",
        required=False,
        help_text="Separated by commas, as argument, tool.argument or tool.*",
    )

    def initial_for(self, config: dict[str, Any]) -> dict[str, Any]:
        grounding = config.get("grounded_arguments")
        return {
            "match": NO_CALLS if config.get("steps") == [] else config.get("match"),
            "from_case": "steps_from" in config,
            "max_repeats": config.get("max_repeats"),
            "grounded": bool(grounding),
            "ignore": ", ".join(grounding["ignore"]) if isinstance(grounding, dict) else "",
        }

    def config(self, lists: dict[str, list[dict[str, Any]]]) -> dict[str, Any]:
        given = self.cleaned_data
        config: dict[str, Any] = {key: entries for key, entries in lists.items() if entries}
        if given["match"] == NO_CALLS and (lists["steps"] or given["from_case"]):
            raise forms.ValidationError(
                "The rule both requires calls and allows none. Change one of the two."
            )
        if given["from_case"] and lists["steps"]:
            raise forms.ValidationError("The calls are both listed and taken from the case. Choose one.")
        if given["from_case"]:
            config |= {"match": given["match"], "steps_from": CALLS}
        elif given["match"] == NO_CALLS:
            config |= {"match": "exact", "steps": []}
        elif lists["steps"]:
            config["match"] = given["match"]
        if given["max_repeats"]:
            config["max_repeats"] = given["max_repeats"]
        if given["grounded"]:
            ignored = [name.strip() for name in given["ignore"].split(",") if name.strip()]
            config["grounded_arguments"] = {"ignore": ignored} if ignored else True
        if not config:
            raise forms.ValidationError("The rule checks nothing yet. Fill in at least one part.")
        return config
