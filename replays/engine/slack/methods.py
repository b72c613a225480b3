"""The Web API methods that take the bot's token."""

from collections.abc import Callable
from typing import NamedTuple

from replays.engine.slack import reading, writing
from replays.engine.slack.arguments import Arguments
from replays.engine.slack.workspace import Document, SlackError, Workspace


class Method(NamedTuple):
    answer: Callable[[Workspace, Arguments], Document]
    # The rest is for linked tools. What only the tool can supply:
    required: tuple[str, ...] = ()
    # What the conversation supplies, unless the tool does:
    implied: tuple[str, ...] = ()
    optional: tuple[str, ...] = ()

    @property
    def takes(self) -> tuple[str, ...]:
        return self.required + self.implied + self.optional

    def call(self, workspace: Workspace, given: Document) -> Document:
        try:
            return {"ok": True, **self.answer(workspace, Arguments(given))}
        except SlackError as error:
            return error.answer


_CONTENT = ("blocks", "attachments", "markdown_text", "metadata")
_STREAMED = ("chunks", "blocks")
_PAGING = ("oldest", "latest", "inclusive", "limit", "cursor")
_MESSAGE = ("channel", "timestamp")
_THREAD = ("channel", "thread_ts")
_ASSISTANT = ("channel_id", "thread_ts")

METHODS = {
    "agents.sessions.rename": Method(writing.decorate_thread, ("title",), _ASSISTANT),
    "agents.sessions.setStatus": Method(writing.set_session_status, ("status",), _ASSISTANT, ("title",)),
    "assistant.threads.setStatus": Method(writing.set_status, ("status",), _ASSISTANT, ("loading_messages",)),
    "assistant.threads.setSuggestedPrompts": Method(writing.decorate_thread, ("prompts",), _ASSISTANT),
    "assistant.threads.setTitle": Method(writing.decorate_thread, ("title",), _ASSISTANT),
    "auth.test": Method(reading.identity),
    "chat.appendStream": Method(writing.append_stream, ("ts", "markdown_text"), ("channel",), _STREAMED),
    "chat.delete": Method(writing.delete, ("ts",), ("channel",)),
    "chat.postEphemeral": Method(writing.post_ephemeral, ("text",), (*_THREAD, "user"), _CONTENT),
    "chat.postMessage": Method(writing.post_message, ("text",), _THREAD, _CONTENT),
    "chat.startStream": Method(writing.start_stream, (), _THREAD, ("markdown_text", *_STREAMED)),
    "chat.stopStream": Method(writing.stop_stream, ("ts",), ("channel",), ("markdown_text", *_STREAMED)),
    "chat.update": Method(writing.update, ("ts", "text"), ("channel",), _CONTENT),
    "conversations.history": Method(reading.history, (), ("channel",), _PAGING),
    "conversations.info": Method(reading.channel_info, (), ("channel",)),
    "conversations.members": Method(reading.members, (), ("channel",)),
    "conversations.open": Method(reading.open_direct, ("users",)),
    "conversations.replies": Method(reading.replies, (), ("channel", "ts"), _PAGING),
    "reactions.add": Method(writing.add_reaction, ("name",), _MESSAGE),
    "reactions.get": Method(reading.reactions, (), _MESSAGE),
    "reactions.remove": Method(writing.remove_reaction, ("name",), _MESSAGE),
    "users.info": Method(reading.user_info, ("user",)),
}
