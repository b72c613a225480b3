"""Joins the pages of an export into its file."""

import sys
from pathlib import Path
from typing import Any

from replayproof.cli.client import call, connect
from replayproof.cli.output import print_json, report, say, warn
from replayproof.common.refusals import Refusal


def export(route: str, query: dict[str, Any], output: Path | None, as_json: bool) -> None:
    # Nothing is written until every page is here, so a refusal leaves no half file.
    with connect() as client:
        pages = [call(client, "GET", route, params=query)]
        while cursor := pages[-1]["pagination"]["next_cursor"]:
            pages.append(call(client, "GET", route, params=query | {"cursor": cursor}))
    content = "".join(page["content"] for page in pages)
    data = content.encode()
    if warning := pages[-1].get("warning"):
        warn(warning)
    if output and str(output) != "-":
        try:
            output.write_bytes(data)
        except OSError as error:
            raise Refusal("unwritable_file", f"Cannot write {output}: {error}. Give another path.") from None
        written = pages[-1] | {"path": str(output), "bytes": len(data)}
        shown = {name: written[name] for name in ("path", "bytes", "hidden") if name in written}
        report(shown, f"Wrote {len(data):,} bytes to {output}.", as_json)
    elif as_json:
        print_json(pages[-1] | {"content": content})
    elif sys.stdout.isatty():
        say(content.removeprefix("\ufeff").replace("\r\n", "\n").removesuffix("\n"))
    else:
        sys.stdout.buffer.write(data)
        sys.stdout.buffer.flush()
