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
from portal.core.refusals import Refusal
from portal.core.registry.invoke import confirm, preview
from portal.core.registry.operation import Out, Write

# Fields of the confirm page that are no part of the form which it carries along.
_OWN_FIELDS = {"csrfmiddlewaretoken", "confirm_token", "edit"}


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
        if "edit" not in self.request.POST and form.is_valid():
            try:
                return self._preview_or_apply(form.arguments(), editable=True)
            except Refusal as refusal:
                form.add_refusal(refusal, with_remedy(self.actor, refusal.message, refusal.code))
        return self._render(self.form_template, form=form)

    def without_form(self, arguments: Mapping[str, Any]) -> HttpResponse:
        return self._preview_or_apply(arguments, editable=False)

    def _preview_or_apply(self, arguments: Mapping[str, Any], editable: bool) -> HttpResponse:
        if token := self.request.POST.get("confirm_token"):
            try:
                receipt = confirm(self.operation, self.actor, arguments, token)
            except Refusal as refusal:
                if refusal.status != 409:
                    raise
                messages.warning(self.request, f"Nothing was changed. {refusal.message}")
            else:
                return self._finish(arguments, receipt)
        carried = [
            (name, value)
            for name, values in self.request.POST.lists()
            for value in values
            if name not in _OWN_FIELDS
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
