"""Amazon Bedrock's Converse API.

A signature covers the address that the agent called, which is the trial's, so a live call is signed again.
That uses only the keys in the agent's own environment. Neither the agent nor the proxy looks for others.
"""

import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any
from urllib.parse import unquote

from portal.gateway.replies import member
from portal.traces.payloads import definitions_in
from portal.traces.values import mapping
from replays.engine.model_proxy.apis import aws
from replays.engine.model_proxy.apis.anthropic_messages import TOOL_PROMPT_TOKENS, MessagesApi
from replays.engine.model_proxy.apis.interface import (
    Document,
    EarlyStop,
    LiveBody,
    ModelApi,
    ModelOutput,
    ModelRequest,
    ModelResponse,
    StreamedCall,
    arguments_text,
    objects,
    positive_int,
    required_list,
    tokens_in,
    user_parts,
    with_system,
)
from replays.engine.model_proxy.apis.provider import DUMMY_KEY, Environ, Provider, first_set, not_configured
from replays.engine.spending import ItemizedUsage
from replays.engine.trial_server.http import AgentRequest, ServiceResponse, json_object, json_response

_PATH = re.compile(r"(?:^|/)model/(.+)/converse(-stream)?$")
_REGION = r"[a-z]{2,4}(?:-[a-z]+)+-\d+"
_SIGNER = re.compile(rf"AWS4-HMAC-SHA256 Credential=([^/]+)/\d+/(({_REGION})/[a-z-]+)/")
# The body may gain a token limit, so the agent's hash of it goes too.
_SIGNATURE_HEADERS = ("authorization", "x-amz-date", "x-amz-security-token", "x-amz-content-sha256")
_API_KEY = "AWS_BEARER_TOKEN_BEDROCK"
_EARLY_STOPS: dict[str, EarlyStop] = {
    **dict.fromkeys(("max_tokens", "model_context_window_exceeded"), "limit"),
    **dict.fromkeys(("guardrail_intervened", "content_filtered"), "filter"),
    **dict.fromkeys(("malformed_model_output", "malformed_tool_use"), "broken"),
}
_CACHE_COUNTS = ("cacheReadInputTokens", "cacheWriteInputTokens")
_NO_COST = {"usage": {"inputTokens": 0, "outputTokens": 0, "totalTokens": 0}, "metrics": {"latencyMs": 0}}


class ConverseResponse(ModelResponse):
    stream_type = aws.EVENT_STREAM

    def events(self, chunks: Iterable[bytes]) -> Iterator[bytes]:
        return aws.split_frames(chunks)

    def is_keep_alive(self, event: bytes) -> bool:
        return False

    def read_body(self, body: bytes) -> None:
        document = json_object(body)
        self.has_answer = isinstance(blocks := member(document, "output", "message", "content"), list)
        for index, block in enumerate(objects(blocks)):
            self._read_block(str(index), block)
        self.stopped_by = _EARLY_STOPS.get(str(document.get("stopReason")))
        self._read_usage(document.get("usage"))

    def read_event(self, event: bytes) -> bool:
        headers, payload = aws.read_frame(event) or ({}, b"")
        document, name = json_object(payload), headers.get(":event-type")
        if headers.get(":message-type") != "event":
            is_refused = headers.get(":exception-type") == "validationException"
            self._note_error(document, "invalid_request" if is_refused else None)
        elif name in ("contentBlockStart", "contentBlockDelta"):
            block = mapping(document.get("start") or document.get("delta"))
            self._read_block(str(document.get("contentBlockIndex")), block)
        elif name == "messageStop":
            self.has_answer = self.is_whole = True
            self.stopped_by = _EARLY_STOPS.get(str(document.get("stopReason")))
        elif name == "metadata":
            self._read_usage(document.get("usage"))
        self.is_over = self.has_error or (name == "metadata" and self.is_whole)
        return False

    def _read_block(self, index: str, block: Document) -> None:
        self._add_text(block.get("text"))
        use = mapping(block.get("toolUse"))
        if "name" in use:
            self._calls[index] = StreamedCall(str(use["name"]), use.get("input", {}))
        elif index in self._calls and isinstance(use.get("input"), str):
            self._calls[index].pieces.append(use["input"])
        self._has_other |= bool(block.keys() - {"text", "toolUse", "reasoningContent"})

    def _read_usage(self, usage: Any) -> None:
        self.usage = ItemizedUsage(
            # `inputTokens` leaves out what was read from the cache or written to it.
            input_tokens=tokens_in(usage, "inputTokens", *_CACHE_COUNTS),
            output_tokens=tokens_in(usage, "outputTokens"),
            cached_tokens=tokens_in(usage, _CACHE_COUNTS[0]),
            cache_write_tokens=tokens_in(usage, _CACHE_COUNTS[1]),
        )


class ConverseApi(ModelApi):
    name = "converse"
    path = _PATH
    counting_path = re.compile(r"/count-tokens$")
    call_id = re.compile(r"[A-Za-z0-9_-]{1,64}")

    def offered_names(self, body: Document) -> list[str]:
        names = []
        for tool in objects(member(body, "toolConfig", "tools")):
            if "toolSpec" in tool:
                names.append(str(member(tool, "toolSpec", "name")))
            elif "cachePoint" not in tool:
                names.append(f"hosted:{member(tool, 'systemTool', 'name')}")
        # Claude takes tools in its own form too, beside these or through InvokeModel.
        for holder in (body, mapping(body.get("additionalModelRequestFields"))):
            names += MessagesApi().offered_names(holder)
        return list(dict.fromkeys(names))

    def read(self, request: AgentRequest, body: Document) -> ModelRequest:
        called = _PATH.search(request.path)
        assert called
        model = unquote(called[1])
        is_stored_prompt = ":prompt/" in model
        items = [] if is_stored_prompt and "messages" not in body else required_list(body, "messages")
        not_attached = {"toolResult", "cachePoint"}
        return ModelRequest(
            api=self,
            body=body,
            model=model,
            streamed=bool(called[2]),
            items=items,
            messages=with_system(body.get("system"), items),
            functions=definitions_in(objects(member(body, "toolConfig", "tools"))),
            token_limit=positive_int(member(body, "inferenceConfig", "maxTokens")),
            attachments=[part for part in user_parts(items) if not_attached.isdisjoint(part)],
            has_stored_tools=is_stored_prompt,
        )

    def recorded(self, model_request: ModelRequest, answer: ModelOutput, number: int) -> ServiceResponse:
        stop = {"stopReason": "tool_use" if answer.requests else "end_turn"}
        if model_request.streamed:
            events = [*_block_events(answer), ("messageStop", stop), ("metadata", _NO_COST)]
            frames = b"".join(aws.write_frame(name, payload) for name, payload in events)
            return ServiceResponse(frames, 200, {"Content-Type": aws.EVENT_STREAM})
        blocks: list[Document] = [{"text": answer.content}] if answer.content else []
        blocks += [
            {"toolUse": {"toolUseId": call.call_id, "name": call.name, "input": call.arguments}}
            for call in answer.requests
        ]
        return json_response(
            {"output": {"message": {"role": "assistant", "content": blocks}}} | stop | _NO_COST
        )

    def live_body(self, model_request: ModelRequest, cap: int | None, *, is_priced: bool) -> LiveBody:
        body = model_request.body
        if cap and not model_request.token_limit:
            body = body | {"inferenceConfig": mapping(body.get("inferenceConfig")) | {"maxTokens": cap}}
        added = TOOL_PROMPT_TOKENS if body.get("toolConfig") else 0
        return LiveBody(
            body=body,
            output_tokens=model_request.token_limit or cap or 0,
            added_input_tokens=None if model_request.has_stored_tools else added,
            writes_cache='"cachePoint"' in json.dumps(body),
        )

    def new_response(self) -> ConverseResponse:
        return ConverseResponse()

    def error(self, status: int, code: str, message: str) -> ServiceResponse:
        response = json_response({"message": message}, status)
        return replace(response, headers={**response.headers, "x-amzn-errortype": code})


def _block_events(answer: ModelOutput) -> Iterator[tuple[str, Document]]:
    yield "messageStart", {"role": "assistant"}
    if answer.content:
        yield "contentBlockDelta", {"contentBlockIndex": 0, "delta": {"text": answer.content}}
        yield "contentBlockStop", {"contentBlockIndex": 0}
    for index, call in enumerate(answer.requests, 1 if answer.content else 0):
        place = {"contentBlockIndex": index}
        yield (
            "contentBlockStart",
            {**place, "start": {"toolUse": {"toolUseId": call.call_id, "name": call.name}}},
        )
        yield "contentBlockDelta", {**place, "delta": {"toolUse": {"input": arguments_text(call)}}}
        yield "contentBlockStop", place


class Bedrock(Provider):
    title = "Bedrock"
    apis = (ConverseApi,)
    url_variables = {"AWS_ENDPOINT_URL_BEDROCK_RUNTIME": "bedrock"}
    # boto3 sends an API key only over HTTPS. So the agent signs its call, and the proxy puts the key in.
    withheld_variables = (_API_KEY,)
    hosts = {rf"bedrock-runtime(?:-fips)?\.{_REGION}\.(?:amazonaws\.com|api\.aws)": ""}
    url_argument = "endpoint_url={}"
    response_headers = ("x-amzn-",)

    def environment(self, trial_url: str, environ: Environ, *, is_recorded: bool) -> dict[str, str]:
        given = super().environment(trial_url, environ, is_recorded=is_recorded)
        given["AWS_EC2_METADATA_DISABLED"] = "true"
        if not _keys(environ):
            # Keys in the environment come first, so with these a client asks no profile, process or service.
            given |= dict.fromkeys(("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"), DUMMY_KEY)
        if is_recorded and not first_set(environ, "AWS_DEFAULT_REGION"):
            given["AWS_DEFAULT_REGION"] = first_set(environ, "AWS_REGION") or "us-east-1"
        return given

    def default_destination(self, request: AgentRequest, variable: str, environ: Environ) -> str:
        if for_all_services := first_set(environ, "AWS_ENDPOINT_URL"):
            return f"{for_all_services.rstrip('/')}/{request.path}"
        signer = _signer(request)
        region = signer[3] if signer else first_set(environ, "AWS_DEFAULT_REGION", "AWS_REGION")
        if not re.fullmatch(_REGION, region):
            raise not_configured("A call with a Bedrock API key does not name its region. Export AWS_REGION.")
        return f"https://bedrock-runtime.{region}.amazonaws.com/{request.path}"

    def check_credentials(self, request: AgentRequest, environ: Environ) -> None:
        if first_set(environ, _API_KEY) or request.headers.get("authorization", "").startswith("Bearer "):
            return
        signer, keys = _signer(request), _keys(environ)
        # A call that was signed with other keys must not be made in the name of these.
        if not (signer and keys and signer[1] == keys.key_id):
            raise not_configured(
                "A live call to Bedrock needs the agent's AWS keys in the environment, to be signed again. "
                'Run eval "$(aws configure export-credentials --format env)", or export '
                f"{_API_KEY}, and let the client read them from there."
            )

    def authorized(
        self, request: AgentRequest, url: str, headers: dict[str, str], body: bytes, environ: Environ
    ) -> dict[str, str]:
        if request.headers.get("authorization", "").startswith("Bearer "):
            return headers
        kept = {name: value for name, value in headers.items() if name not in _SIGNATURE_HEADERS}
        if api_key := first_set(environ, _API_KEY):
            return kept | {"authorization": f"Bearer {api_key}"}
        signer, keys = _signer(request), _keys(environ)
        assert signer and keys
        return aws.signed(request.method, url, kept, body, keys, signer[2], datetime.now(UTC))

    def advice_for_crash(self, message: str) -> str | None:
        if "Bearer authorization requires an HTTPS endpoint" not in message:
            return None
        return (
            f"boto3 sends {_API_KEY} only over HTTPS, and the trial serves HTTP. Export it before the "
            "replay, and do not let the agent set it under in_test(). The trial adds it to each live call."
        )


def _signer(request: AgentRequest) -> re.Match[str] | None:
    """The id of the key that the agent signed with, the scope, and the region in the scope."""
    return _SIGNER.match(request.headers.get("authorization", ""))


def _keys(environ: Environ) -> aws.AwsKeys | None:
    names = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN")
    keys = aws.AwsKeys(*(first_set(environ, name) for name in names))
    return keys if keys.key_id and keys.secret else None
