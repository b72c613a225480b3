"""What an OAuth client calls. None of it reads a cookie, so a client in any web page may call it too."""

from collections.abc import Callable
from functools import wraps
from typing import Any

from allauth.core import ratelimit
from django.http import HttpRequest, HttpResponse, JsonResponse
from django.views.decorators.cache import never_cache
from django.views.decorators.csrf import csrf_exempt
from django.views.decorators.http import require_http_methods
from pydantic import ValidationError

from portal.core.authentication import base_url
from portal.core.connected import clients, discovery, exchange
from replayproof.common.refusals import Refusal

Answer = Callable[[HttpRequest], dict[str, Any]]
ANY_PAGE = {
    "Access-Control-Allow-Origin": "*",
    "Access-Control-Allow-Headers": "Authorization, Content-Type, MCP-Protocol-Version",
}


def endpoint(*methods: str, status: int = 200) -> Callable[[Answer], Callable[..., HttpResponse]]:
    def decorate(answer: Answer) -> Callable[..., HttpResponse]:
        @csrf_exempt
        @never_cache
        @require_http_methods([*methods, "OPTIONS"])
        @wraps(answer)
        def view(request: HttpRequest) -> HttpResponse:
            if request.method == "OPTIONS":
                return HttpResponse(status=204, headers=ANY_PAGE)
            try:
                return JsonResponse(answer(request), status=status, headers=ANY_PAGE)
            except Refusal as refusal:
                error = {"error": refusal.code, "error_description": refusal.message}
                return JsonResponse(error, status=refusal.status, headers=ANY_PAGE | refusal.headers)

        return view

    return decorate


@endpoint("GET", "HEAD")
def resource_metadata(request: HttpRequest) -> dict[str, Any]:
    return discovery.resource_metadata(base_url(request))


@endpoint("GET", "HEAD")
def server_metadata(request: HttpRequest) -> dict[str, Any]:
    return discovery.server_metadata(base_url(request))


@endpoint("POST", status=201)
def register(request: HttpRequest) -> dict[str, Any]:
    body = request.read(clients.MAX_BYTES + 1)
    if len(body) > clients.MAX_BYTES:
        raise Refusal("invalid_client_metadata", f"Send at most {clients.MAX_BYTES >> 10} KiB of JSON.")
    try:
        asked = clients.Registration.model_validate_json(body)
    except ValidationError as error:
        fault = error.errors()[0]
        field = fault["loc"][0] if fault["loc"] else "The body"
        code = "invalid_redirect_uri" if field == "redirect_uris" else "invalid_client_metadata"
        raise Refusal(code, f"{field}: {fault['msg'].removeprefix('Value error, ')}") from None
    if not ratelimit.consume(request, action="agent_registration"):
        message = "Too many clients registered. Try again in a minute."
        raise Refusal("temporarily_unavailable", message, 429, retry_after=60)
    return clients.register(asked)


@endpoint("POST")
def token(request: HttpRequest) -> dict[str, Any]:
    return exchange.exchange(request)


@endpoint("POST")
def revoke(request: HttpRequest) -> dict[str, Any]:
    exchange.revoke(request)
    return {}
