"""Django's settings. All that an operator can change comes from the environment."""

import os
import secrets
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import dj_database_url
from django.core.exceptions import ImproperlyConfigured
from filelock import FileLock
from platformdirs import user_data_path

from portal.gateway.config import gateway_from
from replayproof.common import wire


def prepare_home() -> Path:
    home = Path(os.environ.get("REPLAYPROOF_HOME") or user_data_path("replayproof")).expanduser().resolve()
    home.mkdir(mode=0o700, parents=True, exist_ok=True)
    return home


def private_file(path: Path) -> Path:
    path.touch(mode=0o600)
    return path


def stored_secret_key(home: Path) -> str:
    with FileLock(home / "secret_key.lock"):
        path = private_file(home / "secret_key")
        if not path.stat().st_size:
            path.write_text(secrets.token_urlsafe(50))
        return path.read_text().strip()


def database_settings(home: Path) -> dict[str, Any]:
    url = os.environ.get("REPLAYPROOF_DATABASE_URL")
    return (_postgresql(url) if url else _sqlite(home)) | {"CONN_MAX_AGE": None, "CONN_HEALTH_CHECKS": True}


def _sqlite(home: Path) -> dict[str, Any]:
    return {
        "ENGINE": "django.db.backends.sqlite3",
        "NAME": private_file(home / "replayproof.sqlite3"),
        "OPTIONS": {
            # An immediate transaction waits for the write lock. A deferred one would fail at its first write.
            "transaction_mode": "IMMEDIATE",
            "timeout": 20,
            # FULL: an acknowledged span survives a power cut.
            # secure_delete: erased text does not stay in free pages.
            "init_command": "PRAGMA journal_mode=WAL; PRAGMA synchronous=FULL; PRAGMA secure_delete=ON",
        },
    }


def _postgresql(url: str) -> dict[str, Any]:
    if not url.startswith(("postgres://", "postgresql://")):
        raise ImproperlyConfigured(
            "REPLAYPROOF_DATABASE_URL must look like postgresql://USER:PASSWORD@HOST/NAME. "
            "Unset it for SQLite."
        )
    parsed: dict[str, Any] = dict(dj_database_url.parse(url))
    # No pool: its connections would be shared by the workers that the cluster forks.
    options = {"server_side_binding": True, "connect_timeout": 5, **parsed.get("OPTIONS", {})}
    return parsed | {"OPTIONS": options}


def whole_number(variable: str, default: int) -> int:
    given = os.environ.get(variable, "").strip() or str(default)
    if not given.isdecimal() or not 1 <= int(given) <= 86_400:
        raise ImproperlyConfigured(
            f"{variable} must be a whole number from 1 to 86400. Unset it for {default}."
        )
    return int(given)


HOME = prepare_home()
SECRET_KEY = os.environ.get("REPLAYPROOF_SECRET_KEY") or stored_secret_key(HOME)
DEBUG = False

# Links are built from the public URL or, without one, from the request.
PUBLIC_URL = os.environ.get("REPLAYPROOF_PUBLIC_URL", "").rstrip("/")
DEFAULT_URL = wire.DEFAULT_URL
_other_hosts = [
    urlsplit(PUBLIC_URL).hostname or "",
    *os.environ.get("REPLAYPROOF_ALLOWED_HOSTS", "").split(","),
]
ALLOWED_HOSTS = ["127.0.0.1", "localhost", "[::1]", *filter(None, map(str.strip, _other_hosts))]
CSRF_TRUSTED_ORIGINS = [PUBLIC_URL] if PUBLIC_URL else []
CSRF_FAILURE_VIEW = "portal.site.errors.csrf_failed"
SESSION_COOKIE_SECURE = CSRF_COOKIE_SECURE = PUBLIC_URL.startswith("https://")
SECURE_HSTS_SECONDS = 365 * 86_400 if SESSION_COOKIE_SECURE else 0
SILENCED_SYSTEM_CHECKS = [
    # HSTS for subdomains, and preloading, bind hosts that are not the portal's: the domain's owner decides.
    "security.W005",
    "security.W021",
    # The proxy redirects to HTTPS. Health checks, scrapes and local senders reach this port in plain HTTP.
    "security.W008",
]

# OTLP bodies have their own, higher limit.
DATA_UPLOAD_MAX_MEMORY_SIZE = 2 * 2**20
DATA_UPLOAD_MAX_NUMBER_FIELDS = 5000
REQUESTS_PER_MINUTE = whole_number("REPLAYPROOF_REQUESTS_PER_MINUTE", 1200)

INSTALLED_APPS = [
    "portal.site",
    # Their pages appear in this order.
    "portal.core",
    "portal.runs",
    "evals",
    "annotations",
    "replays",
    "django.contrib.admin",
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django.contrib.humanize",
    "django.contrib.messages",
    "django.contrib.sessions",
    "django.contrib.staticfiles",
    "django.forms",
    "allauth",
    "allauth.account",
    "allauth.idp.oidc",
    "allauth.mfa",
    "allauth.socialaccount",
    "allauth.socialaccount.providers.openid_connect",
    "django_htmx",
    "django_q",
    # Listed so that the API's docs page is served from here and not from a CDN.
    "ninja",
]

MIDDLEWARE = [
    "portal.site.errors.content_security_policy",
    "django.middleware.security.SecurityMiddleware",
    "whitenoise.middleware.WhiteNoiseMiddleware",
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.common.CommonMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
    "django.middleware.clickjacking.XFrameOptionsMiddleware",
    "allauth.account.middleware.AccountMiddleware",
    "django_htmx.middleware.HtmxMiddleware",
    "portal.site.errors.RefusalMiddleware",
]

ROOT_URLCONF = "portal.site.urls"
TEMPLATES = [
    {
        "BACKEND": "django.template.backends.django.DjangoTemplates",
        "DIRS": [Path(__file__).parents[2] / "templates"],
        "APP_DIRS": True,
        "OPTIONS": {
            "context_processors": [
                "django.template.context_processors.request",
                "django.contrib.auth.context_processors.auth",
                "django.contrib.messages.context_processors.messages",
                "portal.site.admin.navigation",
            ],
            "builtins": [
                "django.contrib.humanize.templatetags.humanize",
                "portal.core.pages.template_tags",
            ],
        },
    }
]
FORM_RENDERER = "portal.site.admin.PortalFormRenderer"
STATIC_URL = "/static/"
# Served straight from the packages, so that there is no collectstatic step.
WHITENOISE_USE_FINDERS = True

DATABASES = {"default": database_settings(HOME)}
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
CACHES = {
    # Shared by all processes: sign-in rate limits and wake-ups live here.
    "default": {
        "BACKEND": "django.core.cache.backends.db.DatabaseCache",
        "LOCATION": "cache",
        "OPTIONS": {"MAX_ENTRIES": 100_000},
    },
    # The cluster reports its state twice a second, which is not worth a write to disk.
    "cluster": {"BACKEND": "django.core.cache.backends.locmem.LocMemCache"},
}

GATEWAY = gateway_from(os.environ)
SAMPLER_SLOT_SECONDS = whole_number("REPLAYPROOF_SAMPLER_SLOT_SECONDS", 10)
QUIET_SECONDS = whole_number("REPLAYPROOF_QUIET_SECONDS", 20)

AGENTS_FILE = Path(os.environ.get("REPLAYPROOF_AGENTS_FILE") or HOME / "agents.yaml").expanduser().absolute()

_TASK_SECONDS = max(60, whole_number("REPLAYPROOF_TASK_SECONDS", 300))
Q_CLUSTER = {
    "name": "replayproof",
    "orm": "default",
    "broker_class": "portal.site.cluster.SweepingBroker",
    "cache": "cluster",
    "workers": whole_number("REPLAYPROOF_WORKERS", 2),
    "poll": 0.1,
    "timeout": _TASK_SECONDS,
    # A task's lease starts when it is fetched, and two tasks can be ahead of it. With a shorter `retry`, it
    # could run twice.
    "queue_limit": 1,
    "retry": 3 * _TASK_SECONDS + 30,
    "ack_failures": True,
    "save_limit": -1,
    "recycle": 5000,
    "scheduler": False,
}

METRICS_TOKEN = os.environ.get("REPLAYPROOF_METRICS_TOKEN", "").strip()
LONGEST_WAIT_SECONDS = whole_number("REPLAYPROOF_LONGEST_WAIT_SECONDS", 900)

USE_I18N = False
USE_TZ = True
TIME_ZONE = "UTC"

LOGGING = {
    "version": 1,
    "disable_existing_loggers": False,
    "formatters": {"plain": {"()": "portal.site.logs.ContentFreeFormatter"}},
    "handlers": {"stderr": {"class": "logging.StreamHandler", "formatter": "plain"}},
    "root": {"handlers": ["stderr"], "level": "WARNING"},
    "loggers": {
        "django": {"handlers": [], "level": "WARNING"},
        # Refusals are not logged: the caller reads them, and anyone could fill the log with them.
        "django.request": {"level": "ERROR"},
        "django.security.csrf": {"level": "ERROR"},
        # The answer itself says what to do.
        "django.security.DisallowedHost": {"level": "CRITICAL"},
    },
}

# Signing in, which django-allauth handles.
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
EMAIL_BACKEND = "django.core.mail.backends.dummy.EmailBackend"
ACCOUNT_EMAIL_VERIFICATION = "none"
ACCOUNT_REAUTHENTICATION_METHODS = {"password", "mfa"}
MFA_ALLOW_UNVERIFIED_EMAIL = True
MFA_TOTP_ISSUER = "Replayproof"

# For `replayproof login`. Ten minutes leave time for a password and a second factor.
IDP_OIDC_DEVICE_CODE_EXPIRES_IN = 600
IDP_OIDC_DEVICE_CODE_INTERVAL = 2
IDP_OIDC_SCOPE_CHOICES = [("person", "Act as you")]
# This limit is per person, since colleagues share an IP address.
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
