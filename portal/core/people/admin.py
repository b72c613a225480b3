"""The pages on which admins manage a project's members and invitations."""

from uuid import UUID

from django import forms
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render

from portal.core.actors import Actor
from portal.core.pages.forms import OperationForm, WritePage
from portal.core.pages.routes import Section, Tab, page_url, query_for
from portal.core.pagination import Paged
from portal.core.people.operations import (
    CreateInvitation,
    ListInvitations,
    ListMembers,
    RemoveMember,
    RevokeInvitation,
    SetMemberRole,
)
from portal.core.registry.invoke import read
from portal.core.scopes import Role, Scope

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


ADMIN = Scope.PROJECT_ADMIN

tab = Tab(Section.SETTINGS, "People", ADMIN)
tab.page("settings/people/", "people", people)
tab.page("settings/people/invite/", "invite", invite, writes=ADMIN)
tab.page("settings/people/role/", "change_role", change_role, writes=ADMIN)
tab.page("settings/people/remove/", "remove_member", remove_member, writes=ADMIN)
tab.page("settings/invitations/<uuid:invitation_id>/", "withdraw", withdraw_invitation, writes=ADMIN)
