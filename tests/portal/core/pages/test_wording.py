"""Pages use the glossary's words, and a form's error stands at its field with none of the API's words."""

import re
from html import unescape

import pytest
from django import forms

from evals.scoring.kinds import KINDS
from portal.core.pages.forms import OperationForm, show_refusal
from portal.core.pages.routes import PAGES
from portal.core.registry.arguments import invalid_argument
from replayproof.common.refusals import Refusal
from tests.support.pages import addresses, as_shown, words

PRIVATE_WORDS = re.compile(
    r"\w\(s\)|\bNo score\b|(?i:\b(?:subjects?|slots?|origins?|admitted|doors?|unit \d+|gets? no score)\b)"
    # An enum constant. The names of environment variables are fine.
    r"|\b(?!REPLAYPROOF_|OPENROUTER_|OTEL_)[A-Z]+_[A-Z_]+\b"
)
# A snake_case name, the path of a field, a name in backticks, a flag, or pydantic's name for a type.
API_WORDS = re.compile(
    r"\b[a-z]+_[a-z_]+\b|^[a-z][\w.]*: |\w\[\d+]|`|(?<!\S)--[a-z]|(?:String|Input|List) should"
)
# The example of an id, and quoted values such as a tool's name.
NOT_API_WORDS = re.compile(r"task_completion|“[^”]*”")

# By the type of field. Each first value usually passes Django's own checks, and so reaches the operation.
WRONG_VALUES = {
    forms.DateField: ["2001-01-01"],
    forms.DateTimeField: ["0001-01-01T00:00", "2999-01-01T00:00"],
    forms.IntegerField: ["9" * 20, "0", "0.12345678901234"],
    forms.EmailField: ["admin@support.example", "nobody@example.com"],
    forms.CharField: ["( ! = [", "x" * 20_001, "", "\n".join(f"x{number}=1" for number in range(300))],
}
# What a page's form needs, besides its defaults and required fields, to reach its operation.
NEEDED = {
    "check_gate": {"candidate": "production"},
    "create_evaluator": {
        "assertions-0-field": "run.output",
        "assertions-0-op": "matches",
        "assertions-0-value": "yes",
        "steps-0-tool": "find",
    },
    "create_experiment": {"variants-0-name": "old", "case_attribute": "task"},
    "create_gate": {"threshold-0-metric": "verdict", "threshold-0-at_least": "90"},
    "create_rubric": {"questions-0-text": "Polite"},
    "erase_conversation": {"reason": "Ticket 7"},
    "erase_user": {"reason": "Ticket 7"},
    "import_cases": {"content_base64": "aW5wdXQKaGk=", "file_name": "cases.csv"},
}


def form_and_rows(form):
    return [form, *(row for rows in getattr(form, "rows", {}).values() for row in rows)]


def options(field):
    return [str(option.data["value"]) for option in field.subwidgets]


def valid_input(page, form):
    data = as_shown(form)
    for field in form:
        if field.field.required and not field.value():
            if isinstance(field.field, forms.ChoiceField):
                data[field.html_name] = next(filter(None, options(field)))
            else:
                data[field.html_name] = {"number": "1", "email": "new@example.com"}.get(
                    field.widget_type, "new"
                )
    return data | NEEDED.get(page, {})


def wrong_values(field):
    """For a choice or a tick box, values that may not go with the rest of the form."""
    if isinstance(field.field, forms.ChoiceField):
        return options(field)[-6:]
    if isinstance(field.field, forms.BooleanField):
        return ["" if field.value() else "on"]
    return next((values for kind, values in WRONG_VALUES.items() if isinstance(field.field, kind)), [])


def faults_in(answer):
    """The wrong words on a page, each with the text around it, and the wrongly worded errors of its form."""
    # Commands and code are where flags and the API's names belong.
    answer.content = re.sub(r"<(pre|code)\b.*?</\1>", "", answer.text, flags=re.DOTALL)
    text = words(answer)
    faults = {text[max(0, each.start() - 40) : each.end() + 40] for each in PRIVATE_WORDS.finditer(text)}
    for part in form_and_rows(answer.context["form"]) if "form" in answer.context else ():
        for error in (error for errors in part.errors.values() for error in errors):
            # A link to the page that mends it may follow, and the error is then already escaped.
            plain = " ".join(unescape(error.partition(" <a ")[0]).split())
            if plain not in text:
                faults.add(f"Not shown: {plain}")
            if API_WORDS.search(NOT_API_WORDS.sub("", plain)):
                faults.add(plain)
    return faults


def walk(team, wrong_inputs):
    """Open every page, send each form what `wrong_inputs` makes of its fields, and gather the faults."""
    browser, found, faults, refused = team.browser(), addresses(team), set(), set()
    pages = [(page, found[page.name]) for page in PAGES]
    builder = next(page for page in PAGES if page.name == "create_evaluator")
    pages += [(builder, f"{found[builder.name]}?kind={kind}") for kind in [*KINDS][1:]]
    for page, address in pages:
        answers = [browser.get(address)]
        if not answers[0]["Content-Type"].startswith("text/html"):
            continue
        if isinstance(form := answers[0].context.get("form"), OperationForm):
            fields = [field for part in form_and_rows(form) for field in part.visible_fields()]
            valid = valid_input(page.name, form)
            answers += [browser.post(address, valid | wrong) for wrong in wrong_inputs(fields)]
            refused |= {address for each in answers if "form" in each.context and each.context["form"].errors}
        faults |= {f"{page.name}: {fault}" for answer in answers for fault in faults_in(answer)}
    assert len(refused) > 15
    return sorted(faults)


def test_no_page_and_no_form_with_wrong_input_uses_a_private_word(team):
    def all_text_then_all_numbers(fields):
        for kinds in ((forms.CharField, forms.DateField), (forms.IntegerField, forms.DateTimeField)):
            if wrong := {
                each.html_name: wrong_values(each)[0] for each in fields if isinstance(each.field, kinds)
            }:
                yield wrong

    assert walk(team, all_text_then_all_numbers) == []


@pytest.mark.slow
def test_no_wrong_value_of_any_one_field_brings_up_a_private_word(team, provider):
    def one_at_a_time(fields):
        return [{field.html_name: value} for field in fields for value in wrong_values(field)]

    assert walk(team, one_at_a_time) == []


@pytest.mark.parametrize(
    ("page", "sent", "errors"),
    [
        (
            "settings/keys/new/",
            {"name": "Old", "scopes": "traces:read", "expires_on": "2001-01-01"},
            {"expires_on": ["Give a time in the future, or leave it out."]},
        ),
        (
            "settings/budgets/budget/",
            {"daily_count_limit": 10**10, "spend_limit_usd": 10**10},
            {
                "daily_count_limit": ["This should be less than or equal to 1000000000."],
                "spend_limit_usd": ["This should be less than or equal to 1000000."],
            },
        ),
    ],
)
def test_an_operation_s_refusal_stands_at_its_field(team, page, sent, errors):
    assert team.browser().post(f"/p/support/{page}", sent).context["form"].errors == errors


def test_the_api_still_names_its_field(team):
    body = {"name": "Old", "scopes": ["traces:read"], "expires_at": "2001-01-01T00:00:00Z"}
    assert team.session().send("/keys", body).json()["error"]["message"].startswith("expires_at: Give a time")


class StepRow(forms.Form):
    at_most = forms.IntegerField(label="Most times", required=False)


class StepsForm(OperationForm):
    field_for_argument = {"rate": "percent"}
    percent = forms.IntegerField(label="Share", required=False)
    secret = forms.CharField(widget=forms.HiddenInput, required=False)

    def __init__(self):
        super().__init__({})
        self.row = StepRow({})

    def rows_for_argument(self, name):
        return [self.row] if name == "steps" else ()


@pytest.mark.parametrize(
    ("refusal", "on_form", "on_row"),
    [
        (invalid_argument("rule.rate", "Lower `rate`."), {"percent": ["Lower “Share”."]}, {}),
        (invalid_argument("secret", "It is wrong."), {"__all__": ["It is wrong."]}, {}),
        (invalid_argument("others.0.percent", "It is wrong."), {"__all__": ["It is wrong."]}, {}),
        (Refusal("no", "SUBJECT_KIND_CONVERSATION is off."), {"__all__": ["conversation is off."]}, {}),
        (
            invalid_argument("steps[0].at_most", "Raise at_most for “at_most”."),
            {"__all__": ["Mend the rows that are marked below."]},
            {"at_most": ["Raise “Most times” for “at_most”."]},
        ),
    ],
)
def test_a_refusal_finds_its_field_or_row_and_takes_the_form_s_labels(refusal, on_form, on_row):
    form = StepsForm()
    assert form.is_valid() and form.row.is_valid()
    show_refusal(form, None, refusal)
    assert (form.errors, form.row.errors) == (on_form, on_row)
