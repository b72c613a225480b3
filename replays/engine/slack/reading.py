"""The Web API methods that change nothing."""

from replays.engine.slack.arguments import SlackArguments
from replays.engine.slack.workspace import (
    BOT,
    BOT_USER,
    CHANNEL,
    CHANNEL_NAME,
    DIRECT,
    TEAM,
    Document,
    SlackError,
    SlackMessage,
    SlackWorkspace,
)


def channel_of(given: SlackArguments, name: str = "channel") -> str:
    if (channel := given.required(name)) not in (CHANNEL, DIRECT):
        raise SlackError("channel_not_found")
    return channel


def reacted_to(workspace: SlackWorkspace, given: SlackArguments) -> SlackMessage:
    if "channel" not in given or "timestamp" not in given:
        raise SlackError("no_item_specified")
    return workspace.find(channel_of(given), given.text("timestamp"))


def identity(workspace: SlackWorkspace, given: SlackArguments) -> Document:
    names = {"url": "https://replay.invalid/", "team": "Replay", "user": "agent"}
    return names | {"team_id": TEAM, "user_id": BOT_USER, "bot_id": BOT, "is_enterprise_install": False}


def user_info(workspace: SlackWorkspace, given: SlackArguments) -> Document:
    """Production's traces give an id and no profile, so there is no address here to mislead the agent."""
    user = given.text("user")
    if user not in (workspace.customer, BOT_USER):
        raise SlackError("user_not_found")
    name = "Agent" if user == BOT_USER else "Customer"
    names = {"name": name.lower(), "real_name": name, "profile": {"real_name": name, "display_name": name}}
    facts = {"id": user, "team_id": TEAM, "deleted": False, "is_bot": user == BOT_USER}
    return {"user": facts | names | {"is_admin": False, "tz": "UTC", "tz_offset": 0}}


def channel_info(workspace: SlackWorkspace, given: SlackArguments) -> Document:
    if channel_of(given) == DIRECT:
        return {"channel": {"id": DIRECT, "is_im": True, "user": workspace.customer}}
    kind = {"is_channel": True, "is_private": True, "is_im": False, "is_member": True, "is_archived": False}
    return {"channel": {"id": CHANNEL, "name": CHANNEL_NAME, **kind}}


def members(workspace: SlackWorkspace, given: SlackArguments) -> Document:
    channel_of(given)
    return {"members": [workspace.customer, BOT_USER], "response_metadata": {"next_cursor": ""}}


def open_direct(workspace: SlackWorkspace, given: SlackArguments) -> Document:
    if given.required("users") != workspace.customer:
        raise SlackError("user_not_found")
    return {"channel": {"id": DIRECT}}


def history(workspace: SlackWorkspace, given: SlackArguments) -> Document:
    messages = [each for each in reversed(workspace.in_channel(channel_of(given))) if not each.thread_ts]
    return _page(workspace, messages, given)


def replies(workspace: SlackWorkspace, given: SlackArguments) -> Document:
    channel = channel_of(given)
    ts = workspace.find(channel, given.required("ts"), "thread_not_found").ts
    thread = [each for each in workspace.in_channel(channel) if ts in (each.ts, each.thread_ts)]
    return _page(workspace, thread, given)


def reactions(workspace: SlackWorkspace, given: SlackArguments) -> Document:
    message = reacted_to(workspace, given)
    return {"type": "message", "channel": message.channel, "message": workspace.shown(message)}


def _page(workspace: SlackWorkspace, messages: list[SlackMessage], given: SlackArguments) -> Document:
    oldest = given.number("oldest", "invalid_ts_oldest")
    latest = given.number("latest", "invalid_ts_latest") or float("inf")
    ends = (oldest, latest) if given.flag("inclusive") else ()
    messages = [each for each in messages if oldest < float(each.ts) < latest or float(each.ts) in ends]
    if cursor := given.text("cursor"):
        stamps = [each.ts for each in messages]
        if cursor not in stamps:
            raise SlackError("invalid_cursor")
        messages = messages[stamps.index(cursor) :]
    limit = int(given.number("limit", "invalid_limit")) or 100
    page: Document = {"messages": [workspace.shown(each) for each in messages[:limit]]}
    if len(messages) > limit:
        return page | {"has_more": True, "response_metadata": {"next_cursor": messages[limit].ts}}
    return page | {"has_more": False}
