"""A trial's model proxy alone, with the real openai client before it and a scripted provider behind."""

import json

import openai
from pydantic_core import to_jsonable_python

from portal.traces.build import as_message
from portal.traces.payloads import read_chat
from portal.traces.run import Gap, Run, RunStatus
from replays.engine.model_proxy.proxy import ModelProxy
from replays.engine.model_proxy.recording import Recording
from replays.engine.scenes.production import Production, define_tool
from replays.engine.scenes.scene import Scene
from replays.engine.settings import ToolSettings
from replays.engine.spending import Spending
from replays.engine.tools.answers import ToolRules
from replays.engine.tools.wrapped import WrappedTools
from replays.engine.trial_server.log import TrialLog
from replays.engine.trial_server.server import TrialServer
from tests.support.provider import Answer

KEY = "sk-the-agents-own-key"
# Made-up keys in each provider's form.
KEYS = {
    "OPENAI_API_KEY": "sk-proj-scripted",
    "AZURE_OPENAI_ENDPOINT": "https://shop.openai.azure.com",
    "AZURE_OPENAI_API_KEY": "azure-scripted",
    "ANTHROPIC_API_KEY": "sk-ant-scripted",
    "GEMINI_API_KEY": "AIza-scripted",
    "AWS_ACCESS_KEY_ID": "scripted-id",
    "AWS_SECRET_ACCESS_KEY": "scripted-secret",
    "AWS_DEFAULT_REGION": "eu-west-1",
}
SCHEMA = {"type": "object", "properties": {"id": {"type": "integer"}}, "required": ["id"]}
LOOKUP = define_tool("lookup", "Find an order.", SCHEMA)
SYSTEM = {"role": "system", "content": "You help with orders.\nBe brief."}


def user(text):
    return {"role": "user", "content": text}


def assistant(text):
    return {"role": "assistant", "content": text}


def calls(*ids, text=None):
    made = [
        {"id": f"c{n}", "type": "function", "function": {"name": "lookup", "arguments": f'{{"id": {n}}}'}}
        for n in ids
    ]
    return {"role": "assistant", "content": text, "tool_calls": made}


def result(number, text):
    return {"role": "tool", "tool_call_id": f"c{number}", "content": text}


def offered(description=LOOKUP.description, name="lookup", parameters=SCHEMA):
    return {
        "type": "function",
        "function": {"name": name, "description": description, "parameters": parameters},
    }


FIRST_TURN = [
    SYSTEM,
    user("Where is 7?"),
    calls(7),
    result(7, '{"state": "sent", "kg": 2.0}'),
    assistant("Sent."),
]
TWO_TURNS = [*FIRST_TURN, user("Thanks"), assistant("Welcome.")]


def traced(chat=TWO_TURNS, gaps=(), tool_calls=()):
    """As tracing records the conversation: a run for each message of the user's, and a span for each call."""
    production = Production([], [])
    starts = [at for at, message in enumerate(chat) if message["role"] == "user"]
    for start, end in zip(starts, [*starts[1:], len(chat)], strict=True):
        messages = [as_message(said, at < start) for at, said in enumerate(read_chat(chat[:end]))]
        final = messages[-1].role == "assistant" and not messages[-1].requests
        unknown = (
            "name session_id user_id occurred_at duration_ms input_tokens output_tokens sentiment thread"
        )
        run = Run(
            **dict.fromkeys(unknown.split()),
            span_count=1,
            model_calls=1,
            error_steps=0,
            orphan_spans=0,
            has_root=True,
            tool_names=[],
            attributes={},
            steps=[],
            feedback=[],
            run_id=f"run{start}",
            status=RunStatus.COMPLETED,
            input=chat[start]["content"],
            output=messages[-1].content if final else None,
            messages=messages,
            tool_calls=list(tool_calls),
            missing=[Gap(code=code, message="") for code in gaps],
        )
        production.runs.append(run)
        plain = to_jsonable_python(messages)
        production.model_calls += [
            {"run_id": run.run_id, "span_id": f"span{at}", "model": "m", "top_level": True}
            | {"tools": [LOOKUP.id], "messages": plain[:at], "answer": [dict(plain[at])]}
            for at in range(start, end)
            if messages[at].role == "assistant"
        ]
    return production


class ProxyTrial:
    def __init__(self, upstream, mode, production=None, *, spending=None, safe=("lookup",), definitions=None):
        self.log = TrialLog()
        self.log.turn = 1
        self.spending = spending or Spending(None, None, {})
        self.server = TrialServer(self.log)
        self.url = f"{self.server.url}/v1"
        recording = Recording(production or traced(), definitions or {LOOKUP.id: LOOKUP})
        scene = Scene(version=1, task="Ask", checks=[{"name": "fine", "judge": "It is fine."}])
        wrapped = WrappedTools(self.log, ToolRules(scene, ToolSettings()))
        wrapped.add(safe)
        self.proxy = ModelProxy(
            self.log,
            self.server.url,
            mode,
            recording,
            upstream,
            self.spending,
            wrapped,
        )
        self.server.services = self.proxy.services
        self.client = openai.OpenAI(base_url=self.url, api_key=KEY, http_client=_HTTP)

    def chat(self, messages, **options):
        options = {"model": "m", "tools": [offered()], **options}
        return self.client.chat.completions.create(messages=messages, **options)

    def say(self, messages, **options):
        return self.chat(messages, **options).choices[0].message

    def respond(self, **options):
        tools = [{"type": "function", **offered()["function"]}]
        options = {"model": "m", "instructions": SYSTEM["content"], "tools": tools, **options}
        return self.client.responses.create(**options)

    @property
    def divergence(self):
        found = self.log.of_kind("divergence")
        assert len(found) <= 1
        return found[0] if found else None

    @property
    def model_calls(self):
        return self.log.of_kind("model_call")


# Shared, since each new one loads the certificates again.
_HTTP = openai.DefaultHttpxClient(trust_env=False)


def stream(events, *, cut=False):
    """`cut` promises more bytes than it sends."""

    def wire():
        promise = b"Content-Length: 99999\r\n" if cut else b""
        yield b"HTTP/1.0 200 OK\r\nContent-Type: text/event-stream\r\n" + promise + b"\r\n"
        for event in events:
            yield f"data: {event if isinstance(event, str) else json.dumps(event)}\r\n\r\n".encode()

    return Answer(wire=wire())


def chunk(finish=None, **delta):
    return {"choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}


def response_of(text, id="resp_real"):
    content = [{"type": "output_text", "text": text, "annotations": []}]
    output = [{"type": "message", "id": "msg_real", "role": "assistant", "content": content}]
    return {"id": id, "output": output, "usage": {"input_tokens": 100, "output_tokens": 5}}
