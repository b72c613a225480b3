"""Whether a content filter or the limit of tokens ended a model's answer before the model had."""

import re

from portal.traces.outline import Outline
from portal.traces.span import Span
from portal.traces.values import as_text

# In OpenAI's two APIs, Anthropic's and Gemini's, and as the Vercel AI SDK spells them.
_REASON = "length|model_length|max_tokens|max_output_tokens|content[-_]filter|safety"
_NAME = r"(?:finish_?reasons?|stop_?reason|incomplete_details)"
_OWN_KEY = re.compile(rf"(?i){_NAME}$")
_OWN_VALUE = re.compile(rf"(?i)\b(?:{_REASON})\b")
# The provider's whole response, as JSON. Quotes inside the answer's own text are escaped there.
_RESPONSE_KEYS = ("output.value", "gen_ai.output.messages")
_IN_RESPONSE = re.compile(rf'(?i)"{_NAME}":\s*(?:\{{\s*"reason":\s*)?"(?:{_REASON})"')
_IN_BYTES = re.compile(rf"(?s)eason.{{0,24}}?(?i:{_REASON})".encode())


def may_hold_a_cut(protobuf: bytes) -> bool:
    """Far quicker than reading the spans, and true whenever they hold one."""
    return bool(_IN_BYTES.search(protobuf))


def ends_cut_off(spans: list[Span]) -> bool:
    """The agent's last model call was cut off, or the one whose words it gave as its answer."""
    outline = Outline(spans)
    models, answer = outline.models, outline.transcript.output or ""
    calls = [call for call in models.calls if call.top_level]
    for call in calls:
        said = [each.text.strip() for each in models.with_messages(call).outputs if each.text]
        counts = call is calls[-1] or any(is_the_answer(text, answer) for text in said)
        if counts and any(_was_cut(node.span) for node in models.records(call)):
            return True
    return False


def is_the_answer(text: str, answer: str) -> bool:
    """A single word among others is a label that the agent used."""
    return text == answer.strip() or (" " in text and text in answer)


def _was_cut(span: Span) -> bool:
    fields = [*span.attributes.items(), *(item for event in span.events for item in event.attributes.items())]
    own = (as_text(value) or "" for key, value in fields if _OWN_KEY.search(key))
    responses = (as_text(value) or "" for key, value in fields if key in _RESPONSE_KEYS)
    return any(map(_OWN_VALUE.search, own)) or any(map(_IN_RESPONSE.search, responses))
