"""The forms that add cases to a draft and edit what a case expects."""

import json
import re
from base64 import urlsafe_b64encode
from typing import Any

from django import forms
from django.core.files.uploadedfile import UploadedFile

from evals.datasets.cases import EXPECTED, read_expected_calls
from evals.datasets.drafts import HOW_TO_CHOOSE, INPUT_CONFLICT
from evals.datasets.files import LIMITS, MAX_FILE_BYTES, too_large
from evals.datasets.operations import LONGEST_OUTPUT
from evals.datasets.schemas import DatasetCaseView
from evals.models import Dataset
from evals.scoring.kinds import SubjectKind
from portal.core.actors import Actor
from portal.core.pages.forms import OperationForm
from replayproof.common.refusals import Refusal
from replayproof.common.wire import packed_cases

MOST_SUGGESTED = 200


class IntoDatasetForm(OperationForm):
    dataset_id = forms.CharField(
        label="Dataset",
        widget=forms.TextInput({"list": "datasets", "autocomplete": "off", "placeholder": "regressions"}),
        help_text="Pick one, or type a new name to create it: letters, digits, _ . and -.",
    )
    # This field is shown only after a conflict has been found.
    on_conflict = forms.TypedChoiceField(
        label="Where a case conflicts with the draft's",
        required=False,
        empty_value=None,
        widget=forms.RadioSelect,
        choices={
            "skip": "Skip it, and leave the draft's case as it is",
            "replace": "Replace the case, and drop what the old one expected",
            "replace_keep_expected": "Take any new input, and keep what the case expects",
        },
        help_text="The preview shows each difference before anything changes.",
    )

    def __init__(self, actor: Actor, selected: dict[str, Any], *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.selected = selected
        newest = Dataset.of(actor.project).order_by("-pk")[:MOST_SUGGESTED]
        self.suggestions = list(newest.values_list("dataset_id", flat=True))
        self._choice = self.fields["on_conflict"]
        if not self.data.get("on_conflict"):
            del self.fields["on_conflict"]

    def arguments(self) -> dict[str, Any]:
        return self.cleaned_data | self.selected

    def word_refusal(self, refusal: Refusal) -> str:
        if refusal.code != INPUT_CONFLICT:
            return super().word_refusal(refusal)
        self.fields["on_conflict"] = self._choice
        return refusal.message.removesuffix(HOW_TO_CHOOSE) + "Choose what happens to them."


class AddRunsForm(IntoDatasetForm):
    subject_kind = forms.ChoiceField(
        label="A case is",
        widget=forms.RadioSelect,
        initial=SubjectKind.CONVERSATION.value,
        choices={
            SubjectKind.CONVERSATION.value: "The whole conversation, with all its turns",
            SubjectKind.RUN.value: "One run, which is a single turn",
        },
    )


class ImportCasesForm(IntoDatasetForm):
    field_for_argument = {"content_base64": "file", "file_name": "file"}

    file = forms.FileField(
        label="CSV, JSON lines or JSON file",
        required=False,
        allow_empty_file=True,
        help_text=f"Up to {LIMITS}.",
    )
    # A browser sends a file only once, so these hidden fields carry it from the preview to the confirmation.
    content_base64 = forms.CharField(required=False, widget=forms.HiddenInput)
    file_name = forms.CharField(required=False, widget=forms.HiddenInput)

    def clean(self) -> None:
        if not self.cleaned_data.get("content_base64"):
            upload = self.cleaned_data.get("file")
            self.add_error("file", too_large().message if upload else "Choose a file.")

    def arguments(self) -> dict[str, Any]:
        return {name: value for name, value in self.cleaned_data.items() if name != "file"}


def hidden_file_fields(upload: "UploadedFile[bytes]") -> dict[str, str]:
    """The values are empty if the file is too large."""
    if not (packed := packed_cases(upload.read(MAX_FILE_BYTES + 1))):
        return {"content_base64": "", "file_name": ""}
    return {"content_base64": urlsafe_b64encode(packed).decode(), "file_name": upload.name or ""}


class ExpectationForm(OperationForm):
    expected_output = forms.CharField(
        required=False, strip=False, max_length=LONGEST_OUTPUT, widget=forms.Textarea({"rows": 5})
    )
    expected_calls = forms.CharField(
        required=False,
        widget=forms.Textarea({"rows": 4}),
        help_text='Tool names in order, such as: find_user, refund. For arguments, JSON: [{"tool": "refund", '
        '"arguments": {"id": 7}}]. [] expects no call, and an empty box states nothing.',
    )
    expected_label = forms.CharField(required=False, max_length=120)

    def __init__(self, dataset_id: str, case: DatasetCaseView, data: Any) -> None:
        initial = case.model_dump(include=set(EXPECTED))
        if case.expected_calls is not None:
            initial["expected_calls"] = json.dumps(case.expected_calls, ensure_ascii=False)
        super().__init__(data, initial=initial)
        self.ref = {"dataset_id": dataset_id, "case_id": case.case_id}
        if case.label_hidden:
            del self.fields["expected_label"]
        # Save only what was changed on this page. Saving the rest would undo edits made since it was opened.
        for field in self.fields.values():
            field.show_hidden_initial = True

    def clean(self) -> None:
        if not self.has_changed():
            raise forms.ValidationError("Nothing was changed. Edit a value, or cancel.")

    def clean_expected_output(self) -> str:
        # A browser sends every line break as CRLF.
        return str(self.cleaned_data["expected_output"]).replace("\r\n", "\n")

    def clean_expected_calls(self) -> Any:
        typed = self.cleaned_data["expected_calls"]
        try:
            return typed and read_expected_calls(typed)
        except ValueError as error:
            # The message may start with the API's path to a call, such as `expected_calls[0].tool: `.
            problem = re.sub(r"^expected_calls\[(\d+)\]\S*", lambda at: f"Call {int(at[1]) + 1}", str(error))
            raise forms.ValidationError(problem.removeprefix("expected_calls: ")) from None

    def arguments(self) -> dict[str, Any]:
        given = {name: self.cleaned_data[name] for name in self.changed_data if self.cleaned_data[name] != ""}
        return self.ref | given | {"clear": [name for name in self.changed_data if name not in given]}
