"""The Web API methods that take the bot's token."""

from collections.abc import Callable
from typing import NamedTuple

from replays.engine.slack import reading, writing
from replays.engine.slack.arguments import SlackArguments
from replays.engine.slack.workspace import Document, SlackError, SlackWorkspace


class SlackMethod(NamedTuple):
    answer: Callable[[SlackWorkspace, SlackArguments], Document]
    # The rest is for linked tools. What only the tool can supply:
    required: tuple[str, ...] = ()
    # What the conversation supplies, unless the tool does:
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
_ASSISTANT = ("channel_id", "thread_ts")

METHODS = {
    "agents.sessions.rename": SlackMethod(writing.decorate_thread, ("title",), _ASSISTANT),
    "agents.sessions.setStatus": SlackMethod(writing.set_session_status, ("status",), _ASSISTANT, ("title",)),
    "assistant.threads.setStatus": SlackMethod(
        writing.set_status, ("status",), _ASSISTANT, ("loading_messages",)
    ),
    "assistant.threads.setSuggestedPrompts": SlackMethod(writing.decorate_thread, ("prompts",), _ASSISTANT),
    "assistant.threads.setTitle": SlackMethod(writing.decorate_thread, ("title",), _ASSISTANT),
    "auth.test": SlackMethod(reading.identity),
    "chat.appendStream": SlackMethod(writing.append_stream, ("ts", "markdown_text"), ("channel",), _STREAMED),
    "chat.delete": SlackMethod(writing.delete, ("ts",), ("channel",)),
    "chat.postEphemeral": SlackMethod(writing.post_ephemeral, ("text",), (*_THREAD, "user"), _CONTENT),
    "chat.postMessage": SlackMethod(writing.post_message, ("text",), _THREAD, _CONTENT),
    "chat.startStream": SlackMethod(writing.start_stream, (), _THREAD, ("markdown_text", *_STREAMED)),
    "chat.stopStream": SlackMethod(writing.stop_stream, ("ts",), ("channel",), ("markdown_text", *_STREAMED)),
    "chat.update": SlackMethod(writing.update, ("ts", "text"), ("channel",), _CONTENT),
    "conversations.history": SlackMethod(reading.history, (), ("channel",), _PAGING),
    "conversations.info": SlackMethod(reading.channel_info, (), ("channel",)),
    "conversations.members": SlackMethod(reading.members, (), ("channel",)),
    "conversations.open": SlackMethod(reading.open_direct, ("users",)),
    "conversations.replies": SlackMethod(reading.replies, (), ("channel", "ts"), _PAGING),
    "reactions.add": SlackMethod(writing.add_reaction, ("name",), _MESSAGE),
    "reactions.get": SlackMethod(reading.reactions, (), _MESSAGE),
    "reactions.remove": SlackMethod(writing.remove_reaction, ("name",), _MESSAGE),
    "users.info": SlackMethod(reading.user_info, ("user",)),
}
