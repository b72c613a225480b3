"""A case's evidence inside a JSON line, so that an exported version reads back whole."""

import gzip
from base64 import b64decode, b64encode
from typing import Any

from evals.datasets.evidence import Traces
from portal.traces.fragments import split_by_trace
from portal.traces.limits import UnreadableTraces
from portal.traces.otlp import decode_protobuf, decompress

KEY = "otlp_gzip_base64"


def write_traces(traces: Traces) -> list[dict[str, str]]:
    return [
        {"run_id": run_id, KEY: b64encode(gzip.compress(protobuf, 6, mtime=0)).decode()}
        for run_id, protobuf in traces
    ]


def read_traces(given: Any, most_bytes: int) -> Traces:
    """Raises ValueError with the cause."""
    traces = []
    for run in given if isinstance(given, list) else [given]:
        try:
            run_id, protobuf = run["run_id"], decompress(b64decode(run[KEY], validate=True))
            # As at ingest, so that only spans which a run could have had are kept.
            fragment = split_by_trace(decode_protobuf(protobuf)).fragments[run_id]
        except (KeyError, TypeError, ValueError, UnreadableTraces):
            raise ValueError("`traces` is not as an export wrote it. Export again, or remove it.") from None
        if (most_bytes := most_bytes - len(protobuf)) < 0:
            raise ValueError("The traces up to here are too large for one import. Split the file.")
        traces.append((run_id, fragment.to_bytes()))
    return traces
