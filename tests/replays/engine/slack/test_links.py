"""Tools that `tools.twin` links to a Slack method."""

import pytest

from replays.engine.slack.web_api import TwinLink
from replays.engine.slack.workspace import CHANNEL
from replays.engine.trial_server.log import Fault


def run(twin, link, **arguments):
    return twin.run_tool(TwinLink.model_validate(link), arguments)


def reactions(client, thread):
    messages = client.conversations_replies(channel=CHANNEL, ts=thread)["messages"]
    return [[reaction["name"] for reaction in message.get("reactions", [])] for message in messages]


def test_a_bare_link_reacts_to_the_customers_latest_message(twin, client, thread):
    twin.post_as_customer("Still down")
    twin.post_as_agent("Looking")
    assert run(twin, "reactions.add", emoji_name="eyes") == {"ok": True}
    assert run(twin, "reactions.add", emoji_name="eyes") == {"ok": False, "error": "already_reacted"}
    assert reactions(client, thread) == [[], ["eyes"], []]


def test_arguments_with_slacks_names_pass_and_null_ones_do_not(twin, client, thread):
    twin.post_as_customer("Still down")
    run(twin, "reactions.add", emoji="eyes", timestamp=thread, channel=None, why=None)
    assert reactions(client, thread) == [["eyes"], []]


def test_a_linked_message_goes_to_the_thread(twin, thread):
    run(twin, "chat.postMessage", message="Ticket 7 is open")
    assert twin.reply() == "Ticket 7 is open"
    assert run(twin, "conversations.replies")["messages"][-1]["text"] == "Ticket 7 is open"


def test_a_mapping_takes_only_what_it_names(twin, client, thread):
    link = {"method": "reactions.add", "arguments": {"name": "emoji"}}
    assert run(twin, link, emoji="tada", channel="C0PRODUCTION", reason="fixed")["ok"]
    assert reactions(client, thread) == [["tada"]]


@pytest.mark.parametrize(
    ("link", "arguments"),
    [
        ("reactions.add", {"emoji": "eyes", "reason": "seen"}),
        ("reactions.add", {"name": "eyes", "reason": "seen"}),
        ({"method": "reactions.add", "arguments": {"name": "emoij"}}, {"emoji": "eyes", "reason": "seen"}),
    ],
)
def test_an_unclear_link_is_a_fault_that_shows_the_mapping_to_write(twin, client, thread, link, arguments):
    with pytest.raises(Fault) as raised:
        run(twin, link, **arguments)
    assert (raised.value.party, raised.value.code) == ("harness", "twin_link_unclear")
    assert "{method: reactions.add, arguments: {name: TOOL_ARGUMENT}}" in raised.value.message
    assert "reason" in raised.value.message
    assert reactions(client, thread) == [[]]


@pytest.mark.parametrize(
    ("link", "advice"),
    [
        ("reaction.add", "Use one of: .*reactions.add"),
        ({"method": "reactions.add", "arguments": {"emoji_name": "name"}}, "takes name, channel, timestamp"),
    ],
)
def test_an_unknown_name_is_refused_with_the_known_ones(link, advice):
    with pytest.raises(ValueError, match=advice):
        TwinLink.model_validate(link)
