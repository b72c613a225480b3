"""A scripted provider that speaks every model API that a trial serves: real HTTP on loopback, and no model.

    with ScriptedModel(Said("Hello.")) as model:
        monkeypatch.setenv("ANTHROPIC_BASE_URL", model.root)

The path of a request decides the format of the answer. A stream brings its text and arguments in pieces.
"""

import json
from base64 import b64encode
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import count

from replays.engine.model_proxy.apis import aws
from tests.support.provider import Answer, ScriptedProvider, _Handler

SIGNATURE = b64encode(b"signed by the scripted provider").decode()
_ids = count(1)


@dataclass
class Said:
    text: str = ""
    # Each is a tool's name with its arguments.
    calls: list = field(default_factory=list)
    thinking: str = ""
    # "limit" or "filter".
    stopped_by: str | None = None
    # `cached` and `cache_writes` are among the input tokens, and `thought` among the output tokens.
    input: int = 100
    output: int = 5
    cached: int = 0
    cache_writes: int = 0
    thought: int = 0
    # A stream ends after half of its events: "silently", or with an "error".
    breaks: str | None = None

    @property
    def uses(self):
        return [(f"live_{next(_ids)}", name, arguments) for name, arguments in self.calls]

    def reason(self, end, call, limit, filter):
        return {"limit": limit, "filter": filter}.get(self.stopped_by) or (call if self.calls else end)


class ScriptedModel(ScriptedProvider):
    """Set `answer` to a Said, an Answer, or a function from the request's body to either."""

    def __enter__(self):
        super().__enter__()
        self._server.RequestHandlerClass = _AnyApi
        self.root, self.paths = self.url.removesuffix("/v1"), []
        return self


class _AnyApi(_Handler):
    def do_POST(self):
        provider = self.server.provider
        with suppress(ConnectionError):
            raw = self.rfile.read(int(self.headers.get("Content-Length", 0))) or b"{}"
            provider.paths.append(self.path)
            said = provider._receive(raw, self.headers)
            self._write(_written(said, self.path, json.loads(raw)) if isinstance(said, Said) else said)

    do_GET = do_POST


def _written(said, path, body):
    formats = {
        "/chat/completions": _chat,
        "/responses": _responses,
        "/messages": _messages,
        "enerateContent": _gemini,
        "/converse": _converse,
    }
    write = next(write for mark, write in formats.items() if mark in path)
    whole, events, error = write(said, body)
    if not (body.get("stream") or "stream" in path):
        return Answer(whole)
    if said.breaks:
        events = events[: len(events) // 2] + ([error] if said.breaks == "error" else [])
    kind = aws.EVENT_STREAM if write is _converse else "text/event-stream"
    return Answer(wire=[f"HTTP/1.0 200 OK\r\nContent-Type: {kind}\r\n\r\n".encode(), *events])


def _halves(text):
    return [text[: len(text) // 2], text[len(text) // 2 :]] if text else []


def _data(document):
    return f"data: {json.dumps(document)}\r\n\r\n".encode()


def _typed(kind, **fields):
    return f"event: {kind}\n".encode() + _data({"type": kind, **fields})


def _chat(said, body):
    head = {"id": "chatcmpl-live", "created": 1, "model": body.get("model")}
    calls = [
        {"id": id, "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}
        for id, name, arguments in said.uses
    ]
    usage = {"prompt_tokens": said.input, "completion_tokens": said.output}
    usage |= {
        "total_tokens": said.input + said.output,
        "prompt_tokens_details": {"cached_tokens": said.cached, "cache_write_tokens": said.cache_writes},
        "completion_tokens_details": {"reasoning_tokens": said.thought},
    }
    finish = said.reason("stop", "tool_calls", "length", "content_filter")
    message = {"role": "assistant", "content": said.text or None} | ({"tool_calls": calls} if calls else {})
    choice = {"index": 0, "message": message, "finish_reason": finish}
    deltas = [{"role": "assistant"}, *({"content": piece} for piece in _halves(said.text))]
    for index, call in enumerate(calls):
        first, second = _halves(call["function"]["arguments"])
        begun = call | {"index": index, "function": call["function"] | {"arguments": first}}
        deltas += [
            {"tool_calls": [each]} for each in (begun, {"index": index, "function": {"arguments": second}})
        ]
    chunks = [{"choices": [{"index": 0, "delta": delta, "finish_reason": None}]} for delta in deltas]
    chunks.append({"choices": [{"index": 0, "delta": {}, "finish_reason": finish}]})
    if (body.get("stream_options") or {}).get("include_usage"):
        chunks.append({"choices": [], "usage": usage})
    events = [_data({**head, "object": "chat.completion.chunk", **chunk}) for chunk in chunks]
    whole = {**head, "object": "chat.completion", "choices": [choice], "usage": usage}
    return whole, [*events, b"data: [DONE]\n\n"], _data({"error": {"code": "server_error"}})


def _responses(said, body):
    output = []
    if said.thinking:
        output.append({"type": "reasoning", "id": "rs_live", "summary": [], "encrypted_content": SIGNATURE})
    if said.text:
        content = [{"type": "output_text", "text": said.text, "annotations": []}]
        message = {"id": f"msg_{next(_ids)}", "role": "assistant", "status": "completed", "content": content}
        output.append({"type": "message", **message})
    output += [
        {
            "type": "function_call",
            "id": f"fc_{id}",
            "call_id": id,
            "name": name,
            "arguments": json.dumps(given),
        }
        for id, name, given in said.uses
    ]
    cut = said.reason(None, None, "max_output_tokens", "content_filter")
    whole = {
        "id": f"resp_{next(_ids)}",
        "object": "response",
        "created_at": 1,
        "model": body.get("model"),
        "output": output,
        "tools": [],
        "tool_choice": "auto",
        "parallel_tool_calls": True,
        "status": "incomplete" if cut else "completed",
        "incomplete_details": cut and {"reason": cut},
        "usage": {
            "input_tokens": said.input,
            "input_tokens_details": {"cached_tokens": said.cached, "cache_write_tokens": said.cache_writes},
            "output_tokens": said.output,
            "output_tokens_details": {"reasoning_tokens": said.thought},
            "total_tokens": said.input + said.output,
        },
    }
    events = [_typed("response.created", response=whole | {"output": [], "status": "in_progress"})]
    for index, item in enumerate(output):
        events += [
            _typed(f"response.output_item.{each}", output_index=index, item=item)
            for each in ("added", "done")
        ]
    events.append(_typed(f"response.{whole['status']}", response=whole))
    return whole, events, _typed("error", code="server_error", message="Scripted error.")


def _messages(said, body):
    # Each is the block, the block as a stream begins it, and the deltas that fill it.
    blocks = []
    if said.thinking:
        deltas = [{"type": "thinking_delta", "thinking": said.thinking}]
        deltas.append({"type": "signature_delta", "signature": SIGNATURE})
        block = {"type": "thinking", "thinking": said.thinking, "signature": SIGNATURE}
        blocks.append((block, {"thinking": "", "signature": ""}, deltas))
    if said.text:
        deltas = [{"type": "text_delta", "text": piece} for piece in _halves(said.text)]
        blocks.append(({"type": "text", "text": said.text}, {"text": ""}, deltas))
    for id, name, arguments in said.uses:
        pieces = ["", *_halves(json.dumps(arguments) if arguments else "")]
        deltas = [{"type": "input_json_delta", "partial_json": piece} for piece in pieces]
        blocks.append(
            ({"type": "tool_use", "id": id, "name": name, "input": arguments}, {"input": {}}, deltas)
        )
    read = {
        "input_tokens": said.input - said.cached - said.cache_writes,
        "cache_read_input_tokens": said.cached,
        "cache_creation_input_tokens": said.cache_writes,
    }
    written = {"output_tokens": said.output, "output_tokens_details": {"thinking_tokens": said.thought}}
    ending = {
        "stop_reason": said.reason("end_turn", "tool_use", "max_tokens", "refusal"),
        "stop_sequence": None,
    }
    head = {"id": f"msg_{next(_ids)}", "type": "message", "role": "assistant", "model": body.get("model")}
    begun = {**head, "content": [], **dict.fromkeys(ending), "usage": read | {"output_tokens": 1}}
    events = [_typed("message_start", message=begun), _typed("ping")]
    for index, (block, empty, deltas) in enumerate(blocks):
        events.append(_typed("content_block_start", index=index, content_block=block | empty))
        events += [_typed("content_block_delta", index=index, delta=delta) for delta in deltas]
        events.append(_typed("content_block_stop", index=index))
    events += [_typed("message_delta", delta=ending, usage=written), _typed("message_stop")]
    whole = {**head, "content": [block for block, _, _ in blocks], **ending, "usage": read | written}
    return whole, events, _typed("error", error={"type": "overloaded_error", "message": "Overloaded"})


def _gemini(said, body):
    thoughts = [{"text": said.thinking, "thought": True}] if said.thinking else []
    calls = [{"functionCall": {"name": name, "args": arguments}} for name, arguments in said.calls]
    if calls:
        calls[0]["thoughtSignature"] = SIGNATURE
    usage = {
        "promptTokenCount": said.input,
        "cachedContentTokenCount": said.cached,
        "candidatesTokenCount": said.output - said.thought,
        "thoughtsTokenCount": said.thought,
        "totalTokenCount": said.input + said.output,
    }

    def response(parts, is_last=False):
        ending = {"finishReason": said.reason("STOP", "STOP", "MAX_TOKENS", "SAFETY")} if is_last else {}
        counts = usage if is_last else {"promptTokenCount": said.input, "totalTokenCount": said.input}
        candidate = {"content": {"role": "model", "parts": parts}, **ending}
        return {"candidates": [candidate], "usageMetadata": counts}

    pieces = [*thoughts, *({"text": piece} for piece in _halves(said.text))]
    events = [*(response([part]) for part in pieces), response(calls or [{"text": ""}], is_last=True)]
    whole = response([*thoughts, *([{"text": said.text}] if said.text else []), *calls], is_last=True)
    error = {"error": {"code": 503, "status": "UNAVAILABLE", "message": "Scripted error."}}
    return whole, list(map(_data, events)), json.dumps(error, indent=2).encode() + b"\n"


def _converse(said, body):
    # Each is the block, the start of it in a stream if it has one, and the deltas that fill it.
    blocks = []
    if said.thinking:
        reasoning = {"text": said.thinking, "signature": SIGNATURE}
        deltas = [{"reasoningContent": {key: value}} for key, value in reasoning.items()]
        blocks.append(({"reasoningContent": {"reasoningText": reasoning}}, None, deltas))
    if said.text:
        blocks.append(({"text": said.text}, None, [{"text": piece} for piece in _halves(said.text)]))
    for id, name, arguments in said.uses:
        use = {"toolUseId": id, "name": name}
        deltas = [{"toolUse": {"input": piece}} for piece in _halves(json.dumps(arguments))]
        blocks.append(({"toolUse": use | {"input": arguments}}, {"toolUse": use}, deltas))
    usage = {
        "inputTokens": said.input - said.cached - said.cache_writes,
        "cacheReadInputTokens": said.cached,
        "cacheWriteInputTokens": said.cache_writes,
        "outputTokens": said.output,
        "totalTokens": said.input + said.output,
    }
    stop = {"stopReason": said.reason("end_turn", "tool_use", "max_tokens", "guardrail_intervened")}
    metadata = {"usage": usage, "metrics": {"latencyMs": 1}}
    events = [("messageStart", {"role": "assistant"})]
    for index, (_, start, deltas) in enumerate(blocks):
        place = {"contentBlockIndex": index}
        events += [("contentBlockStart", place | {"start": start})] if start else []
        events += [
            *(("contentBlockDelta", place | {"delta": d}) for d in deltas),
            ("contentBlockStop", place),
        ]
    events += [("messageStop", stop), ("metadata", metadata)]
    message = {"role": "assistant", "content": [block for block, _, _ in blocks]}
    error = aws.write_frame("throttlingException", {"message": "Scripted error."}, "exception")
    return {"output": {"message": message}} | stop | metadata, [aws.write_frame(*e) for e in events], error
