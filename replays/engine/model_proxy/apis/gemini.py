"""Gemini's generateContent API. It takes each field's name in camel case or with underscores."""

import json
import re
from base64 import b64encode
from typing import Any
from urllib.parse import parse_qsl, unquote

from portal.gateway.replies import member
from portal.traces.payloads import definitions_in
from portal.traces.values import first_of, mapping
from replays.engine.model_proxy.apis import sse
from replays.engine.model_proxy.apis.interface import (
    RECORDED_ID_MARK,
    Document,
    EarlyStop,
    LiveBody,
    ModelApi,
    ModelOutput,
    ModelRequest,
    ModelResponse,
    StreamedCall,
    objects,
    positive_int,
    tokens_in,
    user_parts,
    with_system,
)
from replays.engine.model_proxy.apis.provider import Provider
from replays.engine.spending import ItemizedUsage
from replays.engine.trial_server.http import (
    AgentRequest,
    BadRequest,
    ServiceResponse,
    json_object,
    json_or_none,
    json_response,
)

# Gemini 3 refuses a turn whose function call has no thought signature. Google documents this stand-in for
# a call that the model did not write, so a recorded answer carries it into a live request.
NO_SIGNATURE = "skip_thought_signature_validator"

_PATH = re.compile(r"([^/]+)(?::|%3A)(generateContent|streamGenerateContent)$")
_NO_USAGE = {"promptTokenCount": 0, "candidatesTokenCount": 0, "totalTokenCount": 0}
# A result must be an object, so frameworks put any other value under a key of their choice.
_RESULT_WRAPPERS = ({"result"}, {"output"}, {"return_value"}, {"name", "content"})
_BROKEN = ("MALFORMED_", "UNEXPECTED_TOOL_CALL", "TOO_MANY_TOOL_CALLS", "MISSING_THOUGHT_SIGNATURE")


class GeminiResponse(ModelResponse):
    """A stream has no last event. Each event is a whole response, with the next piece of the answer."""

    def __init__(self) -> None:
        super().__init__()
        self._counts: Any = None

    def read_body(self, body: bytes) -> None:
        # Without alt=sse, a stream is one JSON list.
        given = json_or_none(body)
        for document in objects(given if isinstance(given, list) else [given]):
            self._read(document)
        self._read_usage()

    def read_event(self, event: bytes) -> bool:
        # An error in the middle of a stream is plain JSON, and no event.
        for document in objects([json_or_none(sse.data_of(event) or event)]):
            self._read(document)
        if self.is_whole:
            self._read_usage()
        return False

    def _read(self, document: Document) -> None:
        if error := document.get("error"):
            self._note_error(error, str(member(error, "status") or "").lower())
        if member(document, "promptFeedback", "blockReason"):
            self.has_answer = self.is_whole = True
            self.stopped_by = "filter"
        self._counts = document.get("usageMetadata") or self._counts
        for candidate in objects(document.get("candidates")):
            self.has_answer = True
            if not candidate.get("index"):
                self._read_candidate(candidate)

    def _read_candidate(self, candidate: Document) -> None:
        if reason := candidate.get("finishReason"):
            self.is_whole, self.stopped_by = True, _early_stop(str(reason))
        for part in objects(member(candidate, "content", "parts")):
            if name := member(part, "functionCall", "name"):
                arguments = part["functionCall"].get("args") or {}
                self._calls[str(len(self._calls))] = StreamedCall(str(name), arguments)
            elif not part.get("thought"):
                self._add_text(part.get("text"))
                self._has_other |= bool(part.keys() - {"text", "thought", "thoughtSignature"})

    def _read_usage(self) -> None:
        read = tokens_in(self._counts, "promptTokenCount", "toolUsePromptTokenCount")
        # Thinking is billed as output. A count of zero is left out.
        written = tokens_in(self._counts, "candidatesTokenCount", "thoughtsTokenCount")
        total = tokens_in(self._counts, "totalTokenCount")
        if read is not None and total is not None:
            written = max(written or 0, total - read)
        self.usage = ItemizedUsage(
            input_tokens=read,
            output_tokens=written,
            cached_tokens=tokens_in(self._counts, "cachedContentTokenCount"),
            thinking_tokens=tokens_in(self._counts, "thoughtsTokenCount"),
        )


def _early_stop(reason: str) -> EarlyStop | None:
    if reason in ("STOP", "FINISH_REASON_UNSPECIFIED"):
        return None
    if reason in ("MAX_TOKENS", "CONTINUATION"):
        return "limit"
    return "broken" if reason.startswith(_BROKEN) else "filter"


class GeminiApi(ModelApi):
    name = "gemini"
    path = _PATH
    counting_path = re.compile(r":countTokens$")

    def offered_names(self, body: Document) -> list[str]:
        names = []
        for tool in _listed(body.get("tools")):
            if "type" in tool:
                # The Interactions API, which is forwarded like any other endpoint, has this form.
                names.append(
                    str(tool.get("name") if tool["type"] == "function" else f"hosted:{tool['type']}")
                )
                continue
            for key, value in tool.items():
                if _underscored(key) == "function_declarations":
                    names += [str(function.get("name")) for function in _listed(value)]
                elif value is not None:
                    names.append(f"hosted:{_underscored(key)}")
        return list(dict.fromkeys(names))

    def read(self, request: AgentRequest, body: Document) -> ModelRequest:
        if not isinstance(body.get("contents"), list | dict):
            raise BadRequest("`contents` must be a list.")
        items = [
            {"role": content.get("role") or "user", "parts": _listed(content.get("parts"))}
            for content in _listed(body["contents"])
        ]
        called = _PATH.search(request.path)
        assert called
        is_cached = bool(_field(body, "cachedContent"))
        return ModelRequest(
            api=self,
            body=body,
            model=unquote(called[1]),
            streamed=called[2] == "streamGenerateContent",
            items=items,
            messages=with_system(_listed(member(_field(body, "systemInstruction"), "parts")), items),
            functions=definitions_in(_listed(body.get("tools"))),
            token_limit=positive_int(_field(_field(body, "generationConfig"), "maxOutputTokens")),
            attachments=[part for part in user_parts(items, "parts") if not _field(part, "functionResponse")],
            has_stored_tools=is_cached,
            has_stored_history=is_cached,
            query=dict(parse_qsl(request.query)),
        )

    def recorded(self, model_request: ModelRequest, answer: ModelOutput, number: int) -> ServiceResponse:
        calls: list[Document] = [
            {"functionCall": {"id": call.call_id, "name": call.name, "args": call.arguments}}
            for call in answer.requests
        ]
        if calls:
            calls[0]["thoughtSignature"] = b64encode(NO_SIGNATURE.encode()).decode()
        text = [{"text": answer.content or ""}] if answer.content or not calls else []
        candidate = {"index": 0, "content": {"role": "model", "parts": text + calls}, "finishReason": "STOP"}
        document = {
            "responseId": f"resp{RECORDED_ID_MARK}{number}",
            "modelVersion": model_request.model,
            "candidates": [candidate],
            "usageMetadata": _NO_USAGE,
        }
        if model_request.query.get("alt") == "sse":
            return sse.data_stream([json.dumps(document)])
        return json_response([document] if model_request.streamed else document)

    def live_body(self, model_request: ModelRequest, cap: int | None, *, is_priced: bool) -> LiveBody:
        body = model_request.body
        config = mapping(_field(body, "generationConfig"))
        if cap and not model_request.token_limit:
            kept = {key: value for key, value in config.items() if key != "max_output_tokens"}
            key = "generation_config" if "generation_config" in body else "generationConfig"
            body = body | {key: kept | {"maxOutputTokens": cap}}
        answers = positive_int(_field(config, "candidateCount")) or 1
        return LiveBody(
            body=body,
            output_tokens=(model_request.token_limit or cap or 0) * answers,
            added_input_tokens=None if model_request.has_stored_history else 0,
        )

    def bare_result(self, text: str) -> str | None:
        wrapper = json_object(text)
        if set(wrapper) not in _RESULT_WRAPPERS:
            return None
        result = next(value for key, value in wrapper.items() if key != "name")
        return result if isinstance(result, str) else json.dumps(result)

    def new_response(self) -> GeminiResponse:
        return GeminiResponse()

    def error(self, status: int, code: str, message: str) -> ServiceResponse:
        return json_response({"error": {"code": status, "status": code, "message": message}}, status)


def _underscored(name: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower()


def _field(holder: Any, name: str) -> Any:
    return first_of(mapping(holder), name, _underscored(name))


def _listed(value: Any) -> list[Document]:
    """The API takes a single object in place of a list of one."""
    return objects([value] if isinstance(value, dict) else value)


class Gemini(Provider):
    title = "Gemini"
    apis = (GeminiApi,)
    url_variables = {"GOOGLE_GEMINI_BASE_URL": "gemini"}
    key_variables = ("GEMINI_API_KEY", "GOOGLE_GENERATIVE_AI_API_KEY")
    hosts = {r"generativelanguage\.googleapis\.com": ""}
    url_argument = 'http_options={{"base_url": {}}}'
    default_url = "https://generativelanguage.googleapis.com"
    # An API key in its older or newer form, or an OAuth token.
    key_shape = re.compile(r"AIza|AQ\.|ya29\.")


class VertexAi(Provider):
    """Its clients sign in at Google before they call a model, which a sealed trial does not let them."""

    title = "Vertex AI"
    apis = (GeminiApi,)
    url_variables = {}
    hosts = {r"(?:[a-z0-9-]+-)?aiplatform(?:\.[a-z]+\.rep)?\.googleapis\.com": ""}

    def advice(self, base_url: str) -> str:
        return (
            "Have the client use the Gemini API in a replay: export GOOGLE_GENAI_USE_VERTEXAI=false and "
            "GOOGLE_GENAI_USE_ENTERPRISE=false, and GEMINI_API_KEY for live answers."
        )
