"""Azure OpenAI: OpenAI's two APIs at a resource's own address, with the model named by a deployment."""

import re
from dataclasses import replace
from urllib.parse import parse_qs, parse_qsl, unquote

from replays.engine.model_proxy.apis.interface import Document, LiveBody, ModelRequest, objects
from replays.engine.model_proxy.apis.openai_chat import ChatApi
from replays.engine.model_proxy.apis.openai_responses import ResponsesApi
from replays.engine.model_proxy.apis.provider import Environ, Provider, first_set, not_configured
from replays.engine.trial_server.http import AgentRequest

_ENDPOINT = "AZURE_OPENAI_ENDPOINT"
_DEPLOYMENT = re.compile(r"(?:^|/)deployments/([^/]+)/")
# Earlier API versions refuse `max_completion_tokens` and `stream_options`.
_NEWER_FIELDS_SINCE = "2024-09-01"


class AzureChatApi(ChatApi):
    def offered_names(self, body: Document) -> list[str]:
        searched = [f"hosted:{source.get('type')}" for source in objects(body.get("data_sources"))]
        return super().offered_names(body) + searched

    def read(self, request: AgentRequest, body: Document) -> ModelRequest:
        model_request = replace(super().read(request, body), query=dict(parse_qsl(request.query)))
        # The deployment decides which model answers, whatever the body says.
        named = _DEPLOYMENT.search(request.path)
        return replace(model_request, model=unquote(named[1])) if named else model_request

    def live_body(self, model_request: ModelRequest, cap: int | None, *, is_priced: bool) -> LiveBody:
        is_older = "2" < model_request.query.get("api-version", "") < _NEWER_FIELDS_SINCE
        if is_older and cap and not model_request.token_limit:
            capped = model_request.body | {"max_tokens": cap}
            model_request = replace(model_request, body=capped, token_limit=cap)
        live = super().live_body(model_request, cap, is_priced=is_priced and not is_older)
        return replace(live, with_max_tokens=None)


class AzureOpenAi(Provider):
    title = "Azure OpenAI"
    apis = (AzureChatApi, ResponsesApi)
    url_variables = {_ENDPOINT: "azure"}
    key_variables = ("AZURE_OPENAI_API_KEY",)
    hosts = {r"[a-z0-9-]+\.(?:openai|cognitiveservices|services\.ai)\.azure\.(?:com|us|cn)": ""}
    url_argument = "azure_endpoint={}"
    response_headers = ("apim-request-id", "x-ms-")

    def environment(self, trial_url: str, environ: Environ, *, is_recorded: bool) -> dict[str, str]:
        # Agents and libraries choose Azure because these variables are set, so others must not get them.
        if not first_set(environ, _ENDPOINT):
            return {}
        given = super().environment(trial_url, environ, is_recorded=is_recorded)
        if is_recorded and not first_set(environ, "OPENAI_API_KEY", "OPENAI_API_TYPE"):
            # With a dummy key for OpenAI too, the openai module could not tell which of the two is meant.
            given["OPENAI_API_TYPE"] = "azure"
        return given

    def claims(self, request: AgentRequest) -> bool:
        # Node's AzureOpenAI reads OPENAI_BASE_URL before its own variable.
        return "api-key" in request.headers or "api-version" in parse_qs(request.query)

    def url(self, request: AgentRequest, variable: str, environ: Environ) -> str:
        if not (endpoint := first_set(environ, _ENDPOINT)):
            message = (
                f"The agent's model call is for Azure OpenAI, and {_ENDPOINT} is not set, so it was not "
                f"sent. Export {_ENDPOINT} with the address of your resource."
            )
            raise not_configured(message)
        return f"{endpoint.rstrip('/')}/{'' if variable == _ENDPOINT else 'openai/'}{request.path}"

    def advice_for_crash(self, message: str) -> str | None:
        if "baseURL and endpoint are mutually exclusive" not in message:
            return None
        return (
            "Node's AzureOpenAI refuses an `endpoint` while OPENAI_BASE_URL is set, as it is in a trial. "
            f"Give it {{ baseURL: null, endpoint: process.env.{_ENDPOINT} }}, and export that variable."
        )
