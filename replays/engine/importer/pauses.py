"""Finds where production waited for a person, and makes one turn of the traces before and after.

A framework ends its run at a pause and starts another to resume. Read alone, the second trace repeats the
person's message, and the call that waited is in both. The marks of each framework are in `pause_signs`.
"""

from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import Any

from opentelemetry.proto.trace.v1.trace_pb2 import Status

from portal.traces.build import build_run
from portal.traces.payloads import tool_arguments
from portal.traces.run import Gap, Run, ToolRequest
from portal.traces.span import Span
from portal.traces.tool_calls import tool_spans
from portal.traces.tree import ModelCallIndex, Node, build_tree, in_time_order
from portal.traces.values import as_text, safe_text, safe_value
from replays.engine.importer import pause_signs as signs
from replays.engine.importer.pause_signs import UNREAD
from replays.engine.scenes.production import Record

NO_RESUME = Gap(
    code="no_resume",
    message="The agent paused for a person, and no trace shows it resuming. Export that trace too, or write "
    "the decision under `pauses` in scene.yaml. With the OpenAI Agents SDK, put `with trace(...)` around "
    "the run and its resume.",
)


@dataclass(slots=True, eq=False)
class _AskedCall:
    """A call that a model asked for, and the tool spans that it led to before the next model call."""

    request: ToolRequest
    model: Node
    following: Node | None
    spans: list[Node] = field(default_factory=list)

    @property
    def result_given(self) -> str | None:
        """What the next model call was told of it."""
        said = reversed(self.following.inputs) if self.following and self.request.call_id else ()
        return next(
            (m.text or "" for m in said if m.role == "tool" and m.call_id == self.request.call_id), None
        )

    @property
    def continued_by(self) -> Node | None:
        """The next model call, if it answers the same message."""
        said = self.following.inputs if self.following else []
        return self.following if said and said[-1].role == "tool" else None


@dataclass(slots=True)
class _FoundPause:
    at: Node
    # A span of the run that went on. None if the traces have none.
    resumed: Node | None
    calls: list[tuple[_AskedCall, bool | None]]
    # LangGraph's `request` and `resume`, as far as they can be read.
    values: Record = field(default_factory=dict)


@dataclass(slots=True)
class JoinedTurn:
    run: Run
    spans: list[Span]
    # `pauses` as scene.yaml lists them, `resumed_by` and `calls_left_out`. It is empty without a pause.
    paused: Record


def join_turns(traces: Mapping[str, list[Span]]) -> Iterator[JoinedTurn]:
    """Yields a run for each trace, except that a trace which resumes another is joined to it."""
    finder = _PauseFinder(traces)
    pauses = finder.pauses()
    first = {run_id: run_id for run_id in traces}
    for pause in pauses:
        if pause.resumed:
            first[finder.run_ids[pause.resumed]] = first[finder.run_ids[pause.at]]
    for run_id, spans in traces.items():
        if own := [pause for pause in pauses if first[finder.run_ids[pause.at]] == run_id]:
            yield _joined({each: traces[each] for each in traces if first[each] == run_id}, own, finder)
        elif first[run_id] == run_id:
            yield JoinedTurn(build_run(run_id, spans), spans, {})


def _joined(
    traces: Mapping[str, list[Span]], pauses: list[_FoundPause], finder: "_PauseFinder"
) -> JoinedTurn:
    not_run = [
        call for pause in pauses for call, approved in pause.calls if approved is False or not pause.resumed
    ]
    left_out = {
        node.span.span_id for node in (*finder.attempts, *(n for call in not_run for n in call.spans))
    }
    interrupted = {node.span.span_id for node in finder.interrupts}
    # An interrupt is no error, and a span in which a tool did not run is no call.
    spans = [
        replace(span, status_code=Status.STATUS_CODE_OK, attributes={}, events=[], name="paused")
        if span.span_id in left_out
        else replace(span, status_code=Status.STATUS_CODE_OK)
        if span.span_id in interrupted
        else span
        for own in traces.values()
        for span in own
    ]
    parts = [build_run(run_id, own) for run_id, own in traces.items()]
    run = build_run(parts[0].run_id, spans)
    run.input, run.output = parts[0].input or run.input, parts[-1].output or run.output
    if run.duration_ms is not None:
        # The person's wait is not the agent's time.
        run.duration_ms = sum(part.duration_ms or 0 for part in parts)
    _forget_requests(run, [call.request for call in dict.fromkeys(not_run)])
    if not all(pause.resumed for pause in pauses):
        run.missing.append(NO_RESUME)
    waits = Counter(call for pause in pauses for call, _ in pause.calls)
    records = [
        pause.values
        | {"calls": [_call_record(call, approved, waits[call]) for call, approved in pause.calls]}
        for pause in pauses
    ]
    fewer = sum(len(part.tool_calls) for part in parts) - len(run.tool_calls)
    recorded = [span for own in traces.values() for span in own]
    return JoinedTurn(
        run, recorded, {"pauses": records, "resumed_by": list(traces)[1:], "calls_left_out": fewer}
    )


def _forget_requests(run: Run, requests: Sequence[ToolRequest]) -> None:
    """A request with no span counts as a call that may have run. These are known not to have."""
    unrecorded = Counter(run.unrecorded_calls or ()) - Counter(request.name for request in requests)
    run.unrecorded_calls = list(unrecorded.elements()) or None
    for request in requests:
        for call in run.tool_calls:
            if (call.span_id, call.name, call.call_id) == (None, request.name, request.call_id):
                run.tool_calls.remove(call)
                break
    run.tool_names = [call.name for call in run.tool_calls]
    still = {
        "no_tool_spans": unrecorded or any(call.span_id is None for call in run.tool_calls),
        "no_tool_result": any(call.result is None and call.error is None for call in run.tool_calls),
    }
    run.missing = [gap for gap in run.missing if still.get(gap.code, True)]


def _call_record(call: _AskedCall, approved: bool | None, waits: int) -> Record:
    arguments = safe_value(tool_arguments(call.request.arguments))
    record = {
        "tool": safe_text(call.request.name),
        "arguments": arguments if isinstance(arguments, dict) else {},
        "approved": approved,
    }
    return record | ({"approvals_needed": waits} if waits > 1 else {})


class _PauseFinder:
    def __init__(self, traces: Mapping[str, list[Span]]) -> None:
        self.run_ids: dict[Node, str] = {}
        self._models: list[Node] = []
        self._tools: list[Node] = []
        for run_id, spans in traces.items():
            work = [node for node in build_tree(spans) if node.is_work]
            self.run_ids |= dict.fromkeys(work, run_id)
            index = ModelCallIndex(work)
            self._models += [index.with_messages(call) for call in index.calls if call.top_level]
            self._tools += [node for node in tool_spans(work) if node.top_level]
        self._models.sort(key=in_time_order)
        self._tools.sort(key=in_time_order)
        self.interrupts = {node: found for node in self.run_ids if (found := signs.interrupts_in(node))}
        # The tool spans that ended in a pause.
        self.attempts = {
            above for node in self.interrupts for above in (node, *node.ancestors()) if above.kind == "tool"
        }
        self._asked = list(self._asked_calls())

    def pauses(self) -> list[_FoundPause]:
        found = list(self._at_interrupts())
        taken = {call for pause in found for call, _ in pause.calls}
        found += self._at_approvals([call for call in self._asked if call not in taken])
        return sorted(found, key=lambda pause: in_time_order(pause.at))

    def _asked_calls(self) -> Iterator[_AskedCall]:
        starts = [node.span.start for node in self._tools]
        for model, following in zip(self._models, [*self._models[1:], None], strict=False):
            calls = [_AskedCall(each, model, following) for said in model.outputs for each in said.requests]
            end = bisect_right(starts, following.span.start) if following else len(starts)
            for node in self._tools[bisect_left(starts, model.span.start) : end] if calls else ():
                if call := _call_behind(node, calls):
                    call.spans.append(node)
            yield from calls

    def _at_interrupts(self) -> Iterator[_FoundPause]:
        if not self.interrupts:
            return
        resumes = {node: value for node in self.run_ids if (value := signs.resume_in(node)) is not None}
        in_order = sorted(resumes, key=in_time_order)

        def resume_of(node: Node) -> Node | None:
            later = next((each for each in in_order if each.span.start >= node.span.end), None)
            # A model that was called in between shows that the person left the pause and wrote again.
            moved_on = later and any(
                node.span.end < model.span.start < later.span.start
                and self.run_ids[model] != self.run_ids[node]
                for model in self._models
            )
            return None if moved_on else later

        # The spans around the one that raised an interrupt repeat it.
        around = {above for node in self.interrupts for above in node.ancestors()}
        innermost = sorted(self.interrupts.keys() - around, key=in_time_order)
        for resumed, group in groupby(innermost, resume_of):
            raised = [(node, key, value) for node in group for key, value in self.interrupts[node]]
            given = resumes[resumed] if resumed else UNREAD
            by_id = isinstance(given, dict) and any(key in given for _, key, _ in raised)
            for node, key, request in raised:
                # One that the map leaves out is raised again.
                if not by_id or key in given:
                    resume = given[key] if by_id else given
                    values = {"request": request, "resume": resume}
                    calls = list(self._waiting_at(node, request, resumed, resume))
                    yield _FoundPause(
                        node, resumed, calls, {k: v for k, v in values.items() if v is not UNREAD}
                    )

    def _waiting_at(
        self, node: Node, request: Any, resumed: Node | None, resume: Any
    ) -> Iterator[tuple[_AskedCall, bool | None]]:
        says = signs.reads_as_approval(resume)
        if tool := next((above for above in [node, *node.ancestors()][::-1] if above.kind == "tool"), None):
            # The tool's span comes again whatever the person said, so only their words tell.
            call = next((call for call in self._asked if tool in call.spans), None)
            yield call or _without_a_request(tool), says
            return
        last = next((model for model in reversed(self._models) if model.span.start < node.span.start), None)
        waiting = [
            call
            for call in self._asked
            if call.model is last and all(ran.span.start > node.span.start for ran in call.spans)
        ]
        # A pause may hold up calls that it is not about.
        asked_about = "" if request is UNREAD else as_text(request) or ""
        for call in [call for call in waiting if call.request.name in asked_about] or waiting:
            yield call, bool(call.spans or (says and not self._tools)) if resumed else None
        if not waiting and resumed:
            # The graph's own code made the calls that follow, up to the next model call or pause.
            stops = (each.span.start for each in (*self._models, *self.interrupts))
            end = min((start for start in stops if start > resumed.span.start), default=resumed.span.end)
            for ran in self._tools:
                if resumed.span.start <= ran.span.start <= min(end, resumed.span.end):
                    yield _without_a_request(ran), True

    def _at_approvals(self, calls: list[_AskedCall]) -> Iterator[_FoundPause]:
        """The tools that a framework was told need approval."""
        deferred = {
            (run_id, key) for node, run_id in self.run_ids.items() for key in signs.deferred_call_ids(node)
        }
        handing_off = signs.agents_that_handed_off(self._tools)
        for call in calls:
            asking = [
                n for n in call.spans[:1] if signs.only_asked_for_approval(n, call.following, handing_off)
            ]
            self.attempts.update(asking)
            ran = next(iter(call.spans[len(asking) :]), None)
            rejected = signs.tells_of_a_rejection(ran.reader.tool_call().result if ran else call.result_given)
            if (
                asking
                or rejected
                or (self.run_ids[call.model], call.request.call_id) in deferred
                or (ran and signs.ran_in_a_later_invocation(ran, call.model, call.request.call_id))
            ):
                resumed = ran or call.continued_by
                approved = False if rejected else bool(ran) if resumed else None
                yield _FoundPause(call.model, resumed, [(call, approved)])


def _call_behind(tool: Node, calls: list[_AskedCall]) -> _AskedCall | None:
    named = [call for call in calls if call.request.name == tool.reader.tool_name()]
    if len(named) < 2:
        return next(iter(named), None)
    ran = tool.reader.tool_call()
    same = [call for call in named if ran.call_id and call.request.call_id == ran.call_id]
    for call in () if same else named:
        given = tool_arguments(call.request.arguments)
        # Some frameworks record a lone argument's value and lose its name.
        if given == ran.arguments or (isinstance(given, dict) and list(given.values()) == [ran.arguments]):
            same.append(call)
    return min(same, key=lambda call: len(call.spans), default=None)


def _without_a_request(tool: Node) -> _AskedCall:
    ran = tool.reader.tool_call()
    request = ToolRequest(name=tool.reader.tool_name(), arguments=ran.arguments, call_id=ran.call_id)
    return _AskedCall(request, tool, None, [tool])
