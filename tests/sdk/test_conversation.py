import asyncio
import os
import time

import pytest
from replayproof_sdk import NotInTest, ServiceError, chat, entry, in_test

from replays.engine.trial_server.http import ServiceResponse


def texts(tools):
    return [reply["text"] for reply in tools.sent("reply")]


@pytest.mark.parametrize("start", [chat, entry])
def test_outside_a_test_it_says_what_to_do(start):
    assert not in_test()
    with pytest.raises(NotInTest, match="replayproof run"):
        start(print)


def test_chat_goes_on_until_the_trial_is_done(tools):
    tools.will_say("hello", "thanks")
    chat(lambda messages: None if len(messages) == 2 else f"{messages[0]['user']}: {messages[0]['content']}")
    assert texts(tools) == ["U1: hello", None]


def test_chat_returns_when_no_more_is_wanted(tools):
    tools.will_say("hello", "thanks")
    tools.answers["reply"].clear()
    chat(lambda messages: "hi")
    assert tools.sent("next") == [{"via": "chat"}]


def test_async_turns_share_one_loop(tools):
    loops = set()

    async def reply(messages):
        loops.add(asyncio.get_running_loop())
        return messages[-1]["content"].upper()

    tools.will_say("a", "b", "c")
    chat(reply)
    assert (texts(tools), len(loops)) == (["A", "B", "C"], 1)


def test_inside_a_loop_it_says_what_to_do(tools):
    async def main():
        chat(lambda messages: asyncio.sleep(0))

    tools.will_say("a")
    with pytest.raises(RuntimeError, match="to_thread"):
        asyncio.run(main())


def test_entry_gets_the_text_and_may_return_a_structure(tools):
    tools.will_say("你好")
    entry(lambda text: {"echo": text})
    assert (tools.sent("next")[0], texts(tools)) == ({"via": "entry"}, ['{"echo": "你好"}'])


@pytest.mark.parametrize(("reply", "error"), [(lambda _: 1 / 0, ZeroDivisionError), (lambda m: m, TypeError)])
def test_a_crash_propagates_and_posts_nothing(tools, reply, error):
    tools.will_say("hello")
    with pytest.raises(error):
        chat(reply)
    assert texts(tools) == []


def test_an_answer_without_messages_is_not_the_end(tools):
    tools.answers["next"].append({})
    with pytest.raises(ServiceError):
        chat(print)


def test_a_loop_that_makes_sockets_non_blocking_as_uvloop_does(tools, server, monkeypatch):
    def add_reader(loop, descriptor, callback, add=asyncio.SelectorEventLoop.add_reader):
        os.set_blocking(descriptor, False)
        add(loop, descriptor, callback)

    def in_two_parts(body):
        yield body[:1]
        time.sleep(0.05)
        yield body[1:]

    async def reply(messages):
        return "Hello."

    monkeypatch.setattr(asyncio.SelectorEventLoop, "add_reader", add_reader)
    server.services["tools"] = lambda request: ServiceResponse(in_two_parts(tools(request).body))
    tools.will_say("hello", "again")
    chat(reply)
    assert texts(tools) == ["Hello.", "Hello."]
