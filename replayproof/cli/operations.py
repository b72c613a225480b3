"""A command for each operation in the catalogue, which `make catalogue` writes from the registry."""

import json
from collections.abc import Callable
from importlib.resources import files
from inspect import Parameter, Signature
from pathlib import Path
from typing import Annotated, Any

import typer

from replayproof.cli import traces
from replayproof.cli.datasets import import_cases
from replayproof.cli.gates import check
from replayproof.cli.output import AsJson, Project, short_name
from replayproof.cli.replays import wait

Entry = dict[str, Any]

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
    "confirm_token": Annotated[str | None, typer.Option(help="From the preview. Applies the write.")],
    "idempotency_key": Annotated[str | None, typer.Option(help="Makes the write safe to repeat.")],
}
_LISTS = {"all_pages": Annotated[bool, typer.Option("--all", help="Follow the cursor to the end.")]}
_EXPORTS = {
    "output": Annotated[Path | None, typer.Option(help="Write the file here instead of printing it.")]
}
_ALSO = {"--rule-id": ["--rule"]}
_FLAGS = {"as_json", "all_pages"}


def add_commands(app: typer.Typer, arguments: list[str] | None) -> None:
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
        from replayproof.cli.calling import Options, run_operation

        values = [(field, given.pop(_identifier(field))) for field in entry["fields"]]
        run_operation(
            entry, [(field, value) for field, value in values if value is not None], Options(**given)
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
    """Values are passed on as text: the portal checks them, so every door gives the same refusal."""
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
        spelling, *_ALSO.get(flag, ()), help=help, metavar="<int>" if field["type"] == "integer" else None
    )
    return Parameter(
        _identifier(field), Parameter.KEYWORD_ONLY, annotation=Annotated[kind, option], default=None
    )
