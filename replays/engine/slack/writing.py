"""The Web API methods that change the workspace."""

import re

from replays.engine.slack.arguments import SlackArguments
from replays.engine.slack.reading import channel_of, reacted_to
from replays.engine.slack.workspace import (
    BOT_USER,
    CHANNEL,
    CHANNEL_NAME,
    DIRECT,
    Document,
    SlackError,
    SlackMessage,
    SlackWorkspace,
)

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
    before = message.words
    if text:
        # New text takes the place of the old blocks too, unless blocks come with it.
        message.text = text
        message.parts.pop("blocks", None)
    elif parts.get("blocks"):
        message.text = ""
    message.parts |= parts
    if message.words != before:
        message.turn = len(workspace.asked)
        workspace.statuses.clear()
    return _posted(workspace, message) | {"text": message.text}


def delete(workspace: SlackWorkspace, given: SlackArguments) -> Document:
    message = workspace.messages.pop(_own(workspace, given, "cant_delete_message").ts)
    return {"channel": message.channel, "ts": message.ts}


def start_stream(workspace: SlackWorkspace, given: SlackArguments) -> Document:
    channel = channel_of(given)
    parent = workspace.find(channel, given.required("thread_ts"), "thread_not_found")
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
    """A title or suggested prompts, which the customer does not read."""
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
    text = given.text("text") or given.text("markdown_text")
    if not text and not any(parts.values()):
        raise SlackError("no_text")
    if metadata := given.structure("metadata", "invalid_metadata_format"):
        parts["metadata"] = metadata
    return text, parts


def _posted(workspace: SlackWorkspace, message: SlackMessage) -> Document:
    return {"channel": message.channel, "ts": message.ts, "message": workspace.shown(message)}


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
    return text, blocks + given.objects("blocks", "invalid_blocks")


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
