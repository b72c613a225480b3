"""The pages that list, create and revoke API keys."""

from datetime import UTC, datetime, time
from typing import Any
from uuid import UUID

from django import forms
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render

from portal.core.actors import Actor
from portal.core.keys.operations import CreateKey, ListKeys, RevokeKey
from portal.core.pages.forms import OperationForm, WritePage
from portal.core.pages.routes import page_url, query_for
from portal.core.pagination import Paged
from portal.core.registry.invoke import read
from portal.core.scopes import KEY_SCOPES, Scope


class KeyForm(OperationForm):
    field_for_argument = {"expires_at": "expires_on"}

    name = forms.CharField(max_length=120, help_text="What it is for, such as “Production agent”.")
    scopes = forms.MultipleChoiceField(
        choices=[(scope.value, f"{meaning} ({scope})") for scope, meaning in KEY_SCOPES.items()],
        widget=forms.CheckboxSelectMultiple,
        initial=[Scope.TRACES_WRITE.value],
    )
    expires_on = forms.DateField(
        required=False,
        widget=forms.DateInput(attrs={"type": "date"}),
        help_text="It stops at the start of that day, in UTC. Leave empty for a key that does not expire.",
    )

    def arguments(self) -> dict[str, Any]:
        given = super().arguments()
        day = given.pop("expires_on")
        return given | {"expires_at": datetime.combine(day, time.min, UTC) if day else None}


def keys(request: HttpRequest, actor: Actor) -> HttpResponse:
    return render(request, "keys/keys.html", {"listing": read(ListKeys(), actor, query_for(Paged, request))})


def create_key(request: HttpRequest, actor: Actor) -> HttpResponse:
    return WritePage(
        request=request,
        actor=actor,
        operation=CreateKey(),
        title="New API key",
        button="Create the key",
        back=page_url(actor, "keys"),
        done=lambda key: render(request, "keys/created.html", {"key": key}),
    ).with_form(KeyForm(request.POST or None))


def revoke_key(request: HttpRequest, actor: Actor, key_id: UUID) -> HttpResponse:
    return WritePage(
        request=request,
        actor=actor,
        operation=RevokeKey(),
        title="Revoke the key",
        button="Revoke",
        back=page_url(actor, "keys"),
    ).without_form({"key_id": key_id})
