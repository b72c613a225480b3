from django import forms
from django.conf import settings

from portal.core.actors import Actor
from portal.runs.extensions import extensions
from portal.traces import limits
from portal.traces.run import RunStatus


def _choice(label: str, **choices: str) -> forms.ChoiceField:
    return forms.ChoiceField(label=label, choices={"": "Any", **choices}, required=False)


def _time(label: str) -> forms.CharField:
    return forms.CharField(label=label, required=False, widget=forms.TextInput({"type": "datetime-local"}))


class FilterForm(forms.Form):
    """Only draws the filters. RunQuery checks them."""

    status = _choice("Status", **{status.value: status.name.capitalize() for status in RunStatus})
    tool = forms.CharField(required=False, widget=forms.TextInput({"list": "tools", "placeholder": "Any"}))
    feedback = _choice("Feedback", negative="Negative", positive="Positive", any="Given", none="Not given")
    scored_by = _choice("Evaluator")
    score = _choice(
        "Score", failed="Failed", passed="Passed", unmeasurable="No verdict", not_scored="Not scored"
    )

    def __init__(self, actor: Actor, given: dict[str, str]) -> None:
        times = {name: given[name][:16] for name in ("from", "to") if name in given}
        super().__init__(initial=given | times)
        self.fields["scored_by"] = _choice("Evaluator", **extensions.scores.choices(actor.project))
        self.fields |= {"from": _time("From (UTC)"), "to": _time("Before (UTC)")}


class _SeveralFiles(forms.FileInput):
    allow_multiple_selected = True


class UploadForm(forms.Form):
    """Only draws the fields. Reading the files checks them."""

    traces = forms.FileField(
        label="Files",
        widget=_SeveralFiles,
        help_text=f"Up to {settings.DATA_UPLOAD_MAX_NUMBER_FILES} files and "
        f"{limits.MAX_UPLOAD_BYTES >> 20} MiB together, or {limits.MAX_UNPACKED_BYTES >> 20} MiB once gzip "
        "is unpacked. The command line takes more.",
    )
    messages_key = forms.CharField(
        required=False, help_text="Only for chat transcripts: the key that holds each one's messages."
    )
