"""What the forms of all kinds of evaluator share: names, lists of rows, and errors shown at their row."""

import json
import re
from typing import Any, ClassVar

from django import forms
from django.http import QueryDict
from django.utils.text import slugify

from evals.evaluators.queries import versions_of
from evals.models import EvaluatorVersion
from evals.scoring.config import MAX_ITEMS, InvalidConfig
from evals.scoring.kinds import EvaluatorKind, SubjectKind, build_rule
from evals.vocabulary import UnseenProhibition
from portal.core.models import Project
from portal.core.pages.forms import OperationForm
from replayproof.common.refusals import Refusal

_ROW = re.compile(r"(\w+)\[(\d+)]\.?(\w*)")
_MEND = "Mend the row that is marked below."


def id_from_name(name: str, typed: str) -> str:
    made = typed or slugify(name).replace("-", "_")[:64]
    if name and not typed and (not made or len(slugify(name)) < len(slugify(name, allow_unicode=True))):
        raise forms.ValidationError("Type an id in Latin letters, such as task_completion.")
    return made


class Row(forms.Form):
    """One entry of a list in a config. A row that is left empty is no entry."""

    @classmethod
    def initial_for(cls, entry: dict[str, Any]) -> dict[str, Any]:
        raise NotImplementedError

    def entry(self) -> dict[str, Any] | None:
        raise NotImplementedError


class DefinitionForm(OperationForm):
    kind: ClassVar[EvaluatorKind]
    label: ClassVar[str]
    rule_template: ClassVar[str]
    # The config's lists, by key.
    row_forms: ClassVar[dict[str, type[Row]]]
    # The config that a new evaluator's form starts from.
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
        config = base.rule.config if base and base.kind == self.kind else self.blank
        self.project, self.base = project, base
        names = {name: getattr(base, name) for name in DefinitionForm.base_fields} if base else {}
        super().__init__(data, initial=names | self.initial_for(config))
        if base:
            del self.fields["evaluator_id"]
        self.rows: dict[str, Any] = {}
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
            raise forms.ValidationError("Mend the rows that are marked below.")
        if self.errors:
            return
        filled = {
            key: [row for row in rows if row.cleaned_data and not row.cleaned_data["DELETE"] and row.entry()]
            for key, rows in self.rows.items()
        }
        config = self.config({key: [row.entry() for row in rows] for key, rows in filled.items()})
        self.config_json = json.dumps(config, ensure_ascii=False)
        try:
            build_rule(self.kind, self.config_json)
        except InvalidConfig as error:
            at = _ROW.match(error.place)
            if at is None or at[1] not in filled:
                raise forms.ValidationError(error.message) from None
            filled[at[1]][int(at[2])].add_error(None, f"{at[3].capitalize() or 'This row'}: {error.cause}")
            raise forms.ValidationError(_MEND) from None
        self._filled = filled

    def add_refusal(self, refusal: Refusal, message: str) -> None:
        if isinstance(refusal, UnseenProhibition) and (at := _ROW.match(refusal.place)):
            advice = " Correct it, or tick “Meant to be unseen”." * refusal.can_be_marked
            self._filled[at[1]][int(at[2])].add_error(None, refusal.cause + advice)
            message = _MEND
        super().add_refusal(refusal, message)

    def arguments(self) -> dict[str, Any]:
        names = {name: self.cleaned_data.get(name) for name in DefinitionForm.base_fields}
        same = {"evaluator_id": self.base.evaluator_id} if self.base else {}
        return names | same | {"kind": self.kind, "config_json": self.config_json}
