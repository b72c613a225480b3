"""The dialects: the conventions by which instrumentation libraries name a span's attributes.

Each is a `SpanReader` subclass in a file of its own. To add one, list it in `DIALECTS`. The first dialect
whose `kind_of` accepts a span reads it. Langfuse is not listed, because it wraps the reader of another
dialect.
"""

from portal.traces.dialects import langfuse
from portal.traces.dialects.chat_transcript import ChatTranscript
from portal.traces.dialects.genai import GenAI
from portal.traces.dialects.genai_events import GenAIEvents
from portal.traces.dialects.google_adk import GoogleADK
from portal.traces.dialects.openinference import OpenInference
from portal.traces.dialects.openllmetry import OpenLLMetry
from portal.traces.dialects.vercel import Vercel
from portal.traces.span import Span
from portal.traces.span_reader import SpanReader

# The vendors come before GenAI, since they write some of its attributes too.
DIALECTS: tuple[type[SpanReader], ...] = (
    OpenInference,
    ChatTranscript,
    Vercel,
    GoogleADK,
    OpenLLMetry,
    GenAIEvents,
    GenAI,
)
_ALL: tuple[type[SpanReader], ...] = (*DIALECTS, langfuse.Langfuse)
CONVENTION_PREFIXES = tuple(prefix for dialect in _ALL for prefix in dialect.prefixes)
METADATA_PREFIXES = tuple(prefix for dialect in _ALL for prefix in dialect.metadata_prefixes)
SESSION_KEYS = tuple(key for dialect in _ALL for key in dialect.session_keys)
USER_KEYS = tuple(key for dialect in _ALL for key in dialect.user_keys)


def reader_for(span: Span) -> SpanReader:
    reader = _in_its_own_dialect(span)
    return langfuse.Langfuse(reader) if langfuse.TYPE in span.attributes else reader


def _in_its_own_dialect(span: Span) -> SpanReader:
    for dialect in DIALECTS:
        if kind := dialect.kind_of(span):
            return dialect(span, kind)
    # A span of no kind can still carry an input, an output or feedback, in either convention.
    if any(event.name.startswith("gen_ai.") for event in span.events):
        return GenAI(span, "plain")
    return OpenInference(span, "plain")
