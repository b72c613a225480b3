"""Compares a trial's model request with production's, and describes the first difference."""

import ast
import json
import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from difflib import unified_diff
from itertools import islice, zip_longest
from typing import Any

from evals.scoring.patterns import MARK
from portal.traces.run import Message, ToolRequest
from portal.traces.span_reader import ToolDefinition
from portal.traces.values import safe_optional, safe_value, structured, unquoted
from replayproof.common.text import counted
from replays.engine.model_proxy.apis.interface import ModelApi, ModelRequest, system_prompt_in
from replays.engine.model_proxy.clock import with_productions_clock
from replays.engine.model_proxy.recording import RecordedCall
from replays.engine.model_proxy.redacted import matches_redacted
from replays.engine.scenes.production import Definition

_LONGEST_LITERAL = 200_000
_PYTHON_WORDS = {"True": "true", "False": "false", "None": "null"}
_USERS_MESSAGE = "the user's message"
# Pydantic AI adds this paragraph to a request for some models, and leaves it out of its trace.
_FRAMEWORKS_NOTE = re.compile(r"(?m)^Mid-conversation system messages from the application .*$")

MAX_DIFF_LINES = 200
_LONG_LINE = 200
_SENTENCE_END = re.compile(r"(?<=[.!?] )|(?<=。)")
# difflib takes quadratic time at worst, so it gets only this many lines past the first difference.
_MAX_COMPARED_LINES = 2000
_CONTEXT = 3


@dataclass(frozen=True, slots=True)
class RequestPart:
    # Worded to stand in a sentence, such as "the result of lookup".
    label: str
    # None when production did not record it.
    text: str | None
    # For a tool's result, the call that it answers.
    answers: ToolRequest | None = None


Pair = tuple[RequestPart | None, RequestPart | None]


@dataclass(frozen=True, slots=True)
class RequestDifference:
    summary: str
    diff: str


def find_difference(
    call: RecordedCall, model_request: ModelRequest, raised_again: Collection[str]
) -> RequestDifference | None:
    """`raised_again` names the tools whose recorded error has been replayed in this turn."""
    comparer = _RequestComparer(call, model_request.api, raised_again)
    pairs = [
        (old, old) if old and new and comparer.same(old, new) else (old, new)
        for old, new in comparer.pairs(model_request)
    ]
    changed = next(((old, new) for old, new in pairs if old is not new), None)
    if changed is None:
        return None
    before, after = (_lines(pair[side] for pair in pairs) for side in (0, 1))
    return RequestDifference(_summary(*changed), _diff(before, after))


def extra_call_difference(model_request: ModelRequest, recorded: int) -> RequestDifference:
    added = _lines(iter(list(conversation_parts(model_request.messages))[-2:]))
    return RequestDifference(
        f"Production made {counted(recorded, 'model call')} in this turn, and no more.", _diff([], added)
    )


class _RequestComparer:
    def __init__(self, call: RecordedCall, api: ModelApi, raised_again: Collection[str]) -> None:
        self._call, self._api, self._raised_again = call, api, raised_again
        # With these gaps, whole messages and tools may be missing from the recording.
        self._has_gaps = not call.gaps.isdisjoint({"dropped_attributes", "cut_values", "redacted"})

    def pairs(self, model_request: ModelRequest) -> Iterator[Pair]:
        call = self._call
        if prompt := system_prompt_in(call.messages):
            prompts = (_plain_prompt(prompt), _plain_prompt(model_request.system or ""))
            yield (
                RequestPart("the system prompt", prompts[0]),
                RequestPart("the system prompt", with_productions_clock(*prompts)),
            )
        if call.tools is not None:
            offered = {part.label: part for part in tool_parts(model_request.functions)}
            yield from ((old, offered.pop(old.label, None)) for old in tool_parts(call.tools))
            if not self._has_gaps:
                yield from ((None, new) for new in offered.values())
        if recorded := list(conversation_parts(call.messages)):
            sent = list(conversation_parts(model_request.messages))
            if len(recorded) != len(sent) and not self._has_gaps:
                recorded, sent = _with_user_parts_joined(recorded), _with_user_parts_joined(sent)
            if not (self._has_gaps and self._is_within(recorded, sent)):
                yield from zip_longest(recorded, sent)

    def same(self, old: RequestPart, new: RequestPart) -> bool:
        if old.label != new.label:
            return False
        if old.text is None or old.text == new.text or (old.answers and self._raised_both_times(old.answers)):
            return True
        before, after = canonical_text(old.text), canonical_text(new.text or "")
        if "cut_values" in self._call.gaps and (new.text or "").startswith(old.text):
            return True
        # The Vercel AI SDK traces a rejection as this object, which each provider then words in its own way.
        if old.answers and isinstance(recorded := structured(old.text), dict):
            if recorded.get("type") == "execution-denied" and "denied" in after.lower():
                return True
            if recorded == {"type": "execution-denied", "reason": new.text}:
                return True
        if before == after or (MARK in before and matches_redacted(before, after)):
            return True
        # A trace may hold the result from before the framework put it into the form that the API requires.
        bare = self._api.bare_result(new.text) if new.answers and new.text else None
        return bare is not None and self.same(old, RequestPart(new.label, bare))

    def _is_within(self, recorded: list[RequestPart], sent: list[RequestPart]) -> bool:
        left = iter(sent)
        return all(any(self.same(old, new) for new in left) for old in recorded if old.text is not None)

    def _raised_both_times(self, request: ToolRequest) -> bool:
        """If so, the result is only a framework's wording of the replayed error, and is not compared."""
        return request.name in self._raised_again and any(
            failed.name == request.name
            and (
                failed.call_id == request.call_id if failed.call_id else failed.arguments == request.arguments
            )
            for failed in self._call.errors
        )


def _plain_prompt(prompt: str) -> str:
    """A trace and a request may join the parts of one prompt with different numbers of line breaks."""
    return re.sub(r"\n{2,}", "\n", _FRAMEWORKS_NOTE.sub("", prompt)).strip()


def _with_user_parts_joined(parts: list[RequestPart]) -> list[RequestPart]:
    """Some APIs want the roles to alternate, so frameworks send the user's adjacent messages as one."""
    joined: list[RequestPart] = []
    for part in parts:
        last = joined[-1] if joined else part
        if joined and last.label == part.label == _USERS_MESSAGE and last.text and part.text:
            joined[-1] = replace(last, text=f"{last.text}\n{part.text}")
        else:
            joined.append(part)
    return joined


def tool_parts(tools: Iterable[Definition | ToolDefinition]) -> Iterator[RequestPart]:
    for tool in sorted(tools, key=lambda tool: tool.name):
        yield RequestPart(f"the tool {tool.name}", safe_optional(tool.description))
        schema = None if tool.parameters is None else safe_value(tool.parameters)
        yield RequestPart(f"the schema of {tool.name}", None if schema is None else _json_text(schema))


def conversation_parts(messages: list[Message]) -> Iterator[RequestPart]:
    """Earlier turns give only their messages, since an agent may or may not keep their tool calls."""
    said = _joined([message for message in messages if message.role != "system"])
    steps = _react_steps(said)
    openings = [at for at, message in enumerate(said) if message.role == "user" and at not in steps]
    first, last = (openings[0], openings[-1]) if openings else (0, 0)
    # Anything before the person's first message is a greeting, which a trial's history never has.
    for at, message in enumerate(said[first:], first):
        if at < last and (message.role == "tool" or message.requests or at in steps):
            continue
        if message.role == "user":
            yield RequestPart(_USERS_MESSAGE, message.content)
        elif message.role == "assistant" and not message.requests:
            yield RequestPart("the assistant's message", message.content)
        elif message.role == "assistant":
            yield from _calls_and_results(message.requests, said[at + 1 :])


def canonical_text(text: str) -> str:
    """Gives equal JSON values the same text, even where a framework wrote one as Python prints it."""
    text = text.strip()
    value = structured(text)
    if isinstance(value, str) and text.startswith(("{", "[")) and len(text) <= _LONGEST_LITERAL:
        with suppress(ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
            return _json_text(json.loads(json.dumps(ast.literal_eval(text))))
        return text
    if not isinstance(value, str):
        return _json_text(value)
    text = str(unquoted(text)).strip()
    with suppress(ValueError, RecursionError):
        return _json_text(json.loads(_PYTHON_WORDS.get(text, text)))
    return text


def _json_text(value: Any) -> str:
    plain = json.loads(json.dumps(safe_value(value)), parse_float=_whole_if_it_is)
    return json.dumps(plain, indent=2, sort_keys=True, ensure_ascii=False)


def _whole_if_it_is(text: str) -> float:
    number = float(text)
    return int(number) if number.is_integer() else number


def _joined(messages: list[Message]) -> list[Message]:
    """Joins an answer's text and tool calls, which are separate items in Responses but not in chat."""
    joined: list[Message] = []
    for message in messages:
        if message.requests and joined and joined[-1].role == "assistant":
            joined[-1] = replace(joined[-1], requests=[*joined[-1].requests, *message.requests])
        else:
            joined.append(message)
    return joined


def _react_steps(said: list[Message]) -> set[int]:
    """The positions of ReAct steps, where a tool is called in text and its result has the user's role."""
    return {
        step
        for at in range(1, len(said))
        if (said[at].content or "").startswith("Observation:") and "Action" in (said[at - 1].content or "")
        for step in (at - 1, at)
    }


def _calls_and_results(requests: list[ToolRequest], after: list[Message]) -> Iterator[RequestPart]:
    """Yields each call followed by its result, because parallel calls finish in any order."""
    results = after[: next((at for at, message in enumerate(after) if message.role != "tool"), None)]
    for request in requests:
        arguments = request.arguments
        text = arguments if arguments is None or isinstance(arguments, str) else json.dumps(arguments)
        yield RequestPart(f"the call of {request.name}", text)
        ids = [result.call_id for result in results]
        known = {other.call_id for other in requests}
        unclaimed = next(
            (at for at, call_id in enumerate(ids) if call_id is None or call_id not in known), None
        )
        at = ids.index(request.call_id) if request.call_id in ids else unclaimed
        yield RequestPart(
            f"the result of {request.name}", None if at is None else results.pop(at).content, request
        )


def _summary(old: RequestPart | None, new: RequestPart | None) -> str:
    if old and new and old.label == new.label:
        return f"{old.label[0].upper()}{old.label[1:]} differs from production's."
    if old and new:
        return f"The request has {new.label} where production's had {old.label}."
    if old:
        return f"The request lacks {old.label}, which production's had."
    assert new
    return f"The request adds {new.label}, which production's did not have."


def _lines(parts: Iterator[RequestPart | None]) -> list[str]:
    lines = []
    for part in filter(None, parts):
        lines.append(f"{part.label}:")
        if part.text:
            lines += [
                f"  {piece}" for line in canonical_text(part.text).split("\n") for piece in _folded(line)
            ]
    return lines


def _folded(line: str) -> list[str]:
    """Splits a long line into sentences, so that the diff points at the one that changed."""
    sentences = _SENTENCE_END.split(line) if len(line) > _LONG_LINE else [line]
    return [text[at : at + _LONG_LINE] for text in sentences for at in range(0, len(text) or 1, _LONG_LINE)]


def _diff(before: list[str], after: list[str]) -> str:
    parting = next(at for at, (old, new) in enumerate(zip_longest([*before, 0], [*after, 1])) if old != new)
    stop = parting + _MAX_COMPARED_LINES
    lines = unified_diff(before[:stop], after[:stop], "production", "trial", n=_CONTEXT, lineterm="")
    shown = list(islice(lines, MAX_DIFF_LINES))
    is_cut = next(lines, None) is not None or before[stop:] != after[stop:]
    return "\n".join([*shown, "[the rest of the diff is cut]"] if is_cut else shown)
