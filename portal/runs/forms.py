"""The forms that filter the lists and upload trace files."""

from django import forms
from django.conf import settings

from portal.core.actors import Actor
from portal.core.pages.forms import in_form_words, problems_in
from portal.runs.extensions import extensions
from portal.traces import limits
from portal.traces.run import RunStatus
from replayproof.common.refusals import Refusal


def _choice(label: str, **choices: str) -> forms.ChoiceField:
    return forms.ChoiceField(label=label, choices={"": "Any", **choices}, required=False)


def _time(label: str) -> forms.CharField:
    return forms.CharField(label=label, required=False, widget=forms.TextInput({"type": "datetime-local"}))


class _DisplayForm(forms.Form):
    """A form that is never bound, because other code validates its input."""

    def show_error(self, name: str, message: str) -> None:
        self.cleaned_data = {}
        self.add_error(name, message)


class FilterForm(_DisplayForm):
    """The filters above a list. `RunQuery` validates them."""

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

    def place_refusal(self, refusal: Refusal) -> str:
        """Show each problem at its field, and return the text of those that have no field here."""
        unplaced = []
        for each in problems_in(refusal):
            if each.field and each.field in self.fields:
                self.show_error(each.field, in_form_words(each, self))
            else:
                unplaced.append(each.message)
        return " ".join(unplaced)


class _SeveralFiles(forms.FileInput):
    allow_multiple_selected = True


class UploadForm(_DisplayForm):
    """The files are validated as they are read."""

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
