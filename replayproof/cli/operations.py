"""Makes a command for each operation in the catalogue, and turns its flags into a request.

`make catalogue` generates the catalogue from the portal's operations. A write is previewed first. On a
terminal the user is then asked to confirm it, and elsewhere the command prints the token that does.
"""

import json
import sys
from base64 import b64encode
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial, reduce
from importlib.resources import files
from inspect import Parameter, Signature
from pathlib import Path
from typing import Annotated, Any

import typer

from replayproof.cli import traces
from replayproof.cli.client import (
    call,
    connect,
    parsed_json,
    path_segment,
    project_query,
    require_person,
    write_headers,
)
from replayproof.cli.formatters import FORMATTERS, describe_preview
from replayproof.cli.gates import check
from replayproof.cli.output import AsJson, Project, outline, print_json, report, say, short_name, table, warn
from replayproof.cli.portal_replays import wait
from replayproof.common.refusals import Refusal
from replayproof.common.text import counted, decode_text
from replayproof.common.wire import CASE_FILE_LIMITS, MAX_CASE_FILE_BYTES, packed_cases

Entry = dict[str, Any]
ConfirmToken = Annotated[str | None, typer.Option(help="From the preview. Applies the write.")]
IdempotencyKey = Annotated[str | None, typer.Option(help="Makes the write safe to repeat.")]

GROUP_HELP = {
    "runs": "Read stored runs.",
    "conversations": "Read the conversations that runs form.",
    "evals": "Create evaluators, score runs and read results.",
    "evals evaluators": "Create and read evaluators and their versions.",
    "evals backfills": "Score many stored runs in the background.",
    "erasures": "Erase a run, a conversation or an end user for good.",
    "retention": "Choose how long runs are kept.",
    "evals datasets": "Collect cases, and freeze them as versions.",
    "evals experiments": "Compare recorded configurations on the same cases.",
    "evals rules": "Score a share of production runs automatically.",
    "evals budget": "Limit paid evaluations, and read what they used.",
    "evals prices": "Price the judges' models, so that a money limit can be guaranteed.",
    "evals policy": "Choose what may go to a judge.",
    "evals annotations": "Record and read human judgments.",
    "evals gates": "Decide from stored results whether a release may go out.",
    "review": "Have people label runs, and check judges against them.",
    "review rubrics": "Create and read the questions that reviewers answer.",
    "review queues": "Create, fill and read review queues.",
    "replays": "Replay suites in the portal, and read and compare the results.",
    "replays suites": "Read stored suites. `scenes upload` sends one, and `pull` fetches one.",
    "people": "List a project's people, and change their roles.",
    "invitations": "Invite people to a project.",
    "connected-agents": "List and revoke the agents that people have connected.",
    "keys": "Create and revoke API keys.",
    "audit": "Read who changed what.",
    "limits": "Limit the write operations of keys, people and the workspace.",
}

_EVERY_COMMAND = {"project": Project, "as_json": AsJson}
_WRITES = {
    "file": Annotated[
        Path | None,
        typer.Option(help="The request as a JSON file, or - for standard input. Flags override it."),
    ],
    "confirm_token": ConfirmToken,
    "idempotency_key": IdempotencyKey,
}
_LISTS = {"all_pages": Annotated[bool, typer.Option("--all", help="Follow the cursor to the end.")]}
_EXPORTS = {
    "output": Annotated[Path | None, typer.Option(help="Write the file here instead of printing it.")]
}
_FLAG_ALIASES = {"--rule-id": ["--rule"]}
_FLAGS = {"as_json", "all_pages"}


def add_commands(app: typer.Typer, arguments: list[str] | None) -> None:
    """Adds the catalogue's commands. Given a command line's `arguments`, it skips those of other groups."""
    groups = {"": app, "traces": traces.app}
    for name, help in GROUP_HELP.items():
        parent, _, word = name.rpartition(" ")
        groups[name] = typer.Typer(help=help, no_args_is_help=True)
        groups[parent].add_typer(groups[name], name=word)
    for entry in json.loads(files(__package__).joinpath("catalogue.json").read_bytes()):
        group, _, word = entry["command"].rpartition(" ")
        # typer builds every command that it is given, and all of them take 60 ms.
        if arguments is None or set(group.split()) <= set(arguments):
            groups[group].command(word, help=entry["help"])(_command(entry))
    groups["evals datasets"].command("import")(import_cases)
    groups["evals gates"].command()(check)
    groups["replays"].command()(wait)


def _command(entry: Entry) -> Callable[..., None]:
    def command(**given: Any) -> None:
        values = [(field, given.pop(_identifier(field))) for field in entry["fields"]]
        run_operation(
            entry, [(field, value) for field, value in values if value is not None], CommandOptions(**given)
        )

    own = _EVERY_COMMAND | (_WRITES if entry["method"] != "GET" else _LISTS if entry["columns"] else {})
    own |= _EXPORTS if entry["exports"] else {}
    parameters = [_parameter(entry, field) for field in entry["fields"]] + [
        Parameter(name, Parameter.KEYWORD_ONLY, annotation=kind, default=False if name in _FLAGS else None)
        for name, kind in own.items()
    ]
    command.__signature__ = Signature(parameters)  # type: ignore[attr-defined]
    command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return command


def _identifier(field: Entry) -> str:
    return f"field_{field['path'][-1]}"


def _parameter(entry: Entry, field: Entry) -> Parameter:
    """A field's flag or argument. The portal checks the value, so the refusal is the same as over REST."""
    name, help = field["path"][-1], field["help"]
    if f"{{{name}}}" in entry["route"]:
        argument = Annotated[str, typer.Argument(metavar=name.upper(), help=help)]
        return Parameter(_identifier(field), Parameter.KEYWORD_ONLY, annotation=argument)
    if field["choices"]:
        help += f" One of: {', '.join(map(short_name, field['choices']))}."
    if name.endswith("_json") or field["type"] == "json":
        help += " JSON; @PATH reads it from a file."
    if field["type"] == "array":
        help += " Repeat the flag" + ("." if field["verbatim"] else ", or separate with commas.")
        help += " `none` is an empty list." if field["choices"] else ""
    flag = "--" + name.replace("_", "-")
    kinds: dict[str, tuple[Any, str]] = {
        "boolean": (bool | None, f"{flag}/--no-{flag[2:]}"),
        "array": (list[str] | None, flag),
    }
    kind, spelling = kinds.get(field["type"], (str | None, flag))
    help = (help + " Required." * field["required"]).strip()
    option = typer.Option(
        spelling,
        *_FLAG_ALIASES.get(flag, ()),
        help=help,
        metavar="<int>" if field["type"] == "integer" else None,
    )
    return Parameter(
        _identifier(field), Parameter.KEYWORD_ONLY, annotation=Annotated[kind, option], default=None
    )


@dataclass(frozen=True, kw_only=True)
class CommandOptions:
    project: str | None
    as_json: bool
    file: Path | None = None
    confirm_token: str | None = None
    idempotency_key: str | None = None
    all_pages: bool = False
    output: Path | None = None


def run_operation(entry: Entry, values: list[tuple[Entry, Any]], options: CommandOptions) -> None:
    if entry["people_only"]:
        require_person()
    route, arguments = entry["route"], _request_file(options.file) if options.file else {}
    for field, value in values:
        *parents, name = field["path"]
        if f"{{{name}}}" in route:
            route = route.replace(f"{{{name}}}", path_segment(value))
            continue
        holder = arguments
        for parent in parents:
            if not isinstance(holder.get(parent), dict):
                holder[parent] = {}
            holder = holder[parent]
        holder[name] = _value(field, value)
    query = project_query(options.project)
    if entry["exports"]:
        export(route, _flattened(arguments) | query, options.output, options.as_json)
    elif entry["method"] == "GET":
        _read(entry, route, _flattened(arguments) | query, options)
    else:
        _write(entry["method"], route, arguments, options, FORMATTERS.get(entry["command"], _receipt))


def _flattened(arguments: dict[str, Any]) -> dict[str, Any]:
    return {name: json.dumps(each) if isinstance(each, dict) else each for name, each in arguments.items()}


def _value(field: Entry, given: Any) -> Any:
    if field["type"] == "array":
        parts = given if field["verbatim"] else [part.strip() for each in given for part in each.split(",")]
        # An empty value gives an empty list. So does `none`, where it cannot be one of the choices.
        return [] if field["choices"] and parts == ["none"] else [part for part in parts if part]
    if field["type"] == "json":
        return parsed_json(_file_text(Path(given[1:])) if given.startswith("@") else given, field["path"][-1])
    if field["path"][-1].endswith("_json") and given.startswith("@"):
        return _file_text(Path(given[1:]))
    if field["choices"]:
        return {short_name(choice): choice for choice in field["choices"]}.get(given.lower(), given)
    return given


def _file_text(path: Path) -> str:
    try:
        data = sys.stdin.buffer.read() if str(path) == "-" else path.read_bytes()
        return decode_text(data)
    except (OSError, UnicodeDecodeError) as error:
        raise Refusal("unreadable_file", f"Cannot read {path}: {error}. Give a JSON file in UTF-8.") from None


def _request_file(path: Path) -> dict[str, Any]:
    request = parsed_json(_file_text(path), str(path))
    if not isinstance(request, dict):
        raise Refusal("invalid_json", f"{path} must hold one JSON object.")
    return request


def _read(entry: Entry, route: str, query: dict[str, Any], options: CommandOptions) -> None:
    describe = FORMATTERS.get(entry["command"])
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
        warn(f"The search does not cover {counted(unindexed, 'new run')} yet.")
    return None


def _listing(entry: Entry, plural: str, found: list[dict[str, Any]]) -> str:
    columns = [column.split(".") for column in entry["columns"]]
    rows = [[reduce(lambda at, key: at and at[key], column, row) for column in columns] for row in found]
    return table(_headings(columns), rows) if rows else f"No {plural} found."


def _headings(columns: list[list[str]]) -> list[str]:
    """If short headings would clash, all the columns of that part of a row are headed in full."""
    own = {column[0] for column in columns if len(column) == 1}
    clashing = {column[0] for column in columns if len(column) > 1 and _heading(column) in own}
    return ["_".join(column) if column[0] in clashing else _heading(column) for column in columns]


def _heading(column: list[str]) -> str:
    # Head `evaluator.name` as "evaluator", since "name" would read as the row's own name.
    return column[0] if column[-1] in ("name", "status") else column[-1]


def _receipt(receipt: dict[str, Any]) -> str:
    rest = {name: value for name, value in receipt.items() if name != "proof_url"}
    proof = f"\n\nProof: {receipt['proof_url']}" if receipt.get("proof_url") else ""
    return f"Done.\n{outline(rest, '  ')}{proof}"


def _write(
    method: str, route: str, body: Entry, options: CommandOptions, describe: Callable[[Entry], str]
) -> None:
    if options.confirm_token == "":
        # An empty token is a script's unset variable. A preview would then look like an applied write.
        raise Refusal("confirm_token_invalid", "--confirm-token is empty. Leave it out to get a preview.")
    headers, query = write_headers(options.idempotency_key), project_query(options.project)
    with connect() as client:
        request = partial(call, client, method, route, content=json.dumps(body), headers=headers)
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
    report(answer, describe(answer["structuredContent"]["receipt"]), options.as_json)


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


# This command is written by hand, because it reads and compresses a file before it calls its operation.
def import_cases(
    dataset_id: Annotated[str, typer.Argument(help="The dataset's name.")],
    from_file: Annotated[Path, typer.Option(help="CSV, JSON lines or JSON, or - for standard input.")],
    on_conflict: Annotated[
        str | None,
        typer.Option(
            metavar="skip|replace|replace_keep_expected",
            help="For an id that the draft holds with another input or a later edit.",
        ),
    ] = None,
    project: Project = None,
    as_json: AsJson = False,
    confirm_token: ConfirmToken = None,
    idempotency_key: IdempotencyKey = None,
) -> None:
    """Add the cases of a file to a dataset's draft. A new dataset is created. Needs evals:write."""
    name = "" if str(from_file) == "-" else from_file.name.encode(errors="replace").decode()
    given = {"content_base64": _packed_file(from_file), "file_name": name}
    if on_conflict is not None:
        given["on_conflict"] = on_conflict
    options = CommandOptions(
        project=project, as_json=as_json, confirm_token=confirm_token, idempotency_key=idempotency_key
    )
    _write("POST", f"/api/v1/evaluation/datasets/{path_segment(dataset_id)}/import", given, options, _receipt)


def _packed_file(path: Path) -> str:
    try:
        with open(sys.stdin.fileno() if str(path) == "-" else path, "rb", closefd=str(path) != "-") as file:
            data = file.read(MAX_CASE_FILE_BYTES + 1)
    except OSError as error:
        raise Refusal("unreadable_file", f"Cannot read {path}: {error.strerror}. Check the path.") from None
    if not (packed := packed_cases(data)):
        raise Refusal("too_large", f"A file may hold {CASE_FILE_LIMITS}. Split it, and import each part.")
    return b64encode(packed).decode()
