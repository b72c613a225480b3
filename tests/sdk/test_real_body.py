"""The real body runs after an answer of `ran`, and at no other time."""

import asyncio
import functools
import inspect
import os
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from replayproof_sdk import ServiceError, ToolError, tool

from replays.engine.trial_server.http import error_response
from tests.sdk.scripted_tools import NONSENSE, ScriptedTools, silence

RUN = {"source": "ran", "call": 7}


@pytest.fixture
def ran():
    return []


@pytest.fixture(params=["sync", "async"])
def divide(request, tools, ran, monkeypatch):
    """Wraps the tool and calls it."""

    def body(by):
        ran.append(by)
        return 6 / by

    def call(by):
        @tool
        async def divide(by):
            return body(by)

        return asyncio.run(divide(by)) if request.param == "async" else tool(body, name="divide")(by)

    return call


def test_ran_runs_the_body_and_reports_its_outcome(tools, divide):
    tools.will_answer(RUN, RUN)
    assert divide(2) == 3
    with pytest.raises(ZeroDivisionError):
        divide(0)
    assert tools.sent("ran") == [
        {"call": 7, "result": 3},
        {"call": 7, "error": "ZeroDivisionError: division by zero"},
    ]


def test_a_recorded_error_raises(tools, divide, ran):
    tools.will_answer({"source": "replayed", "error": "Locked"}, error_response(400, "bad_request", "No."))
    with pytest.raises(ToolError, match=r"^Locked$") as recorded:
        divide(1)
    with pytest.raises(ServiceError, match="No") as refused:
        divide(1)
    assert (recorded.value.source, refused.value.code, ran) == ("replayed", "bad_request", [])


def test_a_recorded_error_can_be_of_the_class_that_the_agent_catches(tools):
    find = tool(lambda name: None, name="find", raises=LookupError)
    tools.will_answer({"source": "replayed", "error": "Gone"}, error_response(400, "bad_request", "No."))
    with pytest.raises(LookupError, match=r"^Gone$") as recorded:
        find("Dana")
    assert recorded.value.__cause__.source == "replayed"
    with pytest.raises(ServiceError):
        find("Dana")
    with pytest.raises(TypeError, match="one exception class"):
        tool(lambda: None, name="other", raises=(KeyError, OSError))


def test_nonsense_raises_and_is_not_asked_again(tools, divide, ran):
    tools.will_answer(*NONSENSE)
    for _ in NONSENSE:
        with pytest.raises(ServiceError):
            divide(1)
    assert (ran, len(tools.sent("call"))) == ([], len(NONSENSE))
    assert divide(2) == {"by": 2}


def test_a_silent_service_times_out(tools, divide, ran, monkeypatch):
    monkeypatch.setenv("REPLAYPROOF_TOOLS_TIMEOUT_SECONDS", "0.1")
    tools.will_answer(silence)
    with pytest.raises(ServiceError) as raised:
        divide(1)
    assert (raised.value.code, ran) == ("timed_out", [])


def test_a_service_that_is_down_or_misnamed_raises(divide, ran, monkeypatch):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        down = f"http://127.0.0.1:{closed.getsockname()[1]}/tools"
        for url, code in (down, "unreachable"), ("yes", "bad_address"):
            monkeypatch.setenv("REPLAYPROOF_TOOLS_URL", url)
            with pytest.raises(ServiceError) as raised:
                divide(1)
            assert (raised.value.code, ran) == (code, [])


def test_a_wrapped_tool_follows_the_variable_and_outlives_it(tools, server, monkeypatch):
    wrapped = tool(lambda a: pytest.fail("ran"), name="find")
    server.services["other"] = other = ScriptedTools()
    monkeypatch.setenv("REPLAYPROOF_TOOLS_URL", f"{server.url}/other")
    monkeypatch.setenv("http_proxy", f"{server.url}/no-proxy-here")
    wrapped(1)
    monkeypatch.delenv("REPLAYPROOF_TOOLS_URL")
    wrapped(2)
    assert [path for path, _ in other.requests] == ["wrapped", "call", "call"]
    assert sum(not each.is_closing() for each in server._uvicorn.connections.values()) <= 2


def test_generators_and_unnamed_tools_are_refused(tools):
    def pages():
        yield 1

    async def stream():
        yield 1

    for generator in pages, stream, functools.wraps(pages)(lambda: pages()):
        with pytest.raises(TypeError, match="is a generator"):
            tool(generator)
    with pytest.raises(TypeError, match="no name"):
        tool(lambda: 1)
    assert tools.sent("wrapped") == []


def test_a_decorator_below_that_kept_the_function_reaches_the_service_too(tools, ran):
    registry = []

    def register(function):
        registry.append(function)
        return function

    @tool(name="renamed")
    @register
    def reset(user, *, force=False):
        ran.append((user, force))

    tools.will_answer({"source": "simulated", "result": "done"}, RUN)
    assert (registry[0]("Ben"), ran) == ("done", [])
    assert str(inspect.signature(registry[0])) == "(user, *, force=False)"
    registry[0]("Ben")
    assert ran == [("Ben", False)]


def test_wrapping_by_a_call_leaves_the_original_alone(tools):
    def double(a):
        return 2 * a

    assert (tool(double)(1), double(1)) == ({"a": 1}, 2)


def test_a_plain_decorator_over_an_async_tool_is_still_awaited(tools):
    async def find(a): ...

    async def use():
        return await tool(functools.wraps(find)(lambda a: find(a)))(1)

    assert asyncio.run(use()) == {"a": 1}


def test_async_calls_overlap_and_a_cancelled_one_leaves_no_answer_behind(tools, server):
    together = threading.Barrier(20, timeout=10)
    find = tool(_find)

    def answer_when_all_have_asked(request):
        together.wait()
        return tools(request)

    async def use():
        tools.will_answer(silence)
        waiting = asyncio.create_task(find("cancelled"))
        while not tools.sent("call"):
            await asyncio.sleep(0.001)
        waiting.cancel()
        server.services["tools"] = answer_when_all_have_asked
        return await asyncio.gather(*map(find, range(20)))

    assert asyncio.run(use()) == [{"a": number} for number in range(20)]


async def _find(a): ...


def test_threads_get_their_own_answers(tools):
    find = tool(lambda a: None, name="find")
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(find, range(200))) == [{"a": number} for number in range(200)]


@pytest.mark.skipif(not hasattr(os, "fork"), reason="No fork here")
def test_forked_processes_get_their_own_answers(tools):
    program = """
import os
from replayproof_sdk import tool
find = tool(lambda a: None, name="find")
find(0)
child = os.fork()
assert all(find([child, n]) == {"a": [child, n]} for n in range(200))
assert not child or os.wait()[1] == 0
"""
    subprocess.run([sys.executable, "-c", program], check=True, timeout=30)
    assert len(tools.sent("call")) == 401
