"""Signup is closed: an account comes from an invitation or from the server's operator."""

from typing import Any

from allauth.account.adapter import DefaultAccountAdapter
from allauth.socialaccount.adapter import DefaultSocialAccountAdapter
from allauth.socialaccount.models import SocialLogin
from django.contrib import messages
from django.contrib.auth import update_session_auth_hash
from django.http import HttpRequest

from portal.core.actors import Channel
from portal.core.audit.log import audit_sign_in_change
from portal.core.models import Invitation, User
from portal.core.people.invitations import SESSION_INVITATION
from portal.core.people.verification import is_verified, transfer_to_owner

HANDED_OVER = (
    "Your address is now verified. This account came from an invitation link, which someone else could have "
    "used, so its password, second factor, other sessions and connected agents were removed. "
    "You can set new ones under Account."
)


class AccountAdapter(DefaultAccountAdapter):  # type: ignore[misc]
    def is_open_for_signup(self, request: HttpRequest) -> bool:
        return False

    def is_reauthentication_required(self, **details: Any) -> bool:
        # Someone who came by link or single sign-on has no password to type again, and would be shut out.
        asked: bool = super().is_reauthentication_required(**details)
        return asked and bool(self.get_reauthentication_methods(self.request.user))

    def send_mail(self, *args: Any, **kwargs: Any) -> None:
        """Nothing leaves the machine, so allauth's notices are dropped."""


class SingleSignOnAdapter(DefaultSocialAccountAdapter):  # type: ignore[misc]
    def pre_social_login(self, request: HttpRequest, sociallogin: SocialLogin) -> None:
        user = sociallogin.user
        proved = {each.email.lower() for each in sociallogin.email_addresses if each.verified}
        if not sociallogin.is_existing or user.email not in proved or is_verified(user):
            return
        is_signed_in = request.user == user
        transfer_to_owner(user, None, keep=sociallogin.account)
        audit_sign_in_change(user, Channel.PORTAL, "Verified their address by single sign-on.")
        if is_signed_in:
            request.user = user
            update_session_auth_hash(request, user)
        messages.warning(request, HANDED_OVER)

    def is_open_for_signup(self, request: HttpRequest, sociallogin: SocialLogin) -> bool:
        invitation = _invitation(request, sociallogin)
        # For an address that is taken, allauth would offer a form in which any other can be typed.
        return invitation is not None and not User.objects.filter(email=invitation.email).exists()

    def save_user(self, request: HttpRequest, sociallogin: SocialLogin, form: Any = None) -> Any:
        invitation = _invitation(request, sociallogin)
        sociallogin.user.invited_to = invitation and invitation.project
        return super().save_user(request, sociallogin, form)


def _invitation(request: HttpRequest, sociallogin: SocialLogin) -> Invitation | None:
    return Invitation.across_projects.filter(
        Invitation.is_open(),
        digest=request.session.get(SESSION_INVITATION, ""),
        email=(sociallogin.user.email or "").lower(),
    ).first()
