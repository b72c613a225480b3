"""The `replayproof` command. Django is imported only by the commands that need it."""

import sys

import typer

from replayproof.cli import admin, operations, serving, traces
from replayproof.cli.output import Failure, report_failure


def build_app() -> typer.Typer:
    app = typer.Typer(
        help="Score an AI agent's production traces, with a proof page behind every number.",
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )
    for command in (serving.demo, serving.serve, serving.worker):
        app.command()(command)
    app.add_typer(admin.app, name="admin")
    app.add_typer(traces.app, name="traces")
    operations.add_commands(app)
    return app


def main() -> None:
    as_json = "--json" in sys.argv
    try:
        # Left to itself, typer would print a usage error as text even where JSON was asked for.
        sys.exit(build_app()(prog_name="replayproof", standalone_mode=not as_json))
    except typer.TyperException as error:
        failure = Failure("invalid_usage", f"{error.format_message()} See --help.")
    except Failure as error:
        failure = error
    report_failure(failure, as_json)
    sys.exit(failure.exit_code)
