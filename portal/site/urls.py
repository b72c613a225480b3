"""Every route that Django serves. The projects' pages come from the admin site, and the API from `rest`."""

from allauth.account import views as account
from django.urls import include, path

from portal.core.oauth import cli_login
from portal.core.oauth import views as oauth_views
from portal.core.people import views
from portal.runs.ingest import receive_traces
from portal.site import errors
from portal.site.admin import site
from portal.site.health import health, metrics, strict_health
from portal.site.rest import api

# allauth looks for this page under the name idp:oidc:device_authorization.
approval = [path("device/", cli_login.approve_code, name="device_authorization")]

# Listed one by one: allauth's other routes change addresses or need a mail server.
accounts = [
    path("login/", account.login, name="account_login"),
    path("logout/", account.logout, name="account_logout"),
    path("inactive/", account.account_inactive, name="account_inactive"),
    path("signup/", account.signup, name="account_signup"),
    path("reauthenticate/", account.reauthenticate, name="account_reauthenticate"),
    path("password/change/", account.password_change, name="account_change_password"),
    path("password/set/", account.password_set, name="account_set_password"),
    path("link/<str:secret>/", views.sign_in_by_link, name="sign_in_link"),
    path("command-line/", cli_login.session_list, name="cli_sessions"),
    path("agents/", oauth_views.my_agents, name="my_agents"),
    path("", include(([path("", include((approval, "oidc")))], "idp"))),
    path("2fa/", include("allauth.mfa.urls")),
    path("3rdparty/", include("allauth.socialaccount.urls")),
    path("", include("allauth.socialaccount.providers.openid_connect.urls")),
]

urlpatterns = [
    path("v1/traces", receive_traces),
    path("api/v1/", api.urls),
    path("api/auth/device", cli_login.issue_code),
    path("api/auth/token", cli_login.redeem_code),
    path("api/auth/whoami", cli_login.whoami),
    path("api/auth/logout", cli_login.logout),
    path(".well-known/oauth-protected-resource/mcp", oauth_views.serve_resource_metadata),
    path(".well-known/oauth-protected-resource", oauth_views.serve_resource_metadata),
    path(".well-known/oauth-authorization-server", oauth_views.serve_server_metadata),
    path("oauth/register", oauth_views.register, name="oauth_register"),
    path("oauth/authorize", oauth_views.connect, name="connect_agent"),
    path("oauth/token", oauth_views.token, name="oauth_token"),
    path("oauth/revoke", oauth_views.revoke, name="oauth_revoke"),
    path("healthz", health),
    path("healthz/strict", strict_health),
    path("metrics", metrics),
    path("accounts/", include(accounts)),
    path("invitations/<str:secret>/", views.invitation_page, name="invitation"),
    path("", site.urls),
]

handler400 = errors.bad_request
handler403 = errors.forbidden
handler404 = errors.not_found
handler500 = errors.server_error
