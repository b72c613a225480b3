"""OpenAI's Chat Completions API, which many other providers serve too."""

import json
import re
import time
from base64 import b64encode

from portal.gateway.replies import member
from replays.engine.model_proxy.apis import sse
from replays.engine.model_proxy.apis.gemini import NO_SIGNATURE
from replays.engine.model_proxy.apis.interface import (
    RECORDED_ID_MARK,
    Document,
    EarlyStop,
    LiveBody,
    ModelApi,
    ModelOutput,
    ModelRequest,
    StreamedCall,
    arguments_text,
    objects,
    positive_int,
    read_messages,
    required_list,
    user_parts,
)
from replays.engine.model_proxy.apis.openai_responses import ResponsesApi
from replays.engine.model_proxy.apis.openai_shared import OpenAiResponse, functions_in, tool_names
from replays.engine.model_proxy.apis.provider import Environ, Provider
from replays.engine.trial_server.http import AgentRequest, ServiceResponse, json_object, json_response

# A recorded answer costs nothing, but agents read these figures without checking that they exist.
_USAGE = {"prompt_tokens": 0, "completion_tokens": 0, "total_tokens": 0}
_EARLY_STOPS: dict[str, EarlyStop] = {
    **dict.fromkeys(("length", "max_tokens", "model_length"), "limit"),
    "content_filter": "filter",
}


class ChatResponse(OpenAiResponse):
    def read_body(self, body: bytes) -> None:
        self._read(json_object(body), body)

    def read_event(self, event: bytes) -> bool:
        document = json_object(data := sse.data_of(event))
        if data == b"[DONE]" or document.get("type") == "error":
            # A gateway may send [DONE] after a stream broke off, so only a finish reason shows that an
            # answer is whole.
            self.is_whole |= not self.has_answer
            self.is_over = True
        self._read(document, data, event)
        return bool(document.get("usage")) and document.get("choices") == []

    def _read(self, document: Document, text: bytes, event: bytes = b"") -> None:
        if document.get("usage"):
            self._read_usage(text)
        self._read_error(document, event)
        for choice in objects(document.get("choices")):
            self.has_answer = True
            if not choice.get("index"):
                self._read_choice(choice)

    def _read_choice(self, choice: Document) -> None:
        if finish := choice.get("finish_reason"):
            self.is_whole, self.stopped_by = True, _EARLY_STOPS.get(str(finish))
        if choice.get("error") or finish == "error":
            self._note(choice.get("error"))
        said = choice.get("delta") or choice.get("message")
        self._add_text(member(said, "content") or member(said, "refusal"))
        has_parts = isinstance(content := member(said, "content"), list) and bool(content)
        self._has_other |= has_parts or bool(member(said, "audio") or member(said, "images"))
        older = [{"function": function}] if (function := member(said, "function_call")) else []
        for place, call in enumerate(objects(member(said, "tool_calls")) or older):
            whole = self._calls.setdefault(str(call.get("index", place)), StreamedCall(arguments=""))
            if isinstance(name := member(call, "function", "name"), str):
                whole.name += name
            if isinstance(piece := member(call, "function", "arguments"), str):
                whole.pieces.append(piece)


class ChatApi(ModelApi):
    name = "chat"
    path = re.compile(r"(?:^|/)chat/completions$")

    def offered_names(self, body: Document) -> list[str]:
        return tool_names(body)

    def read(self, request: AgentRequest, body: Document) -> ModelRequest:
        items = required_list(body, "messages")
        limits = (positive_int(body.get(key)) for key in ("max_completion_tokens", "max_tokens"))
        return ModelRequest(
            api=self,
            body=body,
            model=str(body.get("model") or ""),
            streamed=body.get("stream") is True,
            items=items,
            messages=read_messages(items),
            functions=functions_in(body),
            token_limit=max(filter(None, limits), default=None),
            attachments=list(user_parts(items)),
        )

    def recorded(self, model_request: ModelRequest, answer: ModelOutput, number: int) -> ServiceResponse:
        head = {
            "id": f"chatcmpl{RECORDED_ID_MARK}{number}",
            "created": int(time.time()),
            "model": model_request.model,
        }
        message: Document = {"role": "assistant", "content": answer.content}
        calls, finish = _tool_calls(answer, model_request.model), "stop"
        if calls and model_request.body.get("functions"):
            message[finish := "function_call"] = calls[0]["function"]
        elif calls:
            message[finish := "tool_calls"] = calls
        if not model_request.streamed:
            choice = {"index": 0, "message": message, "finish_reason": finish}
            return json_response({**head, "object": "chat.completion", "choices": [choice], "usage": _USAGE})
        if finish == "tool_calls":
            message[finish] = [{"index": index, **call} for index, call in enumerate(calls)]
        chunks: list[Document] = [
            {"choices": [{"index": 0, "delta": message, "finish_reason": None}]},
            {"choices": [{"index": 0, "delta": {}, "finish_reason": finish}]},
        ]
        if member(model_request.body, "stream_options", "include_usage"):
            chunks.append({"choices": [], "usage": _USAGE})
        lines = [json.dumps({**head, "object": "chat.completion.chunk", **chunk}) for chunk in chunks]
        return sse.data_stream([*lines, "[DONE]"])

    def live_body(self, model_request: ModelRequest, cap: int | None, *, is_priced: bool) -> LiveBody:
        body, limit = dict(model_request.body), model_request.token_limit or cap
        if cap and not model_request.token_limit:
            body["max_completion_tokens"] = cap
        # A stream reports its usage only when asked to.
        asks = member(body, "stream_options", "include_usage")
        if adds_usage := model_request.streamed and is_priced and not asks:
            options = body.get("stream_options")
            body["stream_options"] = {**(options if isinstance(options, dict) else {}), "include_usage": True}
        lacks_older = cap and not positive_int(body.get("max_tokens"))
        return LiveBody(
            body=body,
            output_tokens=(limit or 0) * (positive_int(body.get("n")) or 1),
            adds_usage=adds_usage,
            with_max_tokens=body | {"max_tokens": limit} if lacks_older else None,
        )

    def new_response(self) -> ChatResponse:
        return ChatResponse()


def _tool_calls(answer: ModelOutput, model: str) -> list[Document]:
    calls: list[Document] = [
        {"id": call.call_id, "type": "function"}
        | {"function": {"name": call.name, "arguments": arguments_text(call)}}
        for call in answer.requests
    ]
    if calls and "gemini" in model:
        # Gemini asks for its thought signatures in this API too.
        calls[0]["extra_content"] = {"google": {"thought_signature": NO_SIGNATURE}}
    return calls


class OpenAi(Provider):
    title = "OpenAI"
    apis = (ChatApi, ResponsesApi)
    # The second is the older name, which LangChain and LiteLLM read.
    url_variables = {"OPENAI_BASE_URL": "v1", "OPENAI_API_BASE": "openai-api-base"}
    key_variables = ("OPENAI_API_KEY",)
    hosts = {r"(?:[a-z]{2}\.)?api\.openai\.com": "/v1"}
    default_url = "https://api.openai.com/v1"
    # Other providers' keys begin with "sk-" too. OpenAI's older keys hold its name in base64.
    key_shape = re.compile(rf"sk-(?:proj|svcacct|admin|None)-|sk-.*{b64encode(b'OpenAI').decode()}")
    response_headers = ("openai-",)

    def environment(self, trial_url: str, environ: Environ, *, is_recorded: bool) -> dict[str, str]:
        # The Agents SDK exports traces to OpenAI, whatever the base URL is.
        no_export = {"OPENAI_AGENTS_DISABLE_TRACING": "1"}
        return super().environment(trial_url, environ, is_recorded=is_recorded) | no_export


class OpenAiCompatible(Provider):
    """Providers whose base URL is set in code, so that only the prefix brings their calls to the trial."""

    title = "an OpenAI-compatible provider"
    apis = (ChatApi, ResponsesApi)
    url_variables = {}
    key_variables = ("OPENROUTER_API_KEY",)
    hosts = {
        r"(?:eu\.)?openrouter\.ai": "/api/v1",
        r"api\.groq\.com": "/openai/v1",
        r"api\.fireworks\.ai": "/inference/v1",
        r"api\.deepinfra\.com": "/v1/openai",
        r"api\.cohere\.(?:ai|com)": "/compatibility/v1",
        r"api\.z\.ai": "/api/paas/v4",
        r"dashscope(?:-intl|-us)?\.aliyuncs\.com": "/compatible-mode/v1",
        r"models\.github\.ai": "/inference",
        r"api\.perplexity\.ai": "",
        r"api\.(?:together\.(?:ai|xyz)|deepseek\.com|moonshot\.(?:ai|cn))": "/v1",
        r"api\.(?:x|mistral|cerebras|sambanova)\.ai": "/v1",
        r"ai-gateway\.vercel\.sh|router\.huggingface\.co|integrate\.api\.nvidia\.com": "/v1",
        r"bedrock-mantle\.[a-z0-9-]+\.api\.aws": "/v1",
    }
