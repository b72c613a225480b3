"""Django middleware that adds the content security policy and turns refusals into responses."""

import logging
from collections.abc import Callable
from urllib.parse import urlsplit

from django.conf import settings
from django.db import InterfaceError, OperationalError
from django.http import HttpRequest, HttpResponse, HttpResponseNotAllowed
from django.utils.deprecation import MiddlewareMixin

from portal.site.errors import database_unavailable, refusal_response, wrong_method
from portal.traces import limits
from replayproof.common.refusals import Refusal

View = Callable[[HttpRequest], HttpResponse]

logger = logging.getLogger(__name__)


def content_security_policy(get_response: View) -> View:
    def add_header(request: HttpRequest) -> HttpResponse:
        response = get_response(request)
        response["Content-Security-Policy"] = (
            "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; "
            "connect-src 'self'; base-uri 'none'; frame-ancestors 'none'; "
            f"form-action {_form_targets(request)}"
        )
        return response

    return add_header


def _form_targets(request: HttpRequest) -> str:
    # Browsers check where a form's answer redirects to, and a provider may pass the visitor on to others.
    if settings.OIDC_ISSUER and request.path.startswith(("/accounts/", "/invitations/")):
        issuer = urlsplit(settings.OIDC_ISSUER)
        return f"'self' https: {issuer.scheme}://{issuer.netloc}"
    return "'self'"


class RefusalMiddleware(MiddlewareMixin):
    def process_request(self, request: HttpRequest) -> HttpResponse | None:
        # Refuse an oversized upload before the CSRF check, which would write all of its files to disk.
        length = request.META.get("CONTENT_LENGTH") or "0"
        if request.content_type != "multipart/form-data" or int(length) <= limits.MAX_UPLOAD_BYTES:
            return None
        message = (
            f"The files are over {limits.MAX_UPLOAD_BYTES >> 20} MiB together, so nothing was stored. "
            "Gzip them, or send them with `replayproof traces upload`."
        )
        return refusal_response(request, Refusal("too_large", message, 413))

    def process_exception(self, request: HttpRequest, error: Exception) -> HttpResponse | None:
        if isinstance(error, OperationalError | InterfaceError):
            logger.warning("The database is unavailable: %s", error)
            error = database_unavailable()
        return refusal_response(request, error) if isinstance(error, Refusal) else None

    def process_response(self, request: HttpRequest, response: HttpResponse) -> HttpResponse:
        # Django's and ninja's own answer has no code and no advice.
        if isinstance(response, HttpResponseNotAllowed):
            return wrong_method(request, response["Allow"])
        # allauth's 429 gives no time to wait. It also sends one when it cannot count an attempt, as on a
        # locked database.
        if response.status_code == 429 and request.path.startswith("/accounts/"):
            response.headers.setdefault("Retry-After", "60")
        return response
