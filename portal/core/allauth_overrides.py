"""Everything that overrides django-allauth or calls its internals. Check this module when upgrading it.

The functions at the end use its internals, so pyproject.toml bounds allauth to one minor version.
"""

import json
from collections.abc import Sequence
from typing import Any
from urllib.parse import parse_qs, urlencode, urlsplit
from uuid import UUID

from allauth.account.adapter import DefaultAccountAdapter
from allauth.core import ratelimit
from allauth.idp.oidc.internal.oauthlib.server import get_server
from allauth.idp.oidc.internal.oauthlib.utils import get_validator_context
from allauth.idp.oidc.models import Client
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

TRANSFER_NOTICE = (
    "Your address is now verified. This account came from an invitation link, which someone else could have "
    "used, so its password, second factor, other sessions and connected agents were removed. "
    "You can set new ones under Account."
)


class AccountAdapter(DefaultAccountAdapter):  # type: ignore[misc]
    def is_open_for_signup(self, request: HttpRequest) -> bool:
        """An account comes from an invitation or from the server's operator."""
        return False

    def is_reauthentication_required(self, **details: Any) -> bool:
        # Someone who came by link or single sign-on has no password to type again, and would be shut out.
        required: bool = super().is_reauthentication_required(**details)
        return required and bool(self.get_reauthentication_methods(self.request.user))


class SingleSignOnAdapter(DefaultSocialAccountAdapter):  # type: ignore[misc]
    def pre_social_login(self, request: HttpRequest, sociallogin: SocialLogin) -> None:
        """If the provider vouches for the address of an unverified account, its owner takes it over."""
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
        messages.warning(request, TRANSFER_NOTICE)

    def is_open_for_signup(self, request: HttpRequest, sociallogin: SocialLogin) -> bool:
        """Single sign-on creates an account only for the address of an invitation that was just opened."""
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


def issue_authorization_code(query: dict[str, str], user: User, scopes: Sequence[str]) -> tuple[str, UUID]:
    """Return a code and its grant's id. allauth's own view can neither pick a project nor tell that id."""
    context = get_validator_context()
    headers, _, _ = get_server().create_authorization_response(
        f"/?{urlencode(query)}", scopes=scopes, credentials={"user": user}
    )
    return parse_qs(urlsplit(headers["Location"]).query)["code"][-1], UUID(context.grant_id)


def issue_tokens(parameters: dict[str, str]) -> dict[str, Any] | None:
    """Exchange a code or a refresh token, or return None. allauth's view would read unchecked parameters."""
    _, body, status = get_server().create_token_response("/", "POST", urlencode(parameters))
    return json.loads(body) if status == 200 else None


def lock_device_codes(client_id: str) -> None:
    """Make the device flow's polls and approvals take turns until this transaction ends.

    allauth rewrites a code's whole state at each poll, which could undo an approval or redeem a code twice.
    """
    Client.objects.select_for_update().filter(id=client_id).first()


def within_rate_limit(request: HttpRequest, action: str, key: str | None = None) -> bool:
    """Count the request against one of `ACCOUNT_RATE_LIMITS`, which all of the server's processes share."""
    return bool(ratelimit.consume(request, action=action, key=key))
