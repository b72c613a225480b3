"""The spans that both products get, encoded before any clock starts, and what is true of them."""

from collections import defaultdict
from collections.abc import Iterable
from datetime import UTC, datetime

from opentelemetry.proto.trace.v1.trace_pb2 import Span, Status

from benchmarks.otlp_load import make_batches, span_count
from benchmarks.versus.rules import Rule, SpanRow

PROJECT = "support"


class Workload:
    def __init__(self, spans: Iterable[Span], spans_a_request: int = 512) -> None:
        everything = list(spans)
        batches = make_batches(iter(everything), spans_a_request, PROJECT)
        self.requests = [(batch.SerializeToString(), span_count(batch)) for batch in batches]
        self.spans = len(everything)
        self._runs: dict[str, list[SpanRow]] = defaultdict(list)
        for span in everything:
            if (row := _row(span))["span_kind"] != "LLM" or row["status_code"] == "ERROR":
                self._runs[span.trace_id.hex()].append(row)
        roots = [span for span in everything if not span.parent_span_id]
        self._roots = sorted(roots, key=lambda span: span.start_time_unix_nano)
        self.runs = len(roots)

    @property
    def newest_question(self) -> str:
        return str(_row(self._roots[-1])["input.value"])

    def start_of_newest(self, runs: int) -> datetime:
        return datetime.fromtimestamp(self._roots[-runs].start_time_unix_nano // 10**9, UTC)

    def verdicts_of_newest(self, runs: int, rule: Rule) -> dict[str, float]:
        run_ids = [root.trace_id.hex() for root in self._roots[-runs:]]
        return {run_id: float(rule.holds(self._runs[run_id])) for run_id in run_ids}


def _row(span: Span) -> SpanRow:
    attributes = {each.key: each.value.string_value for each in span.attributes}
    return {
        "parent_id": span.parent_span_id.hex() or None,
        "name": span.name,
        "span_kind": attributes["openinference.span.kind"],
        "start_time": span.start_time_unix_nano,
        "status_code": "ERROR" if span.status.code == Status.STATUS_CODE_ERROR else "OK",
        "input.value": attributes.get("input.value"),
    }
