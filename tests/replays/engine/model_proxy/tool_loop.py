"""A minimal tool-calling agent. Its prompt and the names of its tools are in agent.json."""

import json
import os
from http.client import HTTPConnection
from pathlib import Path

from replayproof_sdk import ToolError, chat, tool

config = json.loads(Path("agent.json").read_text())
messages = [{"role": "system", "content": config["prompt"]}]
host, path = os.environ["OPENAI_BASE_URL"].removeprefix("http://").split("/", 1)
model = HTTPConnection(host)


def wrapped(name):
    def body(**arguments):
        raise SystemExit(f"{name} ran for real")

    body.__name__ = name
    return tool(body)


tools = {name: wrapped(name) for name in config["tools"]}
offered = [{"type": "function", "function": {"name": name}} for name in tools]


def run(function):
    try:
        result = tools[function["name"]](**json.loads(function["arguments"]))
    except ToolError as error:
        return f"Error: {error}"
    return result if isinstance(result, str) else json.dumps(result)


def reply(conversation):
    messages.append({"role": "user", "content": conversation[-1]["content"]})
    while True:
        body = json.dumps({"model": "gpt-4o", "messages": messages, "tools": offered})
        model.request("POST", f"/{path}/chat/completions", body.encode())
        said = json.load(model.getresponse())["choices"][0]["message"]
        messages.append(said)
        if not said.get("tool_calls"):
            return said["content"]
        for call in said["tool_calls"]:
            messages.append({"role": "tool", "tool_call_id": call["id"], "content": run(call["function"])})


chat(reply)
