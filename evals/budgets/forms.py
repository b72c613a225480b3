"""Forms for what a project may send to a judge, and what it may spend."""

import re
from typing import Any

from django import forms

from evals.evaluators.forms import EVIDENCE, Lines
from portal.core.pages.forms import OperationForm
from replayproof.common.refusals import Refusal


class BudgetForm(OperationForm):
    daily_count_limit = forms.IntegerField(label="Paid evaluations a day", min_value=0)
    spend_limit_usd = forms.DecimalField(
        label="US dollars a month",
        required=False,
        min_value=0,
        help_text="Empty is no limit, and 0 stops every call. A limit needs a price for each judge's model.",
    )


class PriceForm(OperationForm):
    model = forms.CharField(max_length=200, help_text="Spelt exactly as the judge names it.")
    input_usd_per_million = forms.DecimalField(label="US dollars for a million input tokens", min_value=0)
    output_usd_per_million = forms.DecimalField(label="US dollars for a million output tokens", min_value=0)
    max_input_tokens = forms.IntegerField(
        label="Most input tokens a call",
        min_value=1,
        initial=100_000,
        help_text="To guarantee it, prompts are kept within this many bytes. A token is usually about four.",
    )
    max_output_tokens = forms.IntegerField(label="Most output tokens a call", min_value=1, initial=2000)


class SettlementForm(OperationForm):
    cost_usd = forms.DecimalField(
        label="US dollars that each call cost",
        min_value=0,
        help_text="By the provider's bill. This is not the total. Enter 0 if it did not bill these calls.",
    )
    reason = forms.CharField(label="How you know", max_length=500, help_text="It is kept in the audit log.")

    def __init__(self, attempt_id: str | None, causes: dict[str, str], *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.attempt_id = attempt_id
        if not attempt_id:
            choices = {"": "Every unresolved call that has ended"} | causes
            self.fields = {
                "code": forms.ChoiceField(label="Calls", choices=choices, required=False),
                **self.fields,
            }

    def arguments(self) -> dict[str, Any]:
        given = super().arguments()
        return given | (
            {"attempt_ids": [self.attempt_id]} if self.attempt_id else {"code": given["code"] or None}
        )


class OperationLimitForm(OperationForm):
    daily_writes = forms.IntegerField(
        label="Write operations a day", required=False, min_value=0, help_text="Empty removes the limit."
    )

    def __init__(self, origins: dict[str, str], *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.fields = {"origin": forms.ChoiceField(label="For", choices=origins), **self.fields}


class PolicyForm(OperationForm):
    allow = forms.MultipleChoiceField(
        label="May go to a judge", required=False, choices=EVIDENCE, widget=forms.CheckboxSelectMultiple
    )
    redact = Lines(
        4,
        label="Remove first",
        required=False,
        strip=False,
        help_text=r"One RE2 pattern a line, such as [\w.+-]+@[\w.-]+ for email addresses.",
    )

    def arguments(self) -> dict[str, Any]:
        patterns = [line for line in self.cleaned_data["redact"].split("\n") if line.strip()]
        return {"judge_transfer": {"allow": self.cleaned_data["allow"], "redact": patterns}}

    def word_refusal(self, refusal: Refusal) -> str:
        message = super().word_refusal(refusal)
        return re.sub(r"^patterns\[(\d+)]", lambda at: f"Pattern {int(at[1]) + 1}", message)
