"""A page's way to an operation: form, preview, confirm. Pages write in no other way."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Generic

from django import forms
from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render

from portal.core.actors import Actor
from portal.core.pages.remedies import foreseen_refusal, with_remedy
from portal.core.pages.submissions import applied, keep_form, resumed
from portal.core.registry.invoke import confirm, preview
from portal.core.registry.operation import Out, Write
from replayproof.common.refusals import Refusal


class OperationForm(forms.Form):
    def arguments(self) -> dict[str, Any]:
        return dict(self.cleaned_data)

    def add_refusal(self, refusal: Refusal, message: str) -> None:
        """A form that knows which of its fields was refused can show it there."""
        self.add_error(None, message)


@dataclass(kw_only=True)
class WritePage(Generic[Out]):
    request: HttpRequest
    actor: Actor
    operation: Write[Any, Out]
    title: str
    button: str
    back: str
    # By default the visitor goes back, and is told that it was done.
    done: Callable[[Out], HttpResponse] | None = None
    form_template: str = "core/form.html"
    confirm_template: str = "core/confirm.html"
    context: dict[str, Any] = field(default_factory=dict)

    def with_form(self, form: OperationForm) -> HttpResponse:
        # A file is not kept, so what is wrong with one has to be said now.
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
            form.add_refusal(refused, with_remedy(self.actor, refused.message, refused.code))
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
        effects = [(each, foreseen_refusal(self.actor, each)) for each in shown.details.effects]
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
