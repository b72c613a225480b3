import os
from typing import Any

AUTH_USER_MODEL = "core.User"
AUTHENTICATION_BACKENDS = ["allauth.account.auth_backends.AuthenticationBackend"]
AUTH_PASSWORD_VALIDATORS = [
    {"NAME": f"django.contrib.auth.password_validation.{name}Validator"}
    for name in ("MinimumLength", "CommonPassword")
]
LOGIN_URL = ACCOUNT_LOGOUT_REDIRECT_URL = "account_login"
LOGIN_REDIRECT_URL = "/"

ACCOUNT_ADAPTER = "portal.core.allauth_overrides.AccountAdapter"
ACCOUNT_LOGIN_METHODS = {"email"}
ACCOUNT_SIGNUP_FIELDS = ["email*", "password1*"]
ACCOUNT_USER_MODEL_USERNAME_FIELD = None
# The portal sends no mail.
ACCOUNT_EMAIL_VERIFICATION = "none"
ACCOUNT_REAUTHENTICATION_METHODS = {"password", "mfa"}
MFA_ALLOW_UNVERIFIED_EMAIL = True
MFA_TOTP_ISSUER = "Replayproof"

# For `replayproof login`. Ten minutes leave time for a password and a second factor.
IDP_OIDC_DEVICE_CODE_EXPIRES_IN = 600
IDP_OIDC_DEVICE_CODE_INTERVAL = 2
IDP_OIDC_SCOPE_CHOICES = [("person", "Act as you")]
# By person, since colleagues share an address.
IDP_OIDC_RATE_LIMITS = {"device_user_code": "20/m/user"}
ACCOUNT_RATE_LIMITS = {"device_code": "30/m/ip", "agent_registration": "30/m/ip", "agent_token": "30/m/key"}
# For connected agents. One that does not refresh for this long has to be connected again.
IDP_OIDC_REFRESH_TOKEN_EXPIRES_IN = 30 * 86_400
IDP_OIDC_AUTHORIZATION_CODE_EXPIRES_IN = 60

SOCIALACCOUNT_ADAPTER = "portal.core.allauth_overrides.SingleSignOnAdapter"
# An address that the operator's provider has verified signs in to the account that has it.
SOCIALACCOUNT_EMAIL_AUTHENTICATION = SOCIALACCOUNT_EMAIL_AUTHENTICATION_AUTO_CONNECT = True


def single_sign_on(given: dict[str, str]) -> dict[str, Any]:
    provider = {
        "provider_id": "sso",
        "name": given.get("NAME", "single sign-on"),
        "client_id": given.get("CLIENT_ID", ""),
        "secret": given.get("CLIENT_SECRET", ""),
        "settings": {"server_url": given.get("ISSUER"), "oauth_pkce_enabled": True},
    }
    return {"openid_connect": {"APPS": [provider] if given.get("ISSUER") else []}}


_PREFIX = "REPLAYPROOF_OIDC_"
_oidc = {name.removeprefix(_PREFIX): value for name, value in os.environ.items() if name.startswith(_PREFIX)}
OIDC_ISSUER = _oidc.get("ISSUER", "")
SOCIALACCOUNT_PROVIDERS = single_sign_on(_oidc)
