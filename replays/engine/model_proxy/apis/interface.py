"""What the proxy needs from a model API, and the forms that requests and answers have in all of them."""

import json
import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal

from portal.gateway.replies import MAX_TOKENS
from portal.traces.build import as_message
from portal.traces.payloads import read_chat
from portal.traces.run import Message, ToolRequest
from portal.traces.span_reader import ToolDefinition
from replays.engine.model_proxy.apis import sse
from replays.engine.spending import ItemizedUsage
from replays.engine.trial_server.http import AgentRequest, BadRequest, ServiceResponse, error_response

Document = dict[str, Any]
# Why an answer ended early. "broken" means that the model wrote a tool call or JSON that cannot be used.
EarlyStop = Literal["limit", "filter", "broken"]

# Every id in a recorded response contains this, so that none of them is taken for a provider's own.
RECORDED_ID_MARK = "_recorded_"

# An error's message can quote the API key, so only an error code of this shape is kept.
_CODE = re.compile(r"[a-z]{2,20}(?:_[a-z]{1,20}){0,5}")


@dataclass(frozen=True, slots=True, kw_only=True)
class ModelRequest:
    api: "ModelApi"
    body: Document
    model: str
    streamed: bool
    # The conversation in the API's own form, with any earlier part that the request refers to by its id.
    items: list[Any]
    messages: list[Message]
    functions: list[ToolDefinition]
    # The request's own limit on the tokens of one answer.
    token_limit: int | None
    # The parts of the user's messages that are not text, such as images.
    attachments: list[Document]
    # Whether the provider adds tools, or earlier messages, that the trial cannot see.
    has_stored_tools: bool = False
    has_stored_history: bool = False
    # The query of its address, in an API that reads one.
    query: dict[str, str] = field(default_factory=dict)

    @property
    def system(self) -> str | None:
        return system_prompt_in(self.messages)

    @property
    def offered(self) -> list[str]:
        return self.api.offered_names(self.body)


@dataclass(frozen=True, slots=True)
class ModelOutput:
    content: str | None
    requests: Sequence[ToolRequest] = ()


@dataclass(frozen=True, slots=True, kw_only=True)
class LiveBody:
    """A request's body as the provider gets it, with what bounds its cost."""

    body: Document
    # The most tokens that all its answers can have together. 0 means that it has no limit.
    output_tokens: int
    # The most input tokens that the provider adds to those in the body. None means that there is no bound.
    added_input_tokens: int | None = 0
    writes_cache: bool = False
    # Whether it asks for a usage event that the agent does not expect.
    adds_usage: bool = False
    # The body with its token limit also under the older name `max_tokens`, for servers that read no other.
    with_max_tokens: Document | None = None


@dataclass(slots=True)
class StreamedCall:
    """A tool call whose arguments may arrive as pieces of JSON text."""

    name: str = ""
    arguments: Any = None
    pieces: list[str] = field(default_factory=list)


class ModelResponse(ABC):
    """The text, tool calls and usage of a provider's response, parsed as it passes through the proxy."""

    stream_type: ClassVar[str] = sse.CONTENT_TYPE

    def __init__(self) -> None:
        self.usage = ItemizedUsage()
        self.has_answer = self.has_error = False
        # Used only to tell whose fault an error was. It is never logged.
        self.error_text = ""
        self.error_code: str | None = None
        # `is_whole`: the stream has said that the answer is complete. `is_over`: no more events follow.
        self.is_whole = self.is_over = False
        self.stopped_by: EarlyStop | None = None
        # Whether it holds something other than text, thinking and function calls, such as an image.
        self._has_other = False
        self._text: list[str] = []
        self._calls: dict[str, StreamedCall] = {}

    @abstractmethod
    def read_body(self, body: bytes) -> None: ...

    @abstractmethod
    def read_event(self, event: bytes) -> bool:
        """Takes in one event of a stream. Returns whether it is the one that `adds_usage` asks for."""

    def events(self, chunks: Iterable[bytes]) -> Iterator[bytes]:
        """Yields each event, byte for byte, as soon as it is complete."""
        return sse.split_events(chunks)

    def is_keep_alive(self, event: bytes) -> bool:
        return b"data:" not in event

    @property
    def answer(self) -> ModelOutput:
        calls = [
            {"name": call.name, "arguments": "".join(call.pieces) or call.arguments}
            for call in self._calls.values()
        ]
        return output_of([{"role": "assistant", "content": "".join(self._text), "tool_calls": calls}])

    @property
    def is_empty(self) -> bool:
        answer = self.answer
        return not ((answer.content or "").strip() or answer.requests or self._has_other)

    @property
    def has_a_broken_call(self) -> bool:
        given = (request.arguments for request in self.answer.requests)
        is_cut = any(isinstance(each, str) and each.lstrip().startswith("{") for each in given)
        return is_cut or self.stopped_by == "broken"

    def _add_text(self, text: Any) -> None:
        if isinstance(text, str):
            self._text.append(text)

    def _note_error(self, error: Any, *codes: Any) -> None:
        self.has_error, self.error_text = True, str(error)
        self.error_code = next((c for c in codes if isinstance(c, str) and _CODE.fullmatch(c)), None)


class ModelApi(ABC):
    """One format. Each trial has its own instance, which may remember the trial's earlier responses."""

    # The `api` of a `model_call` event.
    name: ClassVar[str]
    # Is found in the path of a request for an answer.
    path: ClassVar[re.Pattern[str]]
    # Is found in the path of a request that only counts tokens, which is free.
    counting_path: ClassVar[re.Pattern[str] | None] = None
    # The ids that a provider accepts for a tool call. Production may have used another provider.
    call_id: ClassVar[re.Pattern[str]] = re.compile(r".+", re.DOTALL)

    @abstractmethod
    def offered_names(self, body: Document) -> list[str]:
        """A hosted tool's name begins with `hosted:`, so that it is never mistaken for a wrapped tool."""

    @abstractmethod
    def read(self, request: AgentRequest, body: Document) -> ModelRequest:
        """Raises BadRequest if the provider would refuse the body too."""

    @abstractmethod
    def recorded(self, model_request: ModelRequest, answer: ModelOutput, number: int) -> ServiceResponse:
        """Writes production's answer as the provider would. `number` is unique in the trial."""

    @abstractmethod
    def live_body(self, model_request: ModelRequest, cap: int | None, *, is_priced: bool) -> LiveBody:
        """`cap` is the token limit to add if the request has none."""

    @abstractmethod
    def new_response(self) -> ModelResponse: ...

    def bare_result(self, text: str) -> str | None:
        """A tool's result without the wrapper that this API makes frameworks add, if it has one."""
        return None

    def remember(self, model_request: ModelRequest, response: ModelResponse, tokens: int) -> None:
        """For an API in which a later request can refer to this response, and so read `tokens` again."""
        return

    def error(self, status: int, code: str, message: str) -> ServiceResponse:
        """An error of the trial's own, in a form in which this API's clients show the message."""
        return error_response(status, code, message)


def read_messages(items: list[Any]) -> list[Message]:
    """Reads messages in the same way as a trace's, so that the two can be compared."""
    return [as_message(said) for said in read_chat(objects(items))]


def with_system(system: Any, items: list[Any]) -> list[Message]:
    return read_messages([{"role": "system", "content": system}, *items] if system else items)


def output_of(items: list[Any]) -> ModelOutput:
    said = read_messages(items)
    content = "\n".join(message.content for message in said if message.content)
    return ModelOutput(content or None, [request for message in said for request in message.requests])


def system_prompt_in(messages: list[Message]) -> str | None:
    return "\n\n".join(said.content for said in messages if said.role == "system" and said.content) or None


def objects(value: Any) -> list[Document]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def required_list(body: Document, key: str) -> list[Any]:
    if not isinstance(given := body.get(key), list):
        raise BadRequest(f"`{key}` must be a list.")
    return given


def user_parts(items: list[Any], key: str = "content") -> Iterator[Document]:
    """The parts of the user's messages that are not text."""
    from_user = (item for item in objects(items) if item.get("role") == "user")
    return (part for item in from_user for part in objects(item.get(key)) if "text" not in part)


def positive_int(value: object) -> int | None:
    return int(value) if isinstance(value, int | float) and 0 < value < 2**53 else None


def tokens_in(usage: Any, *keys: str) -> int | None:
    """The sum of these counts, or None if the provider reported none of them."""
    given = (usage.get(key) for key in keys) if isinstance(usage, dict) else ()
    counts = [count for count in given if type(count) is int and 0 <= count <= MAX_TOKENS]
    return sum(counts) if counts else None


def arguments_text(call: ToolRequest) -> str:
    # The arguments are text when the model did not write a JSON object.
    given = call.arguments
    return given if isinstance(given, str) else json.dumps(given, ensure_ascii=False)
