"""Django as a WSGI application, with support for chunked request bodies."""

from collections.abc import Iterable
from io import BytesIO
from wsgiref.types import StartResponse, WSGIEnvironment

from django.conf import settings
from django.core.wsgi import get_wsgi_application

from portal.traces.limits import MAX_UPLOAD_BYTES
from portal.traces.otlp import MAX_BODY_BYTES

TRACES_PATH = "/v1/traces"

_django = get_wsgi_application()


def application(environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
    # Django reads a chunked body as empty, and an empty body is valid OTLP: spans would vanish with a 200.
    if "HTTP_TRANSFER_ENCODING" in environ:
        limit = body_limit(environ["PATH_INFO"], environ.get("CONTENT_TYPE", ""))
        # One byte over the limit is enough for the view to refuse it.
        body = environ["wsgi.input"].read(limit + 1)
        environ |= {"wsgi.input": BytesIO(body), "CONTENT_LENGTH": str(len(body))}
    return _django(environ, start_response)


def body_limit(path: str, content_type: str) -> int:
    if path == TRACES_PATH:
        return MAX_BODY_BYTES
    # Django's limit leaves files out, so an upload that was cut at that limit would be read as whole.
    if content_type.lower().startswith("multipart/form-data"):
        return MAX_UPLOAD_BYTES
    return settings.DATA_UPLOAD_MAX_MEMORY_SIZE
