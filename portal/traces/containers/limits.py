from portal.traces.errors import UnreadableTraces

# What must be held in memory at once: a protobuf file, a JSON document, or one line of JSON lines.
MAX_DOCUMENT_BYTES = 256 * 1024 * 1024
# The portal's upload form, which answers within one request.
MAX_UPLOAD_BYTES = 64 * 1024 * 1024
MAX_UNPACKED_BYTES = 256 * 1024 * 1024
MOST_UPLOADED_RUNS = 100_000
MOST_UPLOADED_RECORDS = 1_000_000
# Past the size of a document, gzip may unpack to this many times its own size. Deflate can reach 1,032.
MOST_INFLATION = 200
# Records that hold no span: this many, and this many more for each record that holds one.
MOST_IDLE_RECORDS = 100_000
IDLE_RECORDS_A_USEFUL_ONE = 1000
# A run is built in memory.
MOST_SPANS_A_RUN = 200_000
MOST_BYTES_A_RUN = 512 * 1024 * 1024


def within_limit(size: int) -> None:
    if size > MAX_DOCUMENT_BYTES:
        raise UnreadableTraces(
            "too_large",
            f"One document or line is over {MAX_DOCUMENT_BYTES >> 20} MiB. "
            "Export it as JSON lines, with fewer spans on each line.",
        )
