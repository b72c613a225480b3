"""Turns refusals and errors into the API's JSON or an error page, and adds the content security policy."""

import logging
import sys
from collections.abc import Callable
from urllib.parse import urlsplit

from django.conf import settings
from django.core.exceptions import DisallowedHost, RequestDataTooBig
from django.db import InterfaceError, OperationalError
from django.http import HttpRequest, HttpResponse, HttpResponseNotAllowed, JsonResponse
from django.template.loader import render_to_string
from django.utils.deprecation import MiddlewareMixin

from portal.core.registry.operation import OPERATIONS
from portal.site.openapi import plain_route
from portal.traces import limits
from replayproof.common.refusals import Refusal

View = Callable[[HttpRequest], HttpResponse]

logger = logging.getLogger(__name__)


def route_hint(path: str) -> str:
    routes = [(operation.method, plain_route(operation)) for operation in OPERATIONS.values()]
    shared = {route: _shared_segments(path, route) for _, route in routes}
    most = max(shared.values())
    nearest = [f"{method} {route}" for method, route in routes if shared[route] == most]
    listed = "The routes are listed at /api/v1/docs."
    return f"Did you mean {' or '.join(nearest)}? {listed}" if len(nearest) <= 5 else listed


def _shared_segments(path: str, route: str) -> int:
    count = 0
    for given, wanted in zip(path.rstrip("/").split("/"), route.split("/"), strict=False):
        if given != wanted and not wanted.startswith("{"):
            break
        count += 1
    return count


def refusal_response(request: HttpRequest, refusal: Refusal) -> HttpResponse:
    if request.path.startswith(("/api/", "/v1/", "/healthz")):
        error = {"error": {"code": refusal.code, "message": refusal.message}}
        return JsonResponse(error, status=refusal.status, headers=refusal.headers)
    # The page's header reads the database, which may be what failed.
    with_header = refusal.status < 500 and hasattr(request, "user")
    heading = "The form was not accepted" if refusal.code == "csrf_failed" else refusal.code
    context = {"refusal": refusal, "heading": heading}
    page = render_to_string("site/refusal.html", context, request if with_header else None)
    return HttpResponse(page, status=refusal.status, headers=refusal.headers)


def too_large() -> Refusal:
    limit = settings.DATA_UPLOAD_MAX_MEMORY_SIZE >> 20
    return Refusal("too_large", f"The request is over {limit} MiB. Send less at once.", 413)


def host_not_allowed() -> Refusal:
    message = "This server does not answer to that host name. Set REPLAYPROOF_PUBLIC_URL to its address."
    return Refusal("host_not_allowed", message)


def malformed() -> Refusal:
    return Refusal("bad_request", "The request is malformed. Check it and retry.")


def database_unavailable() -> Refusal:
    return Refusal("unavailable", "The database is busy or cannot be reached. Try again shortly.", 503)


def internal_error() -> Refusal:
    message = "The server failed. Its log has the cause; try again, or tell its operator."
    return Refusal("internal_error", message, 500)


def bad_request(request: HttpRequest, exception: Exception) -> HttpResponse:
    if isinstance(exception, RequestDataTooBig):
        return refusal_response(request, too_large())
    if isinstance(exception, DisallowedHost):
        return refusal_response(request, host_not_allowed())
    # Django reports a session that could not be saved as one that was deleted.
    if _caused_by_the_database(exception):
        return refusal_response(request, database_unavailable())
    return refusal_response(request, malformed())


def forbidden(request: HttpRequest, exception: Exception) -> HttpResponse:
    return refusal_response(request, Refusal("forbidden", "You may not do this. Ask an admin.", 403))


def csrf_failed(request: HttpRequest, reason: str = "") -> HttpResponse:
    message = "The form is out of date, or cookies are blocked. Go back, reload the page and try again."
    return refusal_response(request, Refusal("csrf_failed", message, 403))


def not_found(request: HttpRequest, exception: Exception) -> HttpResponse:
    hint = route_hint(request.path) if request.path.startswith("/api/") else "Check the link."
    return refusal_response(request, Refusal("not_found", f"There is nothing at this address. {hint}", 404))


def wrong_method(request: HttpRequest, allowed: str) -> HttpResponse:
    methods = sorted(allowed.split(", "))
    message = f"This address does not take {request.method}. Use {' or '.join(methods)}."
    response = refusal_response(request, Refusal("method_not_allowed", message, 405))
    response["Allow"] = ", ".join(methods)
    return response


def server_error(request: HttpRequest) -> HttpResponse:
    # The middleware sees only a view's errors, and not those of saving a session or drawing an error page.
    unavailable = _caused_by_the_database(sys.exception())
    return refusal_response(request, database_unavailable() if unavailable else internal_error())


def _caused_by_the_database(error: BaseException | None) -> bool:
    while error and not isinstance(error, OperationalError | InterfaceError):
        error = error.__context__
    return error is not None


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
