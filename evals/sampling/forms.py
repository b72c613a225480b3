"""The form that creates or changes a sampling rule."""

from decimal import Decimal
from typing import Any

from django import forms

from evals.models import SamplingRule
from evals.results.forms import VersionAndKindForm
from evals.sampling.schemas import RuleDefinition
from portal.runs.filters import ContentFilter
from portal.runs.forms import FilterForm

_SETTINGS = ("per_tick_limit", "lookback_hours", "conversation_idle_minutes", "enabled")


class RuleForm(VersionAndKindForm):
    # A rule with a free evaluator always scores stale subjects again, and one with a judge never does.
    offers_rescoring = False
    field_for_argument = {"sampling_rate": "percent"}
    rule_id = forms.UUIDField(widget=forms.HiddenInput)
    percent = forms.DecimalField(label="Share to score, in percent", min_value=0, max_value=100, initial=10)
    per_tick_limit = forms.IntegerField(label="Most jobs started at a time", min_value=0)
    lookback_hours = forms.IntegerField(label="Hours of earlier arrivals to include", min_value=0)
    conversation_idle_minutes = forms.IntegerField(
        label="Minutes after which a conversation is over", min_value=0
    )
    enabled = forms.BooleanField(label="The rule is on", required=False)

    q = forms.CharField(label="Holds the words", required=False)
    status, tool, feedback = (FilterForm.base_fields[name] for name in ("status", "tool", "feedback"))
    user_id = forms.CharField(required=False)
    session_id = forms.CharField(required=False)

    @staticmethod
    def initial_for(rule: SamplingRule | None) -> dict[str, Any]:
        if rule is None:
            return {name: RuleDefinition.model_fields[name].default for name in _SETTINGS}
        given = {name: getattr(rule, name) for name in (*_SETTINGS, "rule_id", "subject_kind")}
        percent = f"{Decimal(str(rule.sampling_rate)).scaleb(2).normalize():f}"
        return {**given, **rule.filter, "evaluator": rule.evaluator.handle, "percent": percent}

    def arguments(self) -> dict[str, Any]:
        given = self.cleaned_data
        return super().arguments() | {
            **{name: given[name] for name in (*_SETTINGS, "rule_id")},
            "sampling_rate": float(given["percent"] / 100),
            "filter": {name: given[name] for name in ContentFilter.model_fields if given[name]},
        }
