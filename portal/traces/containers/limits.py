from portal.traces.errors import UnreadableTraces

# What must be held in memory at once: a protobuf file, a JSON document, or one line of JSON lines.
MAX_DOCUMENT_BYTES = 256 * 1024 * 1024
# The portal's upload form, which answers within one request.
MAX_UPLOAD_BYTES = 64 * 1024 * 1024
MAX_UNPACKED_BYTES = 256 * 1024 * 1024


def within_limit(size: int) -> None:
    if size > MAX_DOCUMENT_BYTES:
        raise UnreadableTraces(
            "too_large",
            f"One document or line is over {MAX_DOCUMENT_BYTES >> 20} MiB. "
            "Export it as JSON lines, with fewer spans on each line.",
        )
