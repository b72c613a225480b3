"""The Slack Web API methods that the twin supports, and the links by which a wrapped tool calls one."""

import json
import math
import re
from collections.abc import Callable
from typing import Any, NamedTuple, Self
from urllib.parse import parse_qsl

from pydantic import BaseModel, ConfigDict, model_validator

from replays.engine import WHERE_SET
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
from replays.engine.trial_server.http import AgentRequest
from replays.engine.trial_server.log import Fault

MAX_BODY_BYTES = 2**20
MAX_DEPTH = 32
MAX_MARKDOWN_CHARACTERS = 12_000


def arguments_of(request: AgentRequest) -> Document:
    if len(request.body) > MAX_BODY_BYTES:
        raise SlackError("msg_too_long", f"the twin takes at most {MAX_BODY_BYTES // 2**20} MiB a call")
    given: Document = dict(parse_qsl(request.query, keep_blank_values=True))
    kind = request.headers.get("content-type", "").partition(";")[0].strip().lower()
    if not request.body:
        return given
    if kind == "application/json":
        document = _parsed(request.body, "invalid_json")
        if not isinstance(document, dict):
            raise SlackError("json_not_object")
        return given | document
    if kind not in ("application/x-www-form-urlencoded", "text/plain"):
        raise SlackError("invalid_post_type" if kind else "missing_post_type")
    try:
        return given | dict(parse_qsl(request.body.decode(), keep_blank_values=True))
    except ValueError:
        raise SlackError("invalid_form_data") from None


def _parsed(text: str | bytes, otherwise: str) -> Any:
    try:
        document = json.loads(text)
    except (ValueError, RecursionError):
        raise SlackError(otherwise) from None
    level = [document]
    for _ in range(MAX_DEPTH):
        holders = [each for each in level if isinstance(each, dict | list)]
        level = [inner for each in holders for inner in (each.values() if isinstance(each, dict) else each)]
    if level:
        raise SlackError(otherwise, f"nested more than {MAX_DEPTH} deep")
    return document


class SlackArguments:
    """Converts each argument to the type that the method needs, since a form sends everything as text."""

    def __init__(self, given: Document) -> None:
        self._given = {name: value for name, value in given.items() if value is not None}

    def __contains__(self, name: str) -> bool:
        return name in self._given

    def text(self, name: str) -> str:
        value = self._given.get(name, "")
        if isinstance(value, dict | list):
            raise SlackError("invalid_arguments", f"must provide a string [json-pointer:/{name}]")
        return str(value)

    def required(self, name: str) -> str:
        if name not in self:
            raise SlackError("invalid_arguments", f"missing required field: {name}")
        return self.text(name)

    def flag(self, name: str) -> bool:
        return self.text(name).lower() in ("1", "true")

    def number(self, name: str, otherwise: str) -> float:
        """Zero when it is absent, as in Slack."""
        try:
            number = float(self.text(name) or 0)
        except ValueError:
            raise SlackError(otherwise) from None
        if not 0 <= number < math.inf:
            raise SlackError(otherwise)
        return number

    def structure(self, name: str, otherwise: str) -> Any:
        value = self._given.get(name)
        return _parsed(value, otherwise) if value and isinstance(value, str) else value

    def objects(self, name: str, otherwise: str) -> list[Document]:
        value = self.structure(name, otherwise) or []
        if not isinstance(value, list) or not all(isinstance(each, dict) for each in value):
            raise SlackError(otherwise, f"must provide an array of objects [json-pointer:/{name}]")
        return value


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
    """Production's traces give only a user's id, so the profile has no email address to mislead the agent."""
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
    return {"type": "message", "channel": message.channel, "message": workspace.api_message(message)}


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
    page: Document = {"messages": [workspace.api_message(each) for each in messages[:limit]]}
    if len(messages) > limit:
        return page | {"has_more": True, "response_metadata": {"next_cursor": messages[limit].ts}}
    return page | {"has_more": False}


_EMOJI = re.compile(r"[\w+'-]{1,100}(::skin-tone-[2-6])?")


def post_message(workspace: SlackWorkspace, given: SlackArguments) -> Document:
    return _posted(workspace, _post(workspace, given))


def post_ephemeral(workspace: SlackWorkspace, given: SlackArguments) -> Document:
    if given.required("user") != workspace.customer:
        raise SlackError("user_not_in_channel")
    message = _post(workspace, given)
    message.ephemeral = True
    return {"message_ts": message.ts}


def update(workspace: SlackWorkspace, given: SlackArguments) -> Document:
    message = _own(workspace, given, "cant_update_message")
    if message.streaming:
        raise SlackError("streaming_state_conflict")
    text, parts = _content(given)
    before = message.visible_text
    if text:
        # New text takes the place of the old blocks too, unless blocks come with it.
        message.text = text
        message.parts.pop("blocks", None)
    elif parts.get("blocks"):
        message.text = ""
    message.parts |= parts
    if message.visible_text != before:
        message.turn = len(workspace.customer_messages)
        workspace.statuses.clear()
    return _posted(workspace, message) | {"text": message.text}


def delete(workspace: SlackWorkspace, given: SlackArguments) -> Document:
    message = workspace.messages.pop(_own(workspace, given, "cant_delete_message").ts)
    return {"channel": message.channel, "ts": message.ts}


def start_stream(workspace: SlackWorkspace, given: SlackArguments) -> Document:
    channel = channel_of(given)
    parent = workspace.find(channel, given.required("thread_ts"), "thread_not_found")
    if channel != DIRECT:
        for name in _RECIPIENT:
            if not given.text(name):
                raise SlackError(f"missing_{name}")
    text, blocks = _streamed(given)
    message = workspace.post(channel, parent.thread_ts or parent.ts, "")
    message.streaming = True
    _extend(message, text, blocks)
    return {"channel": channel, "ts": message.ts}


def append_stream(workspace: SlackWorkspace, given: SlackArguments) -> Document:
    message = _open_stream(workspace, given)
    _extend(message, *_streamed(given))
    return {"channel": message.channel, "ts": message.ts}


def stop_stream(workspace: SlackWorkspace, given: SlackArguments) -> Document:
    message = _open_stream(workspace, given)
    streamed = _streamed(given)
    _set_session(workspace, message.thread_ts or message.ts, given.text("session_status") or "active")
    _extend(message, *streamed)
    message.streaming = False
    workspace.statuses.clear()
    return _posted(workspace, message)


def add_reaction(workspace: SlackWorkspace, given: SlackArguments) -> Document:
    message, name = reacted_to(workspace, given), _emoji(given)
    if name in message.reactions:
        raise SlackError("already_reacted")
    message.reactions[name] = [BOT_USER]
    return {}


def remove_reaction(workspace: SlackWorkspace, given: SlackArguments) -> Document:
    if not reacted_to(workspace, given).reactions.pop(_emoji(given), None):
        raise SlackError("no_reaction")
    return {}


def set_status(workspace: SlackWorkspace, given: SlackArguments) -> Document:
    thread = _thread(workspace, given)
    if given.required("status"):
        workspace.statuses.add(thread)
    else:
        workspace.statuses.discard(thread)
    return {}


def set_session_status(workspace: SlackWorkspace, given: SlackArguments) -> Document:
    status = given.required("status")
    _set_session(workspace, _thread(workspace, given), status)
    return {"status": status}


def decorate_thread(workspace: SlackWorkspace, given: SlackArguments) -> Document:
    """Accepts a title or suggested prompts and drops them, since the customer does not read them."""
    _thread(workspace, given)
    return {}


def _post(workspace: SlackWorkspace, given: SlackArguments) -> SlackMessage:
    # Only a new message may name its channel, or a person, in place of a channel's id.
    names = {workspace.customer: DIRECT, CHANNEL_NAME: CHANNEL, f"#{CHANNEL_NAME}": CHANNEL}
    channel = names.get(given.text("channel")) or channel_of(given)
    text, parts = _content(given)
    thread_ts = given.text("thread_ts") or None
    if thread_ts:
        thread_ts = workspace.find(channel, thread_ts, "thread_not_found").thread_ts or thread_ts
    message = workspace.post(channel, thread_ts, text)
    message.parts = parts
    return message


def _content(given: SlackArguments) -> tuple[str, Document]:
    parts: Document = {
        name: given.objects(name, f"invalid_{name}") for name in ("blocks", "attachments") if name in given
    }
    if given.text("markdown_text") and (given.text("text") or parts.get("blocks")):
        raise SlackError("markdown_text_conflict")
    _limit_markdown(given.text("markdown_text"))
    text = given.text("text") or given.text("markdown_text")
    if not text and not any(parts.values()):
        raise SlackError("no_text")
    if metadata := given.structure("metadata", "invalid_metadata_format"):
        parts["metadata"] = metadata
    return text, parts


def _posted(workspace: SlackWorkspace, message: SlackMessage) -> Document:
    return {"channel": message.channel, "ts": message.ts, "message": workspace.api_message(message)}


def _own(workspace: SlackWorkspace, given: SlackArguments, otherwise: str) -> SlackMessage:
    message = workspace.find(channel_of(given), given.required("ts"))
    if message.user != BOT_USER:
        raise SlackError(otherwise)
    return message


def _open_stream(workspace: SlackWorkspace, given: SlackArguments) -> SlackMessage:
    message = _own(workspace, given, "message_not_owned_by_app")
    if not message.streaming:
        raise SlackError("message_not_in_streaming_state")
    return message


def _streamed(given: SlackArguments) -> tuple[str, list[Document]]:
    text, blocks = given.text("markdown_text"), []
    for chunk in map(SlackArguments, given.objects("chunks", "invalid_chunks")):
        if chunk.text("type") == "markdown_text":
            text += chunk.text("text")
        blocks += chunk.objects("blocks", "invalid_chunks")
    _limit_markdown(text)
    return text, blocks + given.objects("blocks", "invalid_blocks")


def _limit_markdown(text: str) -> None:
    if len(text) > MAX_MARKDOWN_CHARACTERS:
        raise SlackError(
            "msg_too_long", f"markdown_text takes at most {MAX_MARKDOWN_CHARACTERS:,} characters"
        )


def _extend(message: SlackMessage, text: str, blocks: list[Document]) -> None:
    message.text += text
    if blocks:
        message.parts["blocks"] = message.parts.get("blocks", []) + blocks


def _set_session(workspace: SlackWorkspace, thread: str, status: str) -> None:
    if status == "processing":
        workspace.processing.add(thread)
    elif status in ("active", "suspended", "closed"):
        workspace.processing.discard(thread)
    else:
        raise SlackError("invalid_arguments", "the status must be active, processing, suspended or closed")


def _emoji(given: SlackArguments) -> str:
    if not _EMOJI.fullmatch(name := given.required("name")):
        raise SlackError("invalid_name")
    return name


def _thread(workspace: SlackWorkspace, given: SlackArguments) -> str:
    message = workspace.find(
        channel_of(given, "channel_id"), given.required("thread_ts"), "invalid_thread_ts"
    )
    return message.thread_ts or message.ts


class SlackMethod(NamedTuple):
    answer: Callable[[SlackWorkspace, SlackArguments], Document]
    # The other fields are for linked tools. The tool itself must supply these arguments.
    required: tuple[str, ...] = ()
    # These arguments default to the conversation's own channel, thread or user.
    implied: tuple[str, ...] = ()
    optional: tuple[str, ...] = ()

    @property
    def takes(self) -> tuple[str, ...]:
        return self.required + self.implied + self.optional

    def call(self, workspace: SlackWorkspace, given: Document) -> Document:
        try:
            return {"ok": True, **self.answer(workspace, SlackArguments(given))}
        except SlackError as error:
            return error.answer


_CONTENT = ("blocks", "attachments", "markdown_text", "metadata")
_STREAMED = ("chunks", "blocks")
_PAGING = ("oldest", "latest", "inclusive", "limit", "cursor")
_MESSAGE = ("channel", "timestamp")
_THREAD = ("channel", "thread_ts")
_RECIPIENT = ("recipient_team_id", "recipient_user_id")
_ASSISTANT = ("channel_id", "thread_ts")

METHODS = {
    "agents.sessions.rename": SlackMethod(decorate_thread, ("title",), _ASSISTANT),
    "agents.sessions.setStatus": SlackMethod(set_session_status, ("status",), _ASSISTANT, ("title",)),
    "assistant.threads.setStatus": SlackMethod(set_status, ("status",), _ASSISTANT, ("loading_messages",)),
    "assistant.threads.setSuggestedPrompts": SlackMethod(decorate_thread, ("prompts",), _ASSISTANT),
    "assistant.threads.setTitle": SlackMethod(decorate_thread, ("title",), _ASSISTANT),
    "auth.test": SlackMethod(identity),
    "chat.appendStream": SlackMethod(append_stream, ("ts", "markdown_text"), ("channel",), _STREAMED),
    "chat.delete": SlackMethod(delete, ("ts",), ("channel",)),
    "chat.postEphemeral": SlackMethod(post_ephemeral, ("text",), (*_THREAD, "user"), _CONTENT),
    "chat.postMessage": SlackMethod(post_message, ("text",), _THREAD, _CONTENT),
    "chat.startStream": SlackMethod(start_stream, (), _THREAD + _RECIPIENT, ("markdown_text", *_STREAMED)),
    "chat.stopStream": SlackMethod(stop_stream, ("ts",), ("channel",), ("markdown_text", *_STREAMED)),
    "chat.update": SlackMethod(update, ("ts", "text"), ("channel",), _CONTENT),
    "conversations.history": SlackMethod(history, (), ("channel",), _PAGING),
    "conversations.info": SlackMethod(channel_info, (), ("channel",)),
    "conversations.members": SlackMethod(members, (), ("channel",)),
    "conversations.open": SlackMethod(open_direct, ("users",)),
    "conversations.replies": SlackMethod(replies, (), ("channel", "ts"), _PAGING),
    "reactions.add": SlackMethod(add_reaction, ("name",), _MESSAGE),
    "reactions.get": SlackMethod(reactions, (), _MESSAGE),
    "reactions.remove": SlackMethod(remove_reaction, ("name",), _MESSAGE),
    "users.info": SlackMethod(user_info, ("user",)),
}


# One entry of `tools.twin` in replayproof.yaml.
class TwinLink(BaseModel):
    model_config = ConfigDict(strict=True, frozen=True, extra="forbid")

    method: str
    # Maps each of Slack's arguments to the tool's. Without it, equal names are matched, and a single leftover
    # argument fills a single missing one.
    arguments: dict[str, str] | None = None

    @model_validator(mode="before")
    @classmethod
    def _read_bare_name(cls, given: Any) -> Any:
        return {"method": given} if isinstance(given, str) else given

    @model_validator(mode="after")
    def _check_names(self) -> Self:
        if self.method not in METHODS:
            raise ValueError(
                f"The Slack twin has no method {self.method!r}. Use one of: {', '.join(METHODS)}."
            )
        takes = METHODS[self.method].takes
        for name in self.arguments or ():
            if name not in takes:
                raise ValueError(
                    f"{self.method} has no argument {name!r}; it takes {', '.join(takes) or 'none'}. "
                    "Write Slack's name on the left and the tool's on the right."
                )
        return self

    def slack_arguments(self, workspace: SlackWorkspace, arguments: Document) -> Document:
        given = self._matched(arguments) if self.arguments is None else self._mapped(arguments)
        given = {name: value for name, value in given.items() if value is not None}
        implied = {"channel": CHANNEL, "channel_id": CHANNEL, "user": workspace.customer}
        implied |= {"recipient_team_id": TEAM, "recipient_user_id": workspace.customer}
        if workspace.customer_messages:
            implied |= {
                "timestamp": workspace.customer_messages[-1].ts,
                "ts": workspace.customer_messages[0].ts,
            }
            # The customer's thread exists only in their own channel.
            if given.get("channel", CHANNEL) == CHANNEL:
                implied["thread_ts"] = workspace.customer_messages[0].ts
        return {name: implied[name] for name in METHODS[self.method].implied if name in implied} | given

    def _mapped(self, arguments: Document) -> Document:
        mapping = self.arguments or {}
        for name in METHODS[self.method].required:
            if name in mapping and mapping[name] not in arguments:
                raise self._unclear(f"takes `{name}` from `{mapping[name]}`, which the call lacks", arguments)
        return {name: arguments.get(source) for name, source in mapping.items()}

    def _matched(self, arguments: Document) -> Document:
        method = METHODS[self.method]
        given = {name: value for name, value in arguments.items() if name in method.takes}
        left = [name for name, value in arguments.items() if name not in given and value is not None]
        wanted = [name for name in method.required if name not in given]
        if len(left) == len(wanted) == 1:
            return given | {wanted[0]: arguments[left[0]]}
        if left:
            raise self._unclear(f"does not say what to do with {', '.join(left)}", arguments)
        return given

    def _unclear(self, problem: str, arguments: Document) -> Fault:
        method = METHODS[self.method]
        mapping = ", ".join(f"{name}: TOOL_ARGUMENT" for name in method.required)
        return Fault(
            "harness",
            "twin_link_unclear",
            f"The link to {self.method} {problem}. Under tools.twin in {WHERE_SET}, write it as "
            f"{{method: {self.method}, arguments: {{{mapping}}}}}. The method takes "
            f"{', '.join(method.takes) or 'nothing'}, and the tool was given {json.dumps(list(arguments))}.",
        )
