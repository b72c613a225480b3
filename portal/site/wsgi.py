from collections.abc import Iterable
from io import BytesIO
from wsgiref.types import StartResponse, WSGIEnvironment

from django.conf import settings
from django.core.wsgi import get_wsgi_application

from portal.traces.limits import MAX_UPLOAD_BYTES
from portal.traces.otlp import MAX_BODY_BYTES

_django = get_wsgi_application()


def application(environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
    # Django reads a chunked body as empty, and an empty body is valid OTLP: spans would vanish with a 200.
    if "HTTP_TRANSFER_ENCODING" in environ:
        # One byte over the limit is enough for the view to refuse it.
        body = environ["wsgi.input"].read(_limit(environ) + 1)
        environ |= {"wsgi.input": BytesIO(body), "CONTENT_LENGTH": str(len(body))}
    return _django(environ, start_response)


def _limit(environ: WSGIEnvironment) -> int:
    if environ["PATH_INFO"] == "/v1/traces":
        return MAX_BODY_BYTES
    # Django's limit leaves files out, so one cut at that limit would be read as if it were whole.
    if environ.get("CONTENT_TYPE", "").lower().startswith("multipart/form-data"):
        return MAX_UPLOAD_BYTES
    return settings.DATA_UPLOAD_MAX_MEMORY_SIZE
