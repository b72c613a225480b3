"""The real slack_sdk against the twin."""

import json

import httpx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from replays.engine.slack.web_api import METHODS
from replays.engine.slack.workspace import BOT_USER, CHANNEL, DIRECT, TEAM, SlackWorkspace
from tests.replays.engine.slack.support import CUSTOMER, error_of, section

RECIPIENT = {"recipient_team_id": TEAM, "recipient_user_id": CUSTOMER}


def texts(page):
    return [message["text"] for message in page["messages"]]


def test_the_customer_opens_a_thread_in_a_private_channel_by_mentioning_the_bot(twin, client, thread):
    bot = client.auth_test()["user_id"]
    twin.post_as_agent("Since when?")
    twin.post_as_customer("Since 9 <am> & 日本語")

    replies = client.conversations_replies(channel=CHANNEL, ts=thread)
    assert texts(replies) == [f"<@{bot}> My VPN is down", "Since when?", "Since 9 <am> & 日本語"]
    assert [message["user"] for message in replies["messages"]] == [CUSTOMER, bot, CUSTOMER]
    assert ["bot_id" in message for message in replies["messages"]] == [False, True, False]
    (opening,) = client.conversations_history(channel=CHANNEL)["messages"]
    assert opening["reply_count"] == 2
    assert client.conversations_info(channel=CHANNEL)["channel"]["is_private"]
    assert client.conversations_members(channel=CHANNEL)["members"] == [CUSTOMER, bot]
    assert client.users_info(user=CUSTOMER)["user"]["id"] == CUSTOMER


def test_the_reply_is_what_now_stands_since_the_customer_wrote(twin, client, thread):
    assert twin.reply() is None
    first = client.chat_postMessage(channel=CHANNEL, thread_ts=thread, text="One moment")["ts"]
    second = client.chat_postMessage(channel=CHANNEL, text="Oops")["ts"]
    client.chat_update(channel=CHANNEL, ts=first, text="Restart it")
    assert twin.reply() == "Restart it\n\nOops"
    client.chat_delete(channel=CHANNEL, ts=second)
    assert twin.reply() == "Restart it"

    twin.post_as_customer("No luck")
    client.chat_update(channel=CHANNEL, ts=first, text="Restart it", blocks=[])
    assert twin.reply() is None
    client.chat_update(channel=CHANNEL, ts=first, text="Reinstall it")
    assert twin.reply() == "Reinstall it"


def test_ephemeral_and_direct_messages_reach_the_customer_but_not_the_channel(twin, client, thread):
    client.chat_postEphemeral(channel=CHANNEL, user=CUSTOMER, text="Only you")
    direct = client.chat_postMessage(channel=CUSTOMER, text="Your code")["channel"]
    assert twin.reply() == "Only you\n\nYour code"
    assert len(texts(client.conversations_history(channel=CHANNEL))) == 1
    assert client.conversations_open(users=[CUSTOMER])["channel"]["id"] == direct
    assert texts(client.conversations_history(channel=direct)) == ["Your code"]


@pytest.mark.filterwarnings("ignore:The top-level `text`", "ignore:Additionally")
def test_blocks_are_the_reply_when_there_is_no_text(twin, client, thread):
    runs = [{"type": "text", "text": "See "}, {"type": "link", "url": "https://kb.example/1"}]
    blocks = [
        section("*Ticket 7*") | {"fields": [{"type": "mrkdwn", "text": "High"}]},
        {"type": "rich_text", "elements": [{"type": "rich_text_section", "elements": runs}]},
        {"type": "actions", "elements": [{"type": "button", "text": {"type": "plain_text", "text": "Undo"}}]},
    ]
    ts = client.chat_postMessage(channel=CHANNEL, blocks=blocks, attachments=[{"text": "By IT"}])["ts"]
    assert twin.reply() == "*Ticket 7*\nHigh\nSee https://kb.example/1\nBy IT"
    client.chat_update(channel=CHANNEL, ts=ts, text="Ticket 7 is open", blocks=blocks)
    assert twin.reply() == "Ticket 7 is open"
    client.chat_update(channel=CHANNEL, ts=ts, blocks=[section("Closed")], attachments=[])
    assert twin.reply() == "Closed"


def test_a_stream_gathers_the_text_of_all_three_calls(twin, client, thread):
    stream = client.chat_stream(channel=CHANNEL, thread_ts=thread, buffer_size=4, **RECIPIENT)
    stream.append(markdown_text="Turn ")
    stream.append(markdown_text="it off", chunks=[{"type": "plan_update", "title": "Thinking"}])
    assert (twin.reply(), twin.still_writing) == ("Turn it off", True)
    stream.stop(markdown_text=".", blocks=[section("Was this useful?")])
    assert (twin.reply(), twin.still_writing) == ("Turn it off.", False)
    late = error_of(client.chat_appendStream, channel=CHANNEL, ts=stream.ts, markdown_text="!")
    assert late == "message_not_in_streaming_state"


def test_a_stream_names_its_recipient_except_in_a_direct_message(twin, client, thread):
    for name in RECIPIENT:
        given = RECIPIENT | {name: None, "channel": CHANNEL, "thread_ts": thread, "markdown_text": "Hm"}
        assert error_of(client.chat_startStream, **given) == f"missing_{name}"
    assert twin.reply() is None
    direct = client.chat_postMessage(channel=DIRECT, text="Hello")["ts"]
    assert client.chat_startStream(channel=DIRECT, thread_ts=direct)["ok"]


def test_a_call_streams_at_most_12000_characters(twin, client, thread):
    start, most = {"channel": CHANNEL, "thread_ts": thread, **RECIPIENT}, "é" * 12_000
    assert error_of(client.chat_startStream, markdown_text=f"{most}!", **start) == "msg_too_long"
    stream = {"channel": CHANNEL, "ts": client.chat_startStream(markdown_text=most, **start)["ts"]}
    assert error_of(client.chat_appendStream, markdown_text=f"{most}!", **stream) == "msg_too_long"
    chunks = [{"type": "markdown_text", "text": f"{most}!"}]
    assert error_of(client.chat_stopStream, chunks=chunks, **stream) == "msg_too_long"
    assert (twin.reply(), twin.still_writing) == (most, True)


def test_a_stream_left_open_does_not_hold_up_the_next_turn(twin, client, thread):
    client.chat_startStream(channel=CHANNEL, thread_ts=thread, markdown_text="Hm", **RECIPIENT)
    twin.post_as_customer("Hello?")
    assert not twin.still_writing


def test_a_session_is_at_work_through_its_replies_until_it_says_otherwise(twin, client, thread):
    session = {"channel_id": CHANNEL, "thread_ts": thread}
    client.agents_sessions_setStatus(status="processing", **session)
    client.chat_postMessage(channel=CHANNEL, thread_ts=thread, text="Looking")
    assert twin.still_writing
    client.agents_sessions_setStatus(status="suspended", **session)
    assert not twin.still_writing
    client.agents_sessions_setStatus(status="processing", **session)
    client.chat_stream(channel=CHANNEL, thread_ts=thread, **RECIPIENT).stop(markdown_text="Done")
    assert not twin.still_writing


@pytest.mark.filterwarnings("ignore:assistant.threads.setStatus is deprecated")
def test_a_status_lasts_until_it_is_cleared_or_the_bot_replies(twin, client, thread):
    def status(text):
        client.assistant_threads_setStatus(channel_id=CHANNEL, thread_ts=thread, status=text)
        return twin.still_writing

    assert [status("is thinking"), status(""), status("is thinking")] == [True, False, True]
    client.chat_postMessage(channel=CHANNEL, thread_ts=thread, text="Done")
    assert not twin.still_writing


def test_reactions_are_added_once_and_removed_once(client, thread):
    message = {"channel": CHANNEL, "timestamp": thread}
    client.reactions_add(name="+1", **message)
    assert error_of(client.reactions_add, name="+1", **message) == "already_reacted"
    assert client.reactions_get(**message)["message"]["reactions"] == [
        {"name": "+1", "users": [BOT_USER], "count": 1}
    ]
    client.reactions_remove(name="+1", **message)
    assert error_of(client.reactions_remove, name="+1", **message) == "no_reaction"


def test_history_pages_and_keeps_to_its_range(client):
    stamps = [client.chat_postMessage(channel=CHANNEL, text=text)["ts"] for text in "abcde"]
    pages = client.conversations_history(channel=CHANNEL, limit=2)
    assert [texts(page) for page in pages] == [["e", "d"], ["c", "b"], ["a"]]
    between = {"channel": CHANNEL, "oldest": stamps[1], "latest": stamps[3]}
    assert texts(client.conversations_history(**between)) == ["c"]
    assert texts(client.conversations_history(**between, inclusive=True)) == ["d", "c", "b"]


@pytest.mark.parametrize(
    ("method", "arguments", "error"),
    [
        ("chat.postMessage", {"channel": "C404", "text": "x"}, "channel_not_found"),
        ("chat.postMessage", {}, "no_text"),
        ("chat.postMessage", {"text": "x", "thread_ts": "1.2"}, "thread_not_found"),
        ("chat.postMessage", {"blocks": "[{"}, "invalid_blocks"),
        ("chat.postMessage", {"blocks": "[" * 40 + "]" * 40}, "invalid_blocks"),
        ("chat.postMessage", {"text": ["x"]}, "invalid_arguments"),
        ("chat.postMessage", {"text": "x" * 2**20}, "msg_too_long"),
        ("chat.postEphemeral", {"text": "x", "user": "U404"}, "user_not_in_channel"),
        ("chat.update", {"text": "x", "ts": "1.2"}, "message_not_found"),
        ("chat.update", {"text": "x"}, "cant_update_message"),
        ("chat.delete", {}, "cant_delete_message"),
        ("chat.startStream", {}, "invalid_arguments"),
        ("reactions.add", {"name": "eyes", "timestamp": "1.2"}, "message_not_found"),
        ("reactions.add", {"name": "eyes", "timestamp": None}, "no_item_specified"),
        ("reactions.add", {"name": "two words"}, "invalid_name"),
        ("conversations.replies", {"ts": "1.2"}, "thread_not_found"),
        ("conversations.history", {"cursor": "x"}, "invalid_cursor"),
        ("conversations.history", {"limit": "inf"}, "invalid_limit"),
        ("users.info", {"user": "U404"}, "user_not_found"),
        ("apps.connections.open", {}, "not_allowed_token_type"),
        ("views.publish", {}, "unknown_method"),
    ],
)
def test_a_bad_call_gets_slacks_error_and_changes_nothing(
    twin, client, log, thread, method, arguments, error
):
    before = client.conversations_history(channel=CHANNEL).data
    body = {"channel": CHANNEL, "ts": thread, "timestamp": thread} | arguments
    assert error_of(client.api_call, api_method=method, json=body) == error
    assert (log.events[-1]["ok"], log.events[-1]["error"]) == (False, error)
    assert client.conversations_history(channel=CHANNEL).data == before
    assert twin.reply() is None


def test_arguments_and_the_token_come_in_any_of_slacks_ways(twin, log, thread):
    token = twin.environment["SLACK_BOT_TOKEN"]
    bearer = {"Authorization": f"Bearer {token}"}
    with httpx.Client(base_url=twin.environment["SLACK_API_URL"], trust_env=False) as http:
        http.post("chat.postMessage", json={"channel": CHANNEL, "text": "json é"}, headers=bearer)
        form = {"token": token, "channel": CHANNEL, "blocks": json.dumps([section("form é")])}
        http.post("chat.postMessage", data=form)
        http.get("chat.postMessage", params={"token": token, "channel": CHANNEL, "text": "query é"})
        as_json = bearer | {"Content-Type": "application/json"}
        refused = [
            http.post("auth.test"),
            http.post("auth.test", data={"token": "xoxb-another"}),
            http.post("auth.test", content="{", headers=as_json),
            http.post("auth.test", content="[]", headers=as_json),
        ]
        assert http.get("socket").status_code == 400

    assert twin.reply() == "json é\n\nform é\n\nquery é"
    errors = ["not_authed", "invalid_auth", "invalid_json", "json_not_object"]
    assert [answer.json() for answer in refused] == [{"ok": False, "error": error} for error in errors]
    assert "query" in json.dumps(log.events)
    assert "xoxb" not in json.dumps(log.events)


_KEYS = st.sampled_from(["type", "text", "elements", "blocks", "url"])
_VALUES = st.recursive(
    st.none()
    | st.floats()
    | st.sampled_from(["", "x", "link", "markdown_text", "rich_text_section", "[{}]"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(_KEYS, inner, max_size=3),
    max_leaves=5,
)


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.sampled_from(list(METHODS.values())), st.data())
def test_any_arguments_get_an_answer_in_slacks_shape(method, data):
    workspace = SlackWorkspace(None)
    workspace.post_as_customer("Hello")
    own = workspace.post(CHANNEL, workspace.thread_ts, "")
    own.streaming = data.draw(st.booleans())
    valid = dict.fromkeys(["ts", "thread_ts", "timestamp"], own.ts) | {"user": workspace.customer}
    valid |= {"channel": CHANNEL, "channel_id": CHANNEL}
    drawn = data.draw(st.dictionaries(st.sampled_from([*method.takes, "other"]), _VALUES, max_size=2))

    answer = method.call(workspace, valid | drawn)
    assert answer["ok"] is ("error" not in answer)
    assert all(isinstance(message.visible_text, str) for message in workspace.bot_replies())
