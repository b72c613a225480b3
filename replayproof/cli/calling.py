"""Turns one command's flags into a request, and its answer into output."""

import json
import sys
from dataclasses import dataclass
from functools import partial, reduce
from pathlib import Path
from string import punctuation
from typing import Any
from urllib.parse import quote

import typer

from replayproof.cli.client import call, connect, require_person
from replayproof.cli.experiments import DESCRIPTIONS as OF_EXPERIMENTS
from replayproof.cli.exporting import export
from replayproof.cli.output import outline, print_json, report, say, short_name, table, warn
from replayproof.cli.previews import describe_preview
from replayproof.cli.replays import DESCRIPTIONS as OF_REPLAYS
from replayproof.cli.reviews import DESCRIPTIONS
from replayproof.common.refusals import Refusal

Entry = dict[str, Any]

DESCRIPTIONS.update(OF_REPLAYS)
DESCRIPTIONS.update(OF_EXPERIMENTS)


@dataclass(frozen=True, kw_only=True)
class Options:
    project: str | None
    as_json: bool
    file: Path | None = None
    confirm_token: str | None = None
    idempotency_key: str | None = None
    all_pages: bool = False
    output: Path | None = None


def run_operation(entry: Entry, values: list[tuple[Entry, Any]], options: Options) -> None:
    if entry["people_only"]:
        require_person()
    route, arguments = entry["route"], _request_file(options.file) if options.file else {}
    for field, value in values:
        *parents, name = field["path"]
        if f"{{{name}}}" in route:
            route = route.replace(f"{{{name}}}", quote(value, safe="", errors="replace"))
            continue
        holder = arguments
        for parent in parents:
            if not isinstance(holder.get(parent), dict):
                holder[parent] = {}
            holder = holder[parent]
        holder[name] = _value(field, value)
    query = {"project_id": options.project} if options.project else {}
    if entry["exports"]:
        export(route, _flattened(arguments) | query, options.output, options.as_json)
    elif entry["method"] == "GET":
        _read(entry, route, _flattened(arguments) | query, options)
    else:
        _write(entry, route, arguments, query, options)


def _flattened(arguments: dict[str, Any]) -> dict[str, Any]:
    """For a query string."""
    return {name: json.dumps(each) if isinstance(each, dict) else each for name, each in arguments.items()}


def _value(field: Entry, given: Any) -> Any:
    if field["type"] == "array":
        parts = given if field["verbatim"] else [part.strip() for each in given for part in each.split(",")]
        # So that an empty value gives an empty list, as does `none` where it cannot be meant as an item.
        return [] if field["choices"] and parts == ["none"] else [part for part in parts if part]
    if field["type"] == "json":
        return _json(_text(Path(given[1:])) if given.startswith("@") else given, field["path"][-1])
    if field["path"][-1].endswith("_json") and given.startswith("@"):
        return _text(Path(given[1:]))
    if field["choices"]:
        return {short_name(choice): choice for choice in field["choices"]}.get(given.lower(), given)
    return given


def _text(path: Path) -> str:
    try:
        data = sys.stdin.buffer.read() if str(path) == "-" else path.read_bytes()
        return data.decode("utf-8-sig")
    except (OSError, UnicodeDecodeError) as error:
        raise Refusal("unreadable_file", f"Cannot read {path}: {error}. Give a JSON file in UTF-8.") from None


def _json(text: str, name: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise Refusal("invalid_json", f"{name} is not valid JSON: {error}.") from None


def _request_file(path: Path) -> dict[str, Any]:
    request = _json(_text(path), str(path))
    if not isinstance(request, dict):
        raise Refusal("invalid_json", f"{path} must hold one JSON object.")
    return request


def _read(entry: Entry, route: str, query: dict[str, Any], options: Options) -> None:
    describe = DESCRIPTIONS.get(entry["command"])
    with connect() as client:
        answer = call(client, "GET", route, params=query)
        if not entry["columns"]:
            return report(answer, (describe or outline)(answer), options.as_json)
        plural = next(name for name, value in answer.items() if isinstance(value, list))
        while options.all_pages and (cursor := answer["pagination"]["next_cursor"]):
            page = call(client, "GET", route, params=query | {"cursor": cursor})
            answer[plural] += page[plural]
            answer["pagination"] = page["pagination"]
    if options.as_json:
        return print_json(answer)
    say(describe(answer) if describe else _listing(entry, plural, answer[plural]))
    if cursor := answer["pagination"]["next_cursor"]:
        warn(f"There are more. Add --all, or --cursor {cursor}")
    if warning := answer.get("warning"):
        warn(warning)
    if unindexed := answer.get("unindexed_runs"):
        warn(f"The search does not cover {unindexed:,} new run(s) yet.")
    return None


def _listing(entry: Entry, plural: str, found: list[dict[str, Any]]) -> str:
    columns = [column.split(".") for column in entry["columns"]]
    rows = [[reduce(lambda at, key: at and at[key], column, row) for column in columns] for row in found]
    return table([_heading(column) for column in columns], rows) if rows else f"No {plural} found."


def _heading(column: list[str]) -> str:
    # A part's name or status would read as the row's own.
    return column[0] if column[-1] in ("name", "status") else column[-1]


def _receipt(receipt: dict[str, Any]) -> str:
    rest = {name: value for name, value in receipt.items() if name != "proof_url"}
    proof = f"\n\nProof: {receipt['proof_url']}" if receipt.get("proof_url") else ""
    return f"Done.\n{outline(rest, '  ')}{proof}"


def _write(entry: Entry, route: str, body: dict[str, Any], query: dict[str, str], options: Options) -> None:
    if options.confirm_token == "":
        # An unset shell variable must not pass for a write that was applied.
        raise Refusal("confirm_token_invalid", "--confirm-token is empty. Leave it out to get a preview.")
    headers = {"Content-Type": "application/json"}
    if options.idempotency_key:
        headers["Idempotency-Key"] = quote(options.idempotency_key, safe=punctuation + " ", errors="replace")
    with connect() as client:
        request = partial(call, client, entry["method"], route, content=json.dumps(body), headers=headers)
        token = options.confirm_token
        if not token:
            answer = request(params=query)
            preview = answer["structuredContent"]["preview"]
            report(answer, describe_preview(preview["details"]), options.as_json)
            token = preview["confirm_token"]
            if options.as_json:
                return
            if not (sys.stdin.isatty() and sys.stdout.isatty()):
                say("\nNothing has changed. To apply this, repeat the command with:")
                say(f"  --confirm-token {token}")
                return
            typer.confirm("\nApply this?", abort=True)
        answer = request(params=query | {"confirm_token": token})
    describe = DESCRIPTIONS.get(entry["command"], _receipt)
    report(answer, describe(answer["structuredContent"]["receipt"]), options.as_json)
