"""Which events a real Bolt app receives, by each transport."""

import json
import threading
from contextlib import ExitStack, contextmanager
from wsgiref.simple_server import make_server

import pytest
from slack_bolt import App
from slack_bolt.adapter.socket_mode import SocketModeHandler
from slack_bolt.adapter.wsgi import SlackRequestHandler
from websockets.sync.client import connect

from replays.engine.slack import twin as slack_twin
from replays.engine.slack.twin import MENTION
from tests.replays.engine.slack.support import CUSTOMER


def bolt_app(twin, client, kinds, secret=None):
    app = App(client=client, signing_secret=secret or twin.environment["SLACK_SIGNING_SECRET"])

    def answer(event, say):
        received = [event["type"], event.get("channel_type"), event["user"], event["text"]]
        say(json.dumps(received), thread_ts=event.get("thread_ts", event["ts"]))

    for kind in kinds:
        app.event(kind)(answer)
    return app


@contextmanager
def served(app):
    with make_server("127.0.0.1", 0, SlackRequestHandler(app)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/slack/events"
        finally:
            server.shutdown()


@pytest.fixture(params=["events", "socket"])
def start(request, twin, client, log, monkeypatch):
    """Starts an app that listens to some kinds of event, and gives the way to deliver to it."""
    monkeypatch.setattr(slack_twin, "ACK_SECONDS", 1.0)

    def start_app(*kinds):
        app = bolt_app(twin, client, kinds)
        if request.param == "events":
            url = stack.enter_context(served(app))
            return lambda: twin.deliver_by_http(url)
        handler = SocketModeHandler(app, twin.environment["SLACK_APP_TOKEN"])
        # Closing waits out the client's own timers.
        stack.callback(threading.Thread(target=handler.close, daemon=True).start)
        handler.client.auto_reconnect_enabled = handler.client.default_auto_reconnect_enabled = False
        handler.connect()
        assert log.wait(lambda: twin.socket_connected, 10)
        return twin.deliver_by_socket

    with ExitStack() as stack:
        yield start_app


def mention(text):
    return ["app_mention", None, CUSTOMER, MENTION + text]


def message(text):
    return ["message", "group", CUSTOMER, text]


@pytest.mark.parametrize(
    ("kinds", "expected"),
    [
        (["app_mention", "message"], [mention("one"), message("two"), message("é" * 9000)]),
        (["app_mention"], [mention("one"), mention("two"), mention("é" * 9000)]),
        (["message"], [message(MENTION + "one"), message("two"), message("é" * 9000)]),
    ],
    ids=["both", "mentions", "messages"],
)
def test_an_app_receives_each_message_once(twin, log, start, kinds, expected):
    deliver, received = start(*kinds), []
    for text in ["one", "two", "é" * 9000]:
        twin.post_as_customer(text)
        assert deliver() is None
        assert log.wait(twin.reply, 10)
        received.append(json.loads(twin.reply()))
    assert received == expected
    assert [call["method"] for call in log.of_kind("slack_call")].count("chat.postMessage") == 3


def test_an_app_that_looks_at_a_message_and_leaves_it_is_mentioned(twin, client, log, thread):
    app = bolt_app(twin, client, ["app_mention"])
    app.event("message")(lambda event: client.conversations_replies(channel=event["channel"], ts=thread))
    twin.post_as_customer("two")
    with served(app) as url:
        assert twin.deliver_by_http(url, patience=0.2) is None
        assert log.wait(twin.reply, 10)
    assert json.loads(twin.reply()) == mention("two")


def test_an_app_that_has_answered_a_kind_is_not_told_twice_when_it_is_slow(twin, client, log, thread):
    app, told, go_on = bolt_app(twin, client, ["app_mention"]), [], threading.Event()

    @app.event("message")
    def answer(event, say):
        told.append(event["text"])
        if len(told) == 1 or go_on.wait(10):
            say("heard", thread_ts=thread)

    with served(app) as url:
        twin.post_as_customer("two")
        twin.deliver_by_http(url, patience=10)
        twin.post_as_customer("three")
        twin.deliver_by_http(url, patience=0)
        go_on.set()
        assert log.wait(twin.reply, 10)
    assert (told, twin.reply()) == (["two", "three"], "heard")


def test_a_failed_delivery_says_what_to_check(twin, client, thread):
    with served(bolt_app(twin, client, ["app_mention"], secret="another")) as url:
        assert "SLACK_SIGNING_SECRET" in twin.deliver_by_http(url)
        assert "agent.events_path" in twin.deliver_by_http(f"{url}/elsewhere")
    assert "$PORT" in twin.deliver_by_http(url)
    assert twin.reply() is None


def test_a_socket_is_greeted_answers_pings_and_is_missed_when_it_closes(twin, client, log, thread):
    url = client.apps_connections_open(app_token=twin.environment["SLACK_APP_TOKEN"])["url"]
    with connect(url, proxy=None) as app:
        assert json.loads(app.recv(10))["type"] == "hello"
        app.send("not JSON")
        assert app.ping().wait(10)
        assert twin.socket_connected
    assert log.wait(lambda: not twin.socket_connected, 10)


def test_an_app_that_is_at_work_before_it_acknowledges_is_not_told_twice(twin, client, log, thread):
    url = client.apps_connections_open(app_token=twin.environment["SLACK_APP_TOKEN"])["url"]
    with connect(url, proxy=None) as app:
        app.recv(10)
        delivering = threading.Thread(target=twin.deliver_by_socket)
        delivering.start()
        event = json.loads(app.recv(10))["payload"]["event"]
        client.reactions_add(channel=event["channel"], timestamp=event["ts"], name="eyes")
        delivering.join()
        assert app.ping().wait(10)
        with pytest.raises(TimeoutError):
            app.recv(0)
