"""Signup is closed: an account comes from an invitation or from the server's operator."""

from typing import Any

from allauth.account.adapter import DefaultAccountAdapter
from allauth.socialaccount.adapter import DefaultSocialAccountAdapter
from allauth.socialaccount.models import SocialLogin
from django.http import HttpRequest

from portal.core.joining import SESSION_INVITATION
from portal.core.models import Invitation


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
    def is_open_for_signup(self, request: HttpRequest, sociallogin: SocialLogin) -> bool:
        return Invitation.across_projects.filter(
            Invitation.is_open(),
            digest=request.session.get(SESSION_INVITATION, ""),
            email=(sociallogin.user.email or "").lower(),
        ).exists()
