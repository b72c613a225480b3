"""The same tool loop with each provider's official client, set up only by the environment."""

import json
from functools import cache
from types import SimpleNamespace

import openai

from tests.replays.engine.model_proxy.proxy_setup import _HTTP, LOOKUP, SCHEMA, SYSTEM

ANSWER_SCHEMA = {"type": "object", "properties": {"state": {"type": "string"}}, "required": ["state"]}


class OfficialClient:
    """`ask` and `give` return the answer's text and its calls, and keep the answer whole in `history`."""

    def __init__(self, *, streamed=False, tool="lookup", system=SYSTEM["content"], **options):
        self.streamed, self.system, self.options = streamed, system, options
        self.tool = {"name": tool, "description": LOOKUP.description}
        self.history, self.calls = [], []

    def ask(self, text):
        self.history.append(self.user(text))
        return self._next()

    def give(self, *results):
        self.history += self.results(list(zip(self.calls, results, strict=True)))
        return self._next()

    def user(self, text):
        return {"role": "user", "content": text}

    def _next(self):
        text, calls = self.send()
        self.calls = [SimpleNamespace(id=id, name=name, arguments=given) for id, name, given in calls]
        return text or "", [(call.name, call.arguments) for call in self.calls]


class Chat(OfficialClient):
    api = "chat"
    structured = {
        "response_format": {"type": "json_schema", "json_schema": {"name": "a", "schema": ANSWER_SCHEMA}}
    }

    def client(self):
        return openai.OpenAI(http_client=_HTTP, max_retries=0)

    def results(self, pairs):
        return [{"role": "tool", "tool_call_id": call.id, "content": json.dumps(r)} for call, r in pairs]

    def send(self):
        request = {
            "model": "m",
            "messages": [{"role": "system", "content": self.system}, *self.history],
            "tools": [{"type": "function", "function": self.tool | {"parameters": SCHEMA, "strict": True}}],
            **self.options,
        }
        completions = self.client().chat.completions
        if self.streamed:
            with completions.stream(**request) as events:
                said = events.get_final_completion().choices[0].message
        else:
            said = completions.create(**request).choices[0].message
        self.history.append(said.to_dict())
        return said.content, [
            (c.id, c.function.name, json.loads(c.function.arguments)) for c in said.tool_calls or ()
        ]


class Responses(OfficialClient):
    api = "responses"
    structured = {"text": {"format": {"type": "json_schema", "name": "a", "schema": ANSWER_SCHEMA}}}
    client = Chat.client

    def results(self, pairs):
        return [{"type": "function_call_output", "call_id": c.id, "output": json.dumps(r)} for c, r in pairs]

    def send(self):
        tools = [{"type": "function", **self.tool, "parameters": SCHEMA}]
        request = {"model": "m", "instructions": self.system, "input": self.history, "tools": tools}
        got = self.client().responses.create(**request, **self.options, stream=self.streamed)
        got = list(got)[-1].response if self.streamed else got
        self.history += [item.to_dict() for item in got.output]
        calls = (item for item in got.output if item.type == "function_call")
        return got.output_text, [(call.call_id, call.name, json.loads(call.arguments)) for call in calls]


class AzureChat(Chat):
    version = "2024-10-21"

    def client(self):
        return openai.AzureOpenAI(api_version=self.version, http_client=_HTTP, max_retries=0)


class AzureResponses(Responses):
    version = "2025-04-01-preview"
    client = AzureChat.client


class Messages(OfficialClient):
    api = "messages"
    structured = {"output_config": {"format": {"type": "json_schema", "schema": ANSWER_SCHEMA}}}

    def client(self):
        import anthropic

        return anthropic.Anthropic(http_client=_HTTP, max_retries=0)

    def results(self, pairs):
        blocks = [{"type": "tool_result", "tool_use_id": c.id, "content": json.dumps(r)} for c, r in pairs]
        return [self.user(blocks)]

    def send(self):
        request = {"model": "m", "max_tokens": 50, "system": self.system, "messages": self.history}
        request |= {"tools": [self.tool | {"input_schema": SCHEMA}], **self.options}
        if self.streamed:
            with self.client().messages.stream(**request) as events:
                said = events.get_final_message()
        else:
            said = self.client().messages.create(**request)
        self.history.append({"role": "assistant", "content": said.content})
        text = "".join(block.text for block in said.content if block.type == "text")
        return text, [(b.id, b.name, b.input) for b in said.content if b.type == "tool_use"]


class Gemini(OfficialClient):
    api = "gemini"
    structured = {"response_mime_type": "application/json", "response_json_schema": ANSWER_SCHEMA}

    def client(self, **options):
        from google import genai

        from portal.gateway.chat import ssl_context

        trust = {"verify": ssl_context(), "ssl": ssl_context()}
        return genai.Client(
            http_options={"client_args": {"verify": ssl_context()}, "async_client_args": trust} | options
        )

    def user(self, text):
        return {"role": "user", "parts": [{"text": text}]}

    def results(self, pairs):
        parts = [{"function_response": {"id": c.id, "name": c.name, "response": r}} for c, r in pairs]
        return [{"role": "user", "parts": parts}]

    def send(self):
        tools = [{"function_declarations": [self.tool | {"parameters": SCHEMA}]}]
        config = {"system_instruction": self.system, "tools": tools, **self.options}
        with self.client() as client:
            request = {"model": "m", "contents": self.history, "config": config}
            models = client.models
            got = (
                models.generate_content_stream(**request)
                if self.streamed
                else [models.generate_content(**request)]
            )
            parts = [part for each in got for part in each.parts or ()]
        self.history.append({"role": "model", "parts": parts})
        calls = (part.function_call for part in parts if part.function_call)
        text = "".join(part.text or "" for part in parts if not part.thought)
        return text, [(call.id, call.name, call.args) for call in calls]


@cache
def _aws_models():
    """Shared, since reading the service's model takes most of a client's start."""
    import botocore.loaders

    return botocore.loaders.create_loader()


class Converse(OfficialClient):
    api = "converse"
    model = "m"
    structured = {
        "outputConfig": {
            "textFormat": {
                "type": "json_schema",
                "structure": {"jsonSchema": {"schema": json.dumps(ANSWER_SCHEMA)}},
            }
        }
    }

    def client(self, **options):
        import boto3
        import botocore.config
        import botocore.session

        core = botocore.session.get_session()
        core.register_component("data_loader", _aws_models())
        once = botocore.config.Config(retries={"total_max_attempts": 1})
        return boto3.Session(botocore_session=core).client("bedrock-runtime", config=once, **options)

    def user(self, text):
        return {"role": "user", "content": [{"text": text}]}

    def results(self, pairs):
        blocks = [{"toolResult": {"toolUseId": c.id, "content": [{"json": r}]}} for c, r in pairs]
        return [{"role": "user", "content": blocks}]

    def send(self):
        request = {"modelId": self.model, "system": [{"text": self.system}], "messages": self.history}
        request["toolConfig"] = {"tools": [{"toolSpec": self.tool | {"inputSchema": {"json": SCHEMA}}}]}
        if self.streamed:
            blocks = _joined(self.client().converse_stream(**request | self.options)["stream"])
        else:
            blocks = self.client().converse(**request | self.options)["output"]["message"]["content"]
        self.history.append({"role": "assistant", "content": blocks})
        uses = (block["toolUse"] for block in blocks if "toolUse" in block)
        return "".join(b.get("text", "") for b in blocks), [
            (u["toolUseId"], u["name"], u["input"]) for u in uses
        ]


def _joined(events):
    """boto3 leaves it to its caller to join a stream."""
    blocks, block = [], {}
    for event in events:
        delta = event.get("contentBlockDelta", {}).get("delta", {})
        if "contentBlockStart" in event:
            block = {"toolUse": event["contentBlockStart"]["start"]["toolUse"] | {"input": ""}}
        elif "text" in delta:
            block["text"] = block.get("text", "") + delta["text"]
        elif "toolUse" in delta:
            block["toolUse"]["input"] += delta["toolUse"]["input"]
        elif "reasoningContent" in delta:
            block.setdefault("reasoningContent", {"reasoningText": {}})["reasoningText"] |= delta[
                "reasoningContent"
            ]
        elif "contentBlockStop" in event:
            if "toolUse" in block:
                block["toolUse"]["input"] = json.loads(block["toolUse"]["input"])
            blocks, block = [*blocks, block], {}
    return blocks


CLIENTS = [Chat, Responses, AzureChat, AzureResponses, Messages, Gemini, Converse]
