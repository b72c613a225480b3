"""A dialect is one file with a `Reading` subclass, listed here. The first to claim a span reads it."""

from portal.traces.dialects.chat_transcript import ChatTranscript
from portal.traces.dialects.genai import GenAI
from portal.traces.dialects.openinference import OpenInference
from portal.traces.reading import Reading
from portal.traces.span import Span

DIALECTS: tuple[type[Reading], ...] = (OpenInference, ChatTranscript, GenAI)
CONVENTION_PREFIXES = tuple(prefix for dialect in DIALECTS for prefix in dialect.prefixes)


def read(span: Span) -> Reading:
    for dialect in DIALECTS:
        if kind := dialect.kind_of(span):
            return dialect(span, kind)
    # A span of no kind can still carry an input, an output or feedback, in either convention.
    if any(event.name.startswith("gen_ai.") for event in span.events):
        return GenAI(span, "plain")
    return OpenInference(span, "plain")
