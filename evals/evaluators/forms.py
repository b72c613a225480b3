"""The builder's forms: one for each built-in kind of evaluator, and a JSON form for any other kind."""

import json
import re
from collections.abc import Sequence
from typing import Any, ClassVar

from django import forms
from django.http import QueryDict
from django.utils.html import escape
from django.utils.text import slugify
from pydantic_core import from_json

from evals.evaluators.queries import versions_of
from evals.models import EvaluatorVersion
from evals.scoring.config import MAX_ITEMS
from evals.scoring.deterministic import DeterministicRule
from evals.scoring.fields import ATTRIBUTE_PREFIX, EQUALITY, FIELDS, OPS
from evals.scoring.judge import CLASS_OF_PART, Judge, JudgeConfig
from evals.scoring.judge_evidence import EvidenceClass
from evals.scoring.kinds import KINDS, SubjectKind
from evals.scoring.scorer import CALLS, LABEL, OUTPUT, WORDS
from evals.scoring.tool_calls.checks import CallPattern
from evals.scoring.tool_calls.vocabulary import HOW_TO_MARK, USE_FORBID
from evals.scoring.trajectory import TrajectoryRule
from portal.core.models import Project
from portal.core.pages.forms import MEND_ROWS, OperationForm
from replayproof.common.refusals import Refusal

# The advice in a refusal of an unseen prohibition, in the form's words.
_HOW_TO_MARK = "Correct it, or tick “Meant to be unseen”."
_USE_FORBID = "Correct it. If it is meant to be unseen, forbid it under “Checks on tool calls”."
# The names of ops in an error about an assertion: at its start, or in its list of those that would fit.
_OPS_IN_ERROR = re.compile(
    r"^\w+(?= (?:does not fit|needs|takes|on) )|(?<=Use one of )[a-z_, ]+", re.IGNORECASE
)


def read_value(typed: str) -> Any:
    try:
        return from_json(typed, allow_inf_nan=False)
    except ValueError:
        return typed


def write_value(value: Any) -> str:
    """Write a JSON value as a person would type it, with quotes only where `read_value` needs them."""
    plain = isinstance(value, str) and value and value == value.strip() and value.isprintable()
    return value if plain and read_value(value) == value else json.dumps(value, ensure_ascii=False)


def id_from_name(name: str, typed: str) -> str:
    made = typed or slugify(name).replace("-", "_")[:64]
    if name and not typed and (not made or len(slugify(name)) < len(slugify(name, allow_unicode=True))):
        raise forms.ValidationError("Type an id in Latin letters, such as task_completion.")
    return made


class ConfigRow(forms.Form):
    """One entry of a list in a config."""

    @classmethod
    def initial_for(cls, entry: dict[str, Any]) -> dict[str, Any]:
        return entry

    def entry(self) -> dict[str, Any] | None:
        """The row as an entry of the config, or None if it was left empty."""
        raise NotImplementedError


class DefinitionForm(OperationForm):
    """What the forms of all kinds share. `base` is the version that the new one starts from, if any."""

    kind: str
    rule_template: ClassVar[str]
    # The form of one row for each list in the config, by the list's key.
    row_forms: ClassVar[dict[str, type[ConfigRow]]]
    blank: ClassVar[dict[str, Any]] = {}

    display_name = forms.CharField(label="Name", max_length=120)
    evaluator_id = forms.CharField(
        label="Id",
        max_length=64,
        required=False,
        help_text="For the API and the command line. Left empty, it is made from the name.",
    )
    description = forms.CharField(max_length=2000, required=False, widget=forms.Textarea({"rows": 2}))
    subject_kind = forms.ChoiceField(
        label="Made for",
        choices={SubjectKind.RUN.value: "Single runs", SubjectKind.CONVERSATION.value: "Whole conversations"},
    )

    def __init__(self, project: Project, data: QueryDict | None, base: EvaluatorVersion | None) -> None:
        config = base.scorer.config if base and base.kind == self.kind else self.blank
        self.project, self.base = project, base
        names = {name: getattr(base, name) for name in DefinitionForm.base_fields} if base else {}
        super().__init__(data, initial=names | self.initial_for(config))
        if base:
            del self.fields["evaluator_id"]
        self.rows: dict[str, Any] = {}
        # The rows that became entries of the config, by key.
        self._filled: dict[str, list[Any]] = {}
        for key, row in self.row_forms.items():
            initial = [row.initial_for(entry) for entry in config.get(key, ())]
            rows = forms.formset_factory(
                row,
                extra=0 if initial else 1,
                can_delete=True,
                max_num=4 * MAX_ITEMS,
                absolute_max=4 * MAX_ITEMS,
            )
            self.rows[key] = rows(data, prefix=key, initial=None if data else initial)

    def initial_for(self, config: dict[str, Any]) -> dict[str, Any]:
        raise NotImplementedError

    def config(self, lists: dict[str, list[dict[str, Any]]]) -> dict[str, Any]:
        """The config, from the cleaned fields and the entries of each list."""
        raise NotImplementedError

    def clean_evaluator_id(self) -> str:
        made = id_from_name(self.cleaned_data.get("display_name", ""), self.cleaned_data["evaluator_id"])
        if versions_of(self.project, made).exists():
            message = (
                f"The id {made} is taken. Type another, or open that evaluator to make its next version."
            )
            raise forms.ValidationError(message)
        return made

    def clean(self) -> None:
        if not all([rows.is_valid() for rows in self.rows.values()]):  # noqa: C419 - each list gets its errors
            raise forms.ValidationError(MEND_ROWS)
        if self.errors:
            return
        self._filled = {
            key: [row for row in rows if row.cleaned_data and not row.cleaned_data["DELETE"] and row.entry()]
            for key, rows in self.rows.items()
        }
        config = self.config({key: [row.entry() for row in rows] for key, rows in self._filled.items()})
        self.config_json = json.dumps(config, ensure_ascii=False)

    def rows_for_argument(self, name: str) -> Sequence[forms.BaseForm]:
        return self._filled.get(name, ())

    def word_refusal(self, refusal: Refusal) -> str:
        message = refusal.message.replace(HOW_TO_MARK, _HOW_TO_MARK).replace(USE_FORBID, _USE_FORBID)
        message = super().word_refusal(Refusal(refusal.code, message, field=refusal.field))
        # A config's errors are written to follow the name of the key, as in "name: must not be empty".
        if re.match(r"(is|are|has|holds|must|needs|matches any) ", message):
            return f"This {message}"
        return message[:1].upper() + message[1:]

    def arguments(self) -> dict[str, Any]:
        names = {name: self.cleaned_data.get(name) for name in DefinitionForm.base_fields}
        same = {"evaluator_id": self.base.evaluator_id} if self.base else {}
        return names | same | {"kind": self.kind, "config_json": self.config_json}


class AssertionRow(ConfigRow):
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
            # An attribute may be the number 1 or the text "1", so here the type that was typed matters.
            keeps_type = op in EQUALITY and isinstance(value, int | float)
        else:
            by_label = {label: choice for choice, label in FIELDS[name].choices.items()}
            value, keeps_type = by_label.get(typed.lower(), value), False
        operand = {"value": value if keeps_type or isinstance(value, str) else typed}
        if source := self.cleaned_data["value_from"]:
            operand = {"value_from": source}
        return {"field": name, "op": op} | (operand if OPS[op].takes_operand else {})


class AssertionsForm(DefinitionForm):
    kind = DeterministicRule.kind
    rule_template = "evaluators/assertions_form.html"
    row_forms = {"assertions": AssertionRow}

    aggregation = forms.ChoiceField(
        label="The score",
        choices={
            "all": "1 if every check holds, else 0",
            "any": "1 if any check holds, else 0",
            "mean": "The share of checks that hold",
        },
    )

    # With these, the page's script offers only the tests and values that fit the chosen field.
    hints = {
        "fields": {
            name: {"ops": field.ops, "values": [*field.choices.values()]} for name, field in FIELDS.items()
        },
        "withoutValue": [name for name, op in OPS.items() if not op.takes_operand],
        "attribute": ATTRIBUTE_PREFIX,
        "tools": "run.tool_calls",
    }

    def word_refusal(self, refusal: Refusal) -> str:
        def op_labels(found: re.Match[str]) -> str:
            names = found[0].lower().split(", ")
            return ", ".join(f"“{OPS[name].label}”" if name in OPS else name for name in names)

        def field_label(found: re.Match[str]) -> str:
            field = FIELDS.get(found[0].lower())
            return f"“{field.label}”" if field else found[0]

        message = _OPS_IN_ERROR.sub(op_labels, super().word_refusal(refusal))
        return re.sub(r"\b[Rr]un\.[a-z_]+", field_label, message)

    def initial_for(self, config: dict[str, Any]) -> dict[str, Any]:
        return {"aggregation": config.get("aggregation")}

    def config(self, lists: dict[str, list[dict[str, Any]]]) -> dict[str, Any]:
        if not lists["assertions"]:
            raise forms.ValidationError("The rule checks nothing yet. Fill in a check.")
        return {"aggregation": self.cleaned_data["aggregation"], **lists}


NO_TOOL_ALLOWED = "none"


class ArgumentsField(forms.CharField):
    """A call's arguments, one `name = value` a line. evaluators/call_choices.html adds suggestions."""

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


class CallRow(ConfigRow):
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


class LimitRow(CallRow):
    at_most = forms.IntegerField(label="Most calls", required=False, min_value=0)
    per = forms.CharField(
        label="For each value of",
        required=False,
        widget=forms.TextInput({"placeholder": "order_id"}),
        help_text="Argument names, separated by commas. Left empty, all calls count together.",
    )
    unseen = UnseenField()

    field_order = ["tool", "per", "at_most", "arguments", "by_turn", "unseen"]

    @classmethod
    def initial_for(cls, entry: dict[str, Any]) -> dict[str, Any]:
        return _initial(entry) | {"per": ", ".join(entry.get("per", ()))}

    def call(self, prefix: str) -> dict[str, Any]:
        per = [name.strip() for name in self.cleaned_data.get("per", "").split(",") if name.strip()]
        given = {"at_most": self.cleaned_data.get("at_most"), "per": per or None}
        return super().call(prefix) | {name: value for name, value in given.items() if value is not None}

    def clean(self) -> None:
        super().clean()
        if self.call("") and "at_most" not in self.call("") and not self.has_error("at_most"):
            self.add_error("at_most", "Give a number.")


class TrajectoryForm(DefinitionForm):
    kind = TrajectoryRule.kind
    rule_template = "evaluators/trajectory_form.html"
    row_forms = {"steps": CallRow, "forbid": ForbiddenRow, "require_before": OrderRow, "limit": LimitRow}

    match = forms.ChoiceField(
        label="How they must occur",
        choices={
            "in_order": "In this order; other calls may come between",
            "any_order": "In any order; other calls are allowed",
            "exact": "Exactly these, in this order",
            NO_TOOL_ALLOWED: "No tool may be called at all",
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

    field_for_argument = {"grounded_arguments": "ignore"}

    def word_refusal(self, refusal: Refusal) -> str:
        if "also fits then" in refusal.message:
            return "Every call that fits the first also fits the second, so none could come first. Forbid it."
        return re.sub(r"forbid\[\d+]", "one of the calls that must not happen", super().word_refusal(refusal))

    def initial_for(self, config: dict[str, Any]) -> dict[str, Any]:
        grounding = config.get("grounded_arguments")
        return {
            "match": NO_TOOL_ALLOWED if config.get("steps") == [] else config.get("match"),
            "from_case": "steps_from" in config,
            "max_repeats": config.get("max_repeats"),
            "grounded": bool(grounding),
            "ignore": ", ".join(grounding["ignore"]) if isinstance(grounding, dict) else "",
        }

    def config(self, lists: dict[str, list[dict[str, Any]]]) -> dict[str, Any]:
        given = self.cleaned_data
        config: dict[str, Any] = {key: entries for key, entries in lists.items() if entries}
        if given["match"] == NO_TOOL_ALLOWED and (lists["steps"] or given["from_case"]):
            raise forms.ValidationError(
                "The rule both requires calls and allows none. Change one of the two."
            )
        if given["from_case"] and lists["steps"]:
            raise forms.ValidationError("The calls are both listed and taken from the case. Choose one.")
        if given["from_case"]:
            config |= {"match": given["match"], "steps_from": CALLS}
        elif given["match"] == NO_TOOL_ALLOWED:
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


EVIDENCE = {
    EvidenceClass.MESSAGES.value: "Messages: what the person and the agent said",
    EvidenceClass.TOOL_CALLS.value: "Tool calls: names, arguments, results and errors",
    EvidenceClass.CONTEXT.value: "Context: instructions, retrieved documents, and what fed each step",
}


class Lines(forms.CharField):
    """A text area. Browsers send a line break as two characters, which this turns into one."""

    def __init__(self, rows: int, **options: Any) -> None:
        super().__init__(widget=forms.Textarea({"rows": rows}), **options)

    def to_python(self, value: Any) -> str:
        return (super().to_python(value) or "").replace("\r\n", "\n")


class LevelRow(ConfigRow):
    name = forms.CharField(label="Level", required=False, max_length=120)
    description = Lines(1, label="When to choose it", required=False)
    score = forms.FloatField(required=False, min_value=0, max_value=1)

    def clean(self) -> None:
        if not self.errors and self.entry():
            for name in ("name", "score"):
                if self.cleaned_data[name] in ("", None):
                    self.add_error(name, f"Give the level a {name}.")

    def entry(self) -> dict[str, Any] | None:
        given = {name: self.cleaned_data[name] for name in self.base_fields}
        return given if any(value not in ("", None) for value in given.values()) else None


class JudgeForm(DefinitionForm):
    kind = Judge.kind
    rule_template = "evaluators/judge_form.html"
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
        label="Longer evidence", choices={"refuse": "Gets no verdict", "cut": "Is cut, and marked as cut"}
    )

    def word_refusal(self, refusal: Refusal) -> str:
        if (refusal.field or "").startswith("config_json.reference"):
            return (
                "Under “What it sees”, tick messages to compare an output, and tool calls to compare calls."
            )
        message = super().word_refusal(refusal)
        return f"Levels: {message}" if refusal.field == "config_json.levels" else message

    def initial_for(self, config: dict[str, Any]) -> dict[str, Any]:
        # The next version keeps the same model, even if the server's default has changed since.
        return config | ({"model": self.base.model} if self.base and self.base.model else {})

    def config(self, lists: dict[str, list[dict[str, Any]]]) -> dict[str, Any]:
        given = {name: self.cleaned_data.get(name) for name in JudgeConfig.model_fields}
        return {name: value for name, value in given.items() if value} | lists


class JsonConfigForm(DefinitionForm):
    rule_template = "evaluators/json_config_form.html"
    row_forms = {}
    field_for_argument = {"config_json": "config_text"}

    config_text = Lines(8, label="The rule, as JSON")

    def __init__(
        self, kind: str, project: Project, data: QueryDict | None, base: EvaluatorVersion | None
    ) -> None:
        self.kind = kind
        super().__init__(project, data, base)
        self.fields["config_text"].help_text = escape(KINDS[kind].usage)

    def initial_for(self, config: dict[str, Any]) -> dict[str, Any]:
        return {"config_text": json.dumps(config, ensure_ascii=False, indent=2)}

    def clean(self) -> None:
        # The operation validates the text, and its refusal is shown at the field.
        self.config_json = self.cleaned_data.get("config_text", "")

    def word_refusal(self, refusal: Refusal) -> str:
        """The person typed the config's keys, so the message keeps them."""
        if (refusal.field or "").startswith("config_json"):
            return re.sub(r"^(config_json: )+", "", refusal.message)
        return super().word_refusal(refusal)


def definition_form(
    kind: str, project: Project, data: QueryDict | None, base: EvaluatorVersion | None
) -> DefinitionForm:
    """The builder's form for a kind. To give a kind a form of its own, add that form here."""
    for form in (AssertionsForm, TrajectoryForm, JudgeForm):
        if form.kind == kind:
            return form(project, data, base)
    return JsonConfigForm(kind, project, data, base)
