"""What a judge is shown: the selected classes of evidence, redacted, as one list of events."""

import json
from collections.abc import Collection, Sequence
from typing import Any

from evals.scoring.judge.config import EvidenceClass
from evals.scoring.judge.redaction import Redactor
from evals.scoring.judge.timeline import history, this_turn
from portal.traces.run import ContextSource, Message, Run, Step, ToolCall
from portal.traces.values import REDACTED

NOT_RECORDED = "[not recorded]"
# A shorter document could be in a person's message by chance.
_SHORTEST_DOCUMENT = 20

Event = dict[str, Any]


class Evidence:
    def __init__(self, runs: Sequence[Run], classes: Collection[EvidenceClass], redactor: Redactor) -> None:
        self.events: list[Event] = []
        self.redactions = 0
        # False when the events say only that nothing was recorded.
        self.recorded = False
        self._messages = EvidenceClass.MESSAGES in classes
        self._tool_calls = EvidenceClass.TOOL_CALLS in classes
        self._context = EvidenceClass.CONTEXT in classes
        self._redactor = redactor
        self._instructions: list[str | None] = []
        self._calls = 0
        for turn, run in enumerate(runs, 1):
            self._turn = turn
            self._add_run(run)

    def add_reference(self, kind: str, value: Any) -> None:
        self.events.append({"turn": "reference", "type": kind, "value": self._redacted(value)})

    def _add_run(self, run: Run) -> None:
        self._numbers: dict[str | None, int] = {}
        self._documents = [text.strip() for step in run.steps for text in step.documents]
        if self._context:
            self._add_instructions(run)
        # A later run's history is the runs before it.
        for item in history(run) if self._turn == 1 else ():
            self._add_item(item, earlier=True)
        for item in this_turn(run):
            self._add_item(item, earlier=False)
        if self._tool_calls and run.tool_names is None:
            self._add("tool_calls", calls=NOT_RECORDED)
        elif self._tool_calls:
            self.recorded = True
            if not run.tool_calls:
                self._add("no_tool_calls")
        if self._context:
            self._add_steps(sorted(run.steps, key=lambda step: step.start_time_unix_nano or 0))

    def _add(self, kind: str, earlier: bool = False, **fields: Any) -> None:
        self.events.append({"turn": "earlier" if earlier else self._turn, "type": kind, **fields})

    def _add_instructions(self, run: Run) -> None:
        texts = [message.content for message in run.messages if message.role == "system"]
        texts = list(dict.fromkeys(filter(_is_recorded, texts))) or [None]
        if texts != self._instructions:
            self._instructions = texts
            for text in texts:
                self.recorded |= text is not None
                self._add("instructions", text=self._shown(text))

    def _add_item(self, item: Message | ToolCall, earlier: bool) -> None:
        if isinstance(item, ToolCall):
            self._add_call(item, earlier)
        elif item.role == "tool" and self._tool_calls:
            self._add("tool_text", earlier, text=self._shown(item.content))
        elif item.role in ("user", "assistant") and self._messages:
            self._add_message(item, earlier)

    def _add_message(self, message: Message, earlier: bool) -> None:
        fields: dict[str, Any] = {"text": "" if message.images else NOT_RECORDED}
        if message.content is not None and _is_recorded(message.content):
            self.recorded |= not earlier
            fields["text"] = self._text(message.content, self._pasted_documents(message))
        if message.images:
            fields["images_not_shown"] = len(message.images)
        self._add("person" if message.role == "user" else "agent", earlier, **fields)

    def _pasted_documents(self, message: Message) -> list[str]:
        """Where a trace has only the filled template, the person's message holds what was retrieved."""
        if self._context or message.role != "user":
            return []
        whole = len((message.content or "").strip())
        return [text for text in self._documents if _SHORTEST_DOCUMENT <= len(text) < whole]

    def _add_call(self, call: ToolCall, earlier: bool) -> None:
        self._calls += 1
        self._numbers[call.span_id] = self._calls
        if not self._tool_calls:
            return
        fields = {"name": self._text(call.name), "arguments": self._shown(call.arguments)}
        if call.result is not None or call.error is None:
            fields["result"] = self._shown(call.result)
        if call.error is not None:
            fields["error"] = self._shown(call.error)
        elif call.span_id is None and call.result is None:
            fields["ran"] = NOT_RECORDED
        self._add("tool_call", earlier, number=self._calls, **fields)

    def _add_steps(self, steps: list[Step]) -> None:
        retrievals: dict[str | None, int] = {}
        for step in steps:
            if step.kind == "retrieval":
                retrievals[step.span_id] = number = len(retrievals) + 1
                for text in step.documents or [NOT_RECORDED]:
                    self._add("document", retrieval=number, text=self._shown(text))
                self.recorded |= any(map(_is_recorded, step.documents))
        models = [step for step in steps if step.kind == "model"]
        for number, step in enumerate(models, 1):
            sources = [self._source(source, retrievals) for source in step.context]
            self.recorded |= bool(sources)
            self._add("model_step", number=number, sources=sources or NOT_RECORDED)
        if not models:
            self._add("model_step", sources=NOT_RECORDED)

    def _source(self, source: ContextSource, retrievals: dict[str | None, int]) -> dict[str, Any]:
        # Never the excerpt: it may be of another class, and was cut before it could be redacted.
        fields: dict[str, Any] = {"kind": source.kind, "characters": source.characters}
        if source.earlier:
            fields["earlier"] = True
        if source.kind == "retrieval":
            fields["retrieval"] = retrievals.get(source.span_id, NOT_RECORDED)
        elif source.kind == "tool_result":
            fields["tool"] = self._shown(source.name)
            if not source.earlier:
                fields["tool_call"] = (source.span_id and self._numbers.get(source.span_id)) or NOT_RECORDED
        return fields

    def _shown(self, value: Any) -> Any:
        return NOT_RECORDED if value in (None, REDACTED, NOT_RECORDED) else self._redacted(value)

    def _redacted(self, value: Any) -> Any:
        if isinstance(value, str):
            return self._text(value)
        if isinstance(value, list):
            return [self._redacted(item) for item in value]
        if isinstance(value, dict):
            members: dict[str, Any] = {}
            for key, item in value.items():
                name = self._text(key)
                # Two keys may differ only in what was removed.
                while name in members:
                    name += f" ({len(members) + 1})"
                members[name] = self._redacted(item)
            return members
        if value is None or isinstance(value, bool):
            return value
        written = json.dumps(value)
        return value if (shown := self._text(written)) == written else shown

    def _text(self, text: str, literals: Sequence[str] = ()) -> str:
        text, count = self._redactor.redact(text, literals)
        self.redactions += count
        return text


def _is_recorded(text: str | None) -> bool:
    return text not in (None, "", REDACTED)
