"""Everything an operator can change comes from the environment: see docs/configuration.md."""

import os
from pathlib import Path
from urllib.parse import urlsplit

from portal.gateway.config import gateway_from
from portal.site.settings.database import database_settings
from portal.site.settings.home import prepare_home, stored_secret_key
from portal.site.settings.numbers import whole_number
from portal.site.settings.sign_in import *  # noqa: F403
from replayproof.common import wire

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
    "portal.site.middleware.content_security_policy",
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
    "portal.site.middleware.RefusalMiddleware",
]

ROOT_URLCONF = "portal.site.urls"
TEMPLATES = [
    {
        "BACKEND": "django.template.backends.django.DjangoTemplates",
        "DIRS": [Path(__file__).parents[3] / "templates"],
        "APP_DIRS": True,
        "OPTIONS": {
            "context_processors": [
                "django.template.context_processors.request",
                "django.contrib.auth.context_processors.auth",
                "django.contrib.messages.context_processors.messages",
                "portal.site.navigation.navigation",
            ],
            "builtins": [
                "django.contrib.humanize.templatetags.humanize",
                "portal.core.pages.template_tags",
                "portal.core.pages.template_tags",
            ],
        },
    }
]
FORM_RENDERER = "portal.site.forms.PortalFormRenderer"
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
    # A task's lease starts when it is fetched, and two can wait ahead of it.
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
        # A refusal is the caller's to read, and anyone could fill the log with them.
        "django.request": {"level": "ERROR"},
        "django.security.csrf": {"level": "ERROR"},
        # The answer itself says what to do.
        "django.security.DisallowedHost": {"level": "CRITICAL"},
    },
}
