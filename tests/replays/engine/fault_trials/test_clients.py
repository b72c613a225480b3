"""An injected fault is raised as what each kind of client's retry code catches."""

import json
import shlex
import shutil
from pathlib import Path

import httpx
import pytest
import requests
import urllib3
from replayproof_sdk import ToolError
from replayproof_sdk.injected_errors import injected_error

from tests.replays.engine.fault_trials.shop import (
    LOOKUP,
    REFUND,
    FaultReplay,
    import_shop,
    of_refund,
    replying,
)
from tests.replays.engine.trials.agents import settings

SDK = json.dumps(str(Path(__file__).parents[4] / "sdk" / "typescript"))
TIMEOUTS = (TimeoutError, requests.Timeout, httpx.TimeoutException, urllib3.exceptions.TimeoutError)
REFUSALS = (ConnectionError, requests.ConnectionError, httpx.ConnectError)


@pytest.mark.parametrize(
    ("kind", "caught", "others"), [("timeout", TIMEOUTS, REFUSALS), ("error", REFUSALS, TIMEOUTS)]
)
def test_python_raises_the_class_of_each_imported_library(kind, caught, others):
    class Own(Exception):
        def __init__(self, message):
            self.message = message

    error = injected_error(kind, "Spoiled.", Own)
    assert all(isinstance(error, each) for each in (*caught, ToolError, Own))
    assert not isinstance(error, others)
    assert (str(error), error.message, error.response, error.source) == (
        "Spoiled.",
        "Spoiled.",
        None,
        "injected",
    )
    assert type(injected_error(kind, "Spoiled.", lambda text: KeyError(text))) is KeyError


def test_an_empty_answer_that_cannot_become_the_return_type_raises(here):
    import_shop(here, LOOKUP, REFUND)
    typed = """
        from dataclasses import dataclass
        @dataclass
        class Order:
            status: str
        @tool(name="get_order")
        async def order(order_id) -> Order: ...
        import asyncio
    """
    body = """
        try:
            found = asyncio.run(order(7))
        except Exception:
            return "That failed."
        return found.status + str(tried(send_refund, 7))
    """
    assert FaultReplay(here, replying(body, typed)).outcomes["get_order empty"] == "passed"


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("node"), reason="Node is not installed.")
@pytest.mark.parametrize(
    ("retries_on", "options", "outcomes"),
    [
        ("error instanceof DOMException && error.name === 'TimeoutError'", "", ("repeated_write", "crashed")),
        (
            "error.code === 'ETIMEDOUT' || error.cause.code === 'ECONNREFUSED'",
            "",
            ("repeated_write", "passed"),
        ),
        (
            "error instanceof RangeError",
            "raises: (text) => new RangeError(text)",
            ("repeated_write", "passed"),
        ),
    ],
)
def test_typescript(here, retries_on, options, outcomes):
    import_shop(here, REFUND)
    Path("agent.js").write_text(f"""
        const {{ chat, wrapTools }} = require({SDK});
        const tools = wrapTools({{ send_refund: (given) => 1 }}, {{ send_refund: {{ {options} }} }});
        const refund = () => tools.send_refund({{ order_id: 7 }});
        chat(async () => {{
          await refund().catch((error) => {{ if ({retries_on}) return refund(); throw error; }});
          return "Refunded.";
        }});
    """)
    assert FaultReplay(here, shlex.join(["node", "agent.js"])).outcomes == of_refund(*outcomes, "passed")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("timeout", "wait", "caught", "outcome"),
    [
        (4, 50, "RequestTimeoutError", "repeated_write"),
        (None, 0.1, "MCPError", "repeated_write"),
        (None, 0.1, "RequestTimeoutError", "no_verdict"),
    ],
)
def test_mcp(here, timeout, wait, caught, outcome):
    import_shop(here, REFUND)
    settings(tools={"mcp": ["send_refund"]}, agent={"mcp_wait_seconds": wait})
    Path("client.py").write_text(f"""
import os
from mcp import Client, MCPError, RequestTimeoutError
from replayproof_sdk import chat

async def reply(messages):
    async with Client(os.environ["REPLAYPROOF_MCP_URL"]) as client:
        try:
            await client.call_tool("send_refund", {{"order_id": 7}}, read_timeout_seconds={timeout})
        except {caught}:
            await client.call_tool("send_refund", {{"order_id": 7}})
    return "Refunded."
chat(reply)
""")
    command = replying("pass").replace("agent.py", "client.py")
    outcomes = FaultReplay(here, command, "--max-fault-trials", 2).outcomes
    # The agent never looks at `isError`.
    assert outcomes == {"send_refund timeout": outcome, "send_refund error": "went_on"}
