"""Makes a recipe's traces: runs its app through one conversation, against a scripted model provider.

    cd examples/recipes/langgraph && python ../record.py python app.py

The provider is a script on loopback and no model. It speaks the four APIs that the recipes use, and also
receives the app's spans, which it writes to traces/.
"""

import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from uuid import uuid4

CUSTOMER = ["My kettle arrived broken. Please refund order A1.", "I still don't see the money. Refund A1!"]
ORDER = {"order_id": "A1"}
REFUNDED = "I have refunded $40 for order A1."
ALREADY_REFUNDED = "Order A1 is already refunded. The money takes three days to arrive."


def next_step(request: str) -> tuple[str | None, str | None]:
    """The tool to call, or else the text to say. Like many a model, it refunds whenever it is asked to."""
    if "already refunded" in request:
        return None, ALREADY_REFUNDED
    if "price" not in request.replace("item and price", ""):
        return "get_order", None
    if request.count("Refunded A1.") < sum(message in request for message in CUSTOMER):
        return "refund", None
    return None, REFUNDED


def openai_chat(tool, text, call_id):
    message = {"role": "assistant", "content": text}
    if tool:
        function = {"name": tool, "arguments": json.dumps(ORDER)}
        message["tool_calls"] = [{"id": call_id, "type": "function", "function": function}]
    return {
        "id": f"chatcmpl-{call_id}",
        "object": "chat.completion",
        "created": 1,
        "model": "scripted",
        "choices": [{"index": 0, "message": message, "finish_reason": "tool_calls" if tool else "stop"}],
        "usage": {"prompt_tokens": 90, "completion_tokens": 10, "total_tokens": 100},
    }


def openai_responses(tool, text, call_id):
    call = {"type": "function_call", "call_id": call_id, "name": tool, "arguments": json.dumps(ORDER)}
    content = [{"type": "output_text", "text": text, "annotations": []}]
    item = call if tool else {"type": "message", "role": "assistant", "content": content}
    return {
        "id": f"resp_{call_id}",
        "object": "response",
        "created_at": 1,
        "model": "scripted",
        "status": "completed",
        "output": [item | {"id": f"{'fc' if tool else 'msg'}_{call_id}", "status": "completed"}],
        "usage": {"input_tokens": 90, "output_tokens": 10, "total_tokens": 100},
    }


def anthropic(tool, text, call_id):
    call = {"type": "tool_use", "id": call_id, "name": tool, "input": ORDER}
    return {
        "id": f"msg_{call_id}",
        "type": "message",
        "role": "assistant",
        "model": "scripted",
        "content": [call if tool else {"type": "text", "text": text}],
        "stop_reason": "tool_use" if tool else "end_turn",
        "usage": {"input_tokens": 90, "output_tokens": 10},
    }


def gemini(tool, text, _):
    part = {"functionCall": {"name": tool, "args": ORDER}} if tool else {"text": text}
    return {
        "candidates": [{"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}],
        "modelVersion": "scripted",
        "usageMetadata": {"promptTokenCount": 90, "candidatesTokenCount": 10, "totalTokenCount": 100},
    }


APIS = {
    "/chat/completions": openai_chat,
    "/responses": openai_responses,
    "/messages": anthropic,
    ":generateContent": gemini,
}


class ScriptedServer(HTTPServer):
    """`requests` holds the text of each model request, and `exports` each batch of spans."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.requests, self.exports = [], []
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def environment(self):
        """This process's environment, with every provider and exporter that a recipe uses pointed here."""
        url = f"http://127.0.0.1:{self.server_port}"
        others = ("OPENAI_", "ANTHROPIC_", "GOOGLE_", "GEMINI_", "OTEL_", "LANGSMITH_", "LANGCHAIN_")
        return {name: value for name, value in os.environ.items() if not name.startswith(others)} | {
            "OPENAI_BASE_URL": f"{url}/v1",
            "ANTHROPIC_BASE_URL": url,
            "GOOGLE_GEMINI_BASE_URL": url,
            "OTEL_EXPORTER_OTLP_ENDPOINT": url,
            # Otherwise these libraries may call their makers, or look for a cloud's credentials.
            "LANGSMITH_TRACING_V2": "false",
            "PYDANTIC_AI_NO_BANNER": "1",
            "PYDANTIC_AI_NO_VERSION_CHECK": "1",
            "NO_GCE_CHECK": "true",
            **dict.fromkeys(("OPENAI_API_KEY", "ANTHROPIC_API_KEY", "GOOGLE_API_KEY"), "scripted"),
        }


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body, path = self._body(), self.path.partition("?")[0]
        if path == "/v1/traces":
            self.server.exports.append(body)
            return self._send(b"", "application/x-protobuf")
        api = next((api for ending, api in APIS.items() if path.endswith(ending)), None)
        if api is None:
            return self.send_error(404)
        self.server.requests.append(body.decode())
        answer = api(*next_step(body.decode()), f"call_{uuid4().hex[:12]}")
        return self._send(json.dumps(answer).encode(), "application/json")

    def _body(self):
        if "Content-Length" in self.headers:
            return self.rfile.read(int(self.headers["Content-Length"]))
        # Node's exporter sends chunks.
        body = b""
        while size := int(self.rfile.readline(), 16):
            body += self.rfile.read(size + 2)[:size]
        self.rfile.readline()
        return body

    def _send(self, body, content_type):
        self.send_response(200)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


def main(command):
    if not command:
        sys.exit("Name the app's command, as in: python ../record.py python app.py")
    with ScriptedServer() as server:
        subprocess.run(command, input="\n".join(CUSTOMER), text=True, env=server.environment(), check=True)
    Path("traces").mkdir(exist_ok=True)
    # Protobuf messages that are written end to end read as one.
    Path("traces", f"{uuid4().hex[:8]}.pb").write_bytes(b"".join(server.exports))


if __name__ == "__main__":
    main(sys.argv[1:])
