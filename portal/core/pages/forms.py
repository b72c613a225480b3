"""How a page writes: a form, then the operation's preview, then a confirmation. Pages write in no other way.

A view gives `WritePage` an operation and an `OperationForm`. The form only turns its fields into arguments.
The operation checks them, so a page accepts exactly what the API accepts. Its refusals are worded for the
API, so the form shows each at the field that `Refusal.field` names, with labels in place of the API's names.
"""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Generic

from django import forms
from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.utils.html import format_html

from portal.core.actors import Actor
from portal.core.pages.routes import PAGES, page_url
from portal.core.pages.submissions import applied, keep_form, resumed
from portal.core.pages.template_tags import words
from portal.core.registry.arguments import InvalidArguments
from portal.core.registry.invoke import confirm, preview
from portal.core.registry.operation import ExpectedRefusal, Out, Write
from replayproof.common.refusals import Refusal
from replayproof.common.wire import enum_word

# For a refusal's code, the page on which its cause can be changed. Higher apps add their codes.
REMEDY_PAGES: dict[str, str] = {}

MEND_ROWS = "Mend the rows that are marked below."
# The API starts a message with the path of its field, such as `config_json: forbid[0]: `.
_LEADING_PATHS = re.compile(r"^(?:[a-z_][\w.\[\]-]*: )+")
# A name in backticks, or one with an underscore that is not part of a quoted value.
_API_NAME = re.compile(r"`([\w.]+)`|(?<![\w“\"'@.-])([A-Za-z]+(?:_[A-Za-z]+)+)(?![\w”\"'@-])")
# pydantic names the Python type.
_PYTHON_TYPE = re.compile(r"^(?:Input|String|List|Tuple|Dictionary|Value|Decimal input) (?=should)")


class OperationForm(forms.Form):
    # The form's field for each argument, or dotted path of one, that the form names differently.
    field_for_argument: ClassVar[dict[str, str]] = {}

    def arguments(self) -> dict[str, Any]:
        return dict(self.cleaned_data)

    def rows_for_argument(self, name: str) -> Sequence[forms.BaseForm]:
        """If the argument is a list that the form shows as rows, the row of each of its entries."""
        return ()

    def add_refusal(self, refusal: Refusal, message: str) -> None:
        """Show the message at the field or row that `refusal.field` names, or else above the form."""
        form, name = self._locate(refusal)
        form.add_error(name, message)
        if form is not self and MEND_ROWS not in self.non_field_errors():
            self.add_error(None, MEND_ROWS)

    def _locate(self, refusal: Refusal) -> tuple[forms.BaseForm, str | None]:
        path = re.findall(r"[\w-]+", refusal.field or "")
        index = next((at for at, part in enumerate(path) if part.isdecimal()), len(path))
        if 0 < index < len(path) and int(path[index]) < len(rows := self.rows_for_argument(path[index - 1])):
            row = rows[int(path[index])]
            return row, field_at(row, path[index + 1 :])
        return self, field_at(self, path[:index])

    def word_refusal(self, refusal: Refusal) -> str:
        return in_form_words(refusal, self._locate(refusal)[0])


def problems_in(refusal: Refusal) -> list[Refusal]:
    return refusal.problems if isinstance(refusal, InvalidArguments) else [refusal]


def page_message(refusal: Refusal) -> str:
    """The refusal's text for a page that takes input without a Django form."""
    return " ".join(in_form_words(each, forms.Form()) for each in problems_in(refusal))


def show_refusal(form: OperationForm, actor: Actor, refusal: Refusal) -> None:
    """Add each problem in the refusal to a bound form, with a link to the page that mends it, if any."""
    for each in problems_in(refusal):
        form.add_refusal(each, with_remedy(actor, form.word_refusal(each), each.code))


def with_remedy(actor: Actor, message: str, code: str | None) -> str:
    if code is None or code not in REMEDY_PAGES:
        return message
    page = next(each for each in PAGES if each.name == REMEDY_PAGES[code])
    # The link opens a new tab, so that a form that was filled in is not lost.
    link = '{} <a href="{}" target="_blank">Open {}<span class="unseen"> in a new tab</span></a>'
    return format_html(link, message, page_url(actor, page.name), page.tab)


def _expected_refusal_notice(actor: Actor, effect: str) -> str | None:
    if not isinstance(effect, ExpectedRefusal):
        return None
    refusal = effect.refusal
    return with_remedy(actor, f"As things stand, it would be refused. {refusal.message}", refusal.code)


def in_form_words(refusal: Refusal, form: forms.BaseForm) -> str:
    """The message without the path of its field, and with the form's labels in place of the API's names."""

    def label(found: re.Match[str]) -> str:
        name = found[1] or found[2]
        if field_name := field_at(form, name.split(".")):
            return f"“{form[field_name].label}”"
        return words(name) if enum_word(name) else name

    message = refusal.message
    if refusal.field:
        message = _LEADING_PATHS.sub("", message.removeprefix(f"{refusal.field}: "))
    message = _PYTHON_TYPE.sub("This ", message).replace(" after validation", "").replace(", not more.", ".")
    return _API_NAME.sub(label, message)


def field_at(form: forms.BaseForm, path: list[str]) -> str | None:
    """The visible field for the innermost part of the path that has one."""
    renamed = getattr(form, "field_for_argument", {})
    for end in range(len(path), 0, -1):
        name = renamed.get(".".join(path[:end])) or renamed.get(path[end - 1], path[end - 1])
        if name in form.fields and not form[name].is_hidden:
            return str(name)
    return None


@dataclass(kw_only=True)
class WritePage(Generic[Out]):
    request: HttpRequest
    actor: Actor
    operation: Write[Any, Out]
    title: str
    button: str
    back: str
    # Answers a confirmed write. By default the visitor is sent to `back`, with a message that it was done.
    done: Callable[[Out], HttpResponse] | None = None
    form_template: str = "core/form.html"
    confirm_template: str = "core/confirm.html"
    context: dict[str, Any] = field(default_factory=dict)

    def with_form(self, form: OperationForm) -> HttpResponse:
        # An uploaded file does not survive the redirect, so an invalid form that has one is shown at once.
        if self.request.method == "POST" and (form.is_valid() or not self.request.FILES):
            if not (self.request.POST.get("confirm_token") and form.is_valid()):
                return keep_form(self.request)
            try:
                return self._apply(form.arguments())
            except Refusal as refusal:
                return keep_form(self.request, refusal)
        in_form, refused = resumed(self.request)
        if form.is_valid() and not in_form:
            try:
                return self._preview(form.arguments(), editable=True)
            except Refusal as refusal:
                refused = refusal
        if refused and form.is_valid():
            show_refusal(form, self.actor, refused)
        return self._render(self.form_template, form=form)

    def without_form(self, arguments: Mapping[str, Any]) -> HttpResponse:
        if self.request.method != "POST":
            return self._preview(arguments, editable=False)
        return self._apply(arguments) if self.request.POST.get("confirm_token") else keep_form(self.request)

    def _apply(self, arguments: Mapping[str, Any]) -> HttpResponse:
        try:
            receipt = confirm(self.operation, self.actor, arguments, self.request.POST["confirm_token"])
        except Refusal as refusal:
            if refusal.status != 409:
                raise
            messages.warning(self.request, f"Nothing was changed. {refusal.message}")
            return keep_form(self.request)
        secrets = dict.fromkeys(self.operation.secret_fields)
        with_secret = self._finish(arguments, receipt) if secrets else None
        return applied(self.request, self._finish(arguments, receipt.model_copy(update=secrets)), with_secret)

    def _preview(self, arguments: Mapping[str, Any], editable: bool) -> HttpResponse:
        carried = [
            (name, value)
            for name, values in self.request.POST.lists()
            for value in values
            if name != "csrfmiddlewaretoken"
        ]
        shown = preview(self.operation, self.actor, arguments)
        effects = [(each, _expected_refusal_notice(self.actor, each)) for each in shown.details.effects]
        return self._render(
            self.confirm_template, preview=shown, effects=effects, carried=carried, editable=editable
        )

    def _finish(self, arguments: Mapping[str, Any], receipt: Out) -> HttpResponse:
        if self.done:
            return self.done(receipt)
        summary = self.operation.summarise(self.operation.input.model_validate(arguments), receipt)
        messages.success(self.request, summary)
        return redirect(self.back)

    def _render(self, template: str, **context: Any) -> HttpResponse:
        return render(self.request, template, {"page": self, **self.context, **context})
