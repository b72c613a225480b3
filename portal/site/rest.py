"""The REST API: one django-ninja route for each registered operation.

ninja only routes requests and serves the documentation page. The operation validates its own arguments, and
ninja passes any exception on to `RefusalMiddleware`. Only ninja's public interface is used.
"""

from collections.abc import Callable
from importlib.metadata import version
from inspect import Parameter, Signature
from typing import Any

from django.core.exceptions import RequestDataTooBig
from django.http import HttpRequest, HttpResponse, RawPostDataException
from ninja import NinjaAPI, Swagger
from ninja.openapi.schema import OpenAPISchema
from pydantic_core import from_json, to_json

from portal.core.actors import Channel
from portal.core.authentication import api_actor
from portal.core.registry.invoke import Preview, authorise, invoke
from portal.core.registry.operation import OPERATIONS, Operation, Read
from portal.site.errors import too_large
from portal.site.openapi import DESCRIPTION, describe_operations, path_fields
from replayproof.common.refusals import Refusal

CONTROL_PARAMETERS = {"project_id", "confirm_token"}


class PortalAPI(NinjaAPI):
    def get_openapi_schema(self, **options: Any) -> OpenAPISchema:
        schema = super().get_openapi_schema(**options)
        describe_operations(schema)
        return schema


def _view(operation: Operation[Any, Any]) -> Callable[..., HttpResponse]:
    def view(request: HttpRequest, **kwargs: Any) -> HttpResponse:
        actor = api_actor(request, Channel.API)
        authorise(operation, actor)
        token, key = request.GET.get("confirm_token"), request.headers.get("Idempotency-Key")
        answer = invoke(operation, actor, _arguments(request, operation), token, key)
        if not isinstance(operation, Read):
            answer = {"structuredContent": {"preview" if isinstance(answer, Preview) else "receipt": answer}}
        return HttpResponse(to_json(answer), "application/json", headers={"Cache-Control": "no-store"})

    # ninja warns unless the view's signature names each field of the path. The operation validates them.
    fields = [Parameter(name, Parameter.KEYWORD_ONLY, annotation=str) for name in path_fields(operation)]
    view.__signature__ = Signature(fields)  # type: ignore[attr-defined]
    return view


def _arguments(request: HttpRequest, operation: Operation[Any, Any]) -> dict[str, Any]:
    assert request.resolver_match
    query = {name: request.GET[name] for name in request.GET if name not in CONTROL_PARAMETERS}
    if repeated := [name for name in query if len(request.GET.getlist(name)) > 1]:
        raise Refusal("invalid_argument", f"{repeated[0][:100]}: Give it only once.")
    if query and not isinstance(operation, Read):
        name = next(iter(query))[:100]
        message = (
            f"{name}: A write takes only confirm_token and project_id in its URL. Put fields in the body."
        )
        raise Refusal("invalid_argument", message)
    fields = query if isinstance(operation, Read) else _body(request)
    for name, value in request.resolver_match.kwargs.items():
        if str(fields.setdefault(name, value)) != value:
            raise Refusal("invalid_argument", f"{name}: It differs from the one in the path. Give only that.")
    if misplaced := sorted(CONTROL_PARAMETERS & fields.keys()):
        raise Refusal("invalid_argument", f"{misplaced[0]}: Put it in the URL, as ?{misplaced[0]}=VALUE.")
    return fields


def _body(request: HttpRequest) -> dict[str, Any]:
    try:
        body = from_json(request.body or b"{}", allow_inf_nan=False)
    except RequestDataTooBig:
        raise too_large() from None
    except RawPostDataException:
        # The CSRF check has already read it as a form.
        raise Refusal("invalid_json", "Send the body as JSON, not as a form.") from None
    except ValueError as error:
        raise Refusal("invalid_json", f"The body is not valid JSON: {error}.") from None
    if not isinstance(body, dict):
        raise Refusal("invalid_json", "The body must be a JSON object.")
    return body


api = PortalAPI(
    title="Replayproof",
    version=version("replayproof"),
    description=DESCRIPTION,
    # Without this, the docs page asks a public validator about the schema.
    docs=Swagger(settings={"validatorUrl": None}),
)
# A brace sorts after every letter, so /replays/agents is matched before /replays/{replay_id}.
for each in sorted(OPERATIONS.values(), key=lambda operation: operation.route):
    api.api_operation([each.method], each.route, operation_id=each.name, url_name=each.name)(_view(each))
