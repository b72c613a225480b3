"""The pages behind an invitation link and a sign-in link, which work without being signed in."""

import shlex
from typing import Any

from allauth.account.fields import PasswordField, SetPasswordField
from allauth.account.forms import LoginForm
from allauth.account.utils import perform_login
from django import forms
from django.db import IntegrityError
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.urls import reverse
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_GET

from portal.core.authentication import secret_digest
from portal.core.models import Invitation, Membership, User
from portal.core.people.invitations import (
    SESSION_INVITATION,
    accept_invitation,
    open_invitation,
    spend_sign_in_link,
)
from portal.core.people.verification import may_hold_role
from replayproof.common.refusals import Refusal


class FirstPasswordForm(forms.Form):
    password = SetPasswordField(label="Choose a password")
    again = PasswordField(label="The same password again", autocomplete="new-password")

    def clean(self) -> dict[str, Any]:
        given = self.cleaned_data
        if "password" in given and given["password"] != given.get("again"):
            self.add_error("again", "The two passwords differ. Type both again.")
        return given


@never_cache
def invitation_page(request: HttpRequest, secret: str) -> HttpResponse:
    try:
        return _invitation_page(request, secret)
    except Refusal:
        if joined := _already_joined(request, secret):
            return joined
        raise


def _already_joined(request: HttpRequest, secret: str) -> HttpResponse | None:
    """Let the person who used an invitation open its link again.

    After a double click the browser may have lost the first answer's session, so they are signed in again.
    """
    spent = Invitation.across_projects.filter(digest=secret_digest(secret)).first()
    member = spent and Membership.of(spent.project).filter(user__email=spent.email).first()
    if not member:
        return None
    overview = reverse("admin:overview", args=[member.project.slug])
    if member.user == request.user:
        return redirect(overview)
    if request.method != "POST":
        return None
    # allauth's own form is used because it limits wrong passwords.
    form = LoginForm({"login": member.user.email, "password": request.POST.get("password")}, request=request)
    return form.login(request, redirect_url=overview) if form.is_valid() else None


def _invitation_page(request: HttpRequest, secret: str) -> HttpResponse:
    invitation = open_invitation(secret_digest(secret))
    request.session[SESSION_INVITATION] = invitation.digest
    overview = reverse("admin:overview", args=[invitation.project.slug])
    account = User.objects.filter(email=invitation.email).first()
    unverified = account is not None and not may_hold_role(invitation.project, account)
    posted = request.method == "POST"
    form = FirstPasswordForm(request.POST if posted else None)
    # The link alone never signs in to an existing account, because the inviting admin has seen it too.
    if posted and account and account == request.user and not unverified:
        accept_invitation(invitation, account)
        return redirect(overview)
    if not account and not request.user.is_authenticated and form.is_valid():
        account = User(email=invitation.email)
        account.set_password(form.cleaned_data["password"])
        try:
            accept_invitation(invitation, account)
        except IntegrityError:
            return redirect(request.path)
        signed_in: HttpResponse = perform_login(request, account, redirect_url=overview)
        return signed_in
    context = {"invitation": invitation, "account": account, "form": form, "unverified": unverified}
    return render(
        request, "people/invitation.html", context | {"quoted_email": shlex.quote(invitation.email)}
    )


@never_cache
@require_GET
def sign_in_by_link(request: HttpRequest, secret: str) -> HttpResponse:
    # Signing in through allauth means that a second factor is still required.
    signed_in: HttpResponse = perform_login(request, spend_sign_in_link(secret))
    return signed_in
