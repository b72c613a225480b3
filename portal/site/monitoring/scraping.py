"""GET /metrics. Without a token there is no such route, and the Prometheus client is never imported."""

from django.conf import settings
from django.http import Http404, HttpRequest, HttpResponse
from django.utils.crypto import constant_time_compare
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_safe

from replayproof.common.refusals import Refusal


@require_safe
@never_cache
def metrics(request: HttpRequest) -> HttpResponse:
    if not settings.METRICS_TOKEN:
        raise Http404
    scheme, _, token = request.headers.get("Authorization", "").partition(" ")
    if scheme.lower() != "bearer" or not constant_time_compare(token, settings.METRICS_TOKEN):
        raise Refusal("unauthenticated", "Send REPLAYPROOF_METRICS_TOKEN as `Authorization: Bearer`.", 401)
    from prometheus_client.exposition import choose_encoder

    from portal.site.monitoring.metrics import REGISTRY

    encode, content_type = choose_encoder(request.headers.get("Accept", ""))
    return HttpResponse(encode(REGISTRY), content_type)
