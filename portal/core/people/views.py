"""The admins' pages for members and invitations, and the pages behind an invitation or a sign-in link."""

import shlex
from typing import Any
from uuid import UUID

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

from portal.core.actors import Actor
from portal.core.authentication import secret_digest
from portal.core.models import Invitation, Membership, User
from portal.core.pages.forms import OperationForm, WritePage
from portal.core.pages.routes import page_url, query_for
from portal.core.pagination import Paged
from portal.core.people.invitations import (
    SESSION_INVITATION,
    accept_invitation,
    open_invitation,
    spend_sign_in_link,
)
from portal.core.people.operations import (
    CreateInvitation,
    ListInvitations,
    ListMembers,
    RemoveMember,
    RevokeInvitation,
    SetMemberRole,
)
from portal.core.people.verification import may_hold_role
from portal.core.registry.invoke import read
from portal.core.scopes import Role
from replayproof.common.refusals import Refusal

ROLES = [
    (Role.VIEWER.value, "Viewer: reads runs, evaluators and results"),
    (Role.REVIEWER.value, "Reviewer: also labels runs"),
    (Role.ADMIN.value, "Admin: also scores runs, and manages evaluators, people and keys"),
]


class RoleForm(OperationForm):
    email = forms.EmailField(label="Email address")
    role = forms.ChoiceField(choices=ROLES, widget=forms.RadioSelect, initial=Role.REVIEWER)


def people(request: HttpRequest, actor: Actor) -> HttpResponse:
    context = {
        "members": read(ListMembers(), actor, query_for(Paged, request)),
        "invitations": read(ListInvitations(), actor, {"limit": 1000}).invitations,
    }
    return render(request, "people/people.html", context)


def invite(request: HttpRequest, actor: Actor) -> HttpResponse:
    return WritePage(
        request=request,
        actor=actor,
        operation=CreateInvitation(),
        title="Invite someone",
        button="Create the link",
        back=page_url(actor, "people"),
        done=lambda invitation: render(request, "people/invited.html", {"invitation": invitation}),
    ).with_form(RoleForm(request.POST or None))


def withdraw_invitation(request: HttpRequest, actor: Actor, invitation_id: UUID) -> HttpResponse:
    return WritePage(
        request=request,
        actor=actor,
        operation=RevokeInvitation(),
        title="Withdraw the invitation",
        button="Withdraw",
        back=page_url(actor, "people"),
    ).without_form({"invitation_id": invitation_id})


def change_role(request: HttpRequest, actor: Actor) -> HttpResponse:
    return WritePage(
        request=request,
        actor=actor,
        operation=SetMemberRole(),
        title="Change a role",
        button="Change the role",
        back=page_url(actor, "people"),
        # An admin who steps down can no longer open the list of people.
        done=lambda member: redirect(
            page_url(actor, "overview" if member.email == actor.label else "people")
        ),
    ).with_form(RoleForm(request.POST or None, initial=request.GET.dict()))


def remove_member(request: HttpRequest, actor: Actor) -> HttpResponse:
    email = request.GET.get("email", "")
    return WritePage(
        request=request,
        actor=actor,
        operation=RemoveMember(),
        title="Remove a member",
        button="Remove",
        back="/" if email == actor.label else page_url(actor, "people"),
    ).without_form({"email": email})


# The pages below work without being signed in. `portal/site/urls.py` routes them.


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
