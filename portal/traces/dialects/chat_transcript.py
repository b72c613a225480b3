"""A whole conversation on one span, as `containers/transcripts.py` writes it."""

from portal.traces.chat import read_chat
from portal.traces.definitions import definitions_in
from portal.traces.reading import Dialogue, Kind, Reading, ToolDefinition
from portal.traces.span import Span
from portal.traces.speakers import read_dialogue
from portal.traces.values import as_name, structured, unquoted

MESSAGES = "replayproof.transcript.messages"
SYSTEM = "replayproof.transcript.system"
TOOLS = "replayproof.transcript.tools"


class ChatTranscript(Reading):
    prefixes = ("replayproof.transcript.",)

    @staticmethod
    def kind_of(span: Span) -> Kind | None:
        return "agent" if MESSAGES in span.attributes else None

    def conversation(self) -> Dialogue:
        listed = structured(self.attributes[MESSAGES])
        dialogue = read_dialogue(listed if isinstance(listed, list) else [])
        if system := self.attributes.get(SYSTEM):
            content = unquoted(system) if str(system).startswith('"') else structured(system)
            dialogue.messages[:0] = read_chat([{"role": "system", "content": content}])
        return dialogue

    def model(self) -> str | None:
        return as_name(self.attributes.get("metadata.model"))

    def definitions(self) -> list[ToolDefinition]:
        return definitions_in(self.attributes.get(TOOLS))
