"""The entry point of the `replayproof` command, which registers every command and reports errors."""

import io
import sys
from typing import Annotated

import typer

from replayproof.cli import (
    account,
    admin,
    gates,
    local_replays,
    mcp_stdio,
    operations,
    portal_replays,
    scenes,
    serve,
    trace_import,
    traces,
)
from replayproof.cli.doctor import doctor
from replayproof.cli.init import init
from replayproof.cli.output import refusal_exit_code, report_failure, say
from replayproof.common.refusals import Refusal
from replayproof.server.bootstrap import expose_server_packages, shorten_start_and_exit


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        say(f"replayproof {version('replayproof')}")
        raise typer.Exit


def _common_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    pass


def build_app(arguments: list[str] | None = None) -> typer.Typer:
    """Builds the command. Given a command line's `arguments`, it skips commands that they cannot reach."""
    app = typer.Typer(
        help="Score an AI agent's production traces, with a proof page behind every number.",
        callback=_common_options,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )
    for command in (
        serve.demo,
        serve.serve,
        serve.worker,
        admin.backup,
        admin.restore,
        account.login,
        account.logout,
        account.whoami,
        doctor,
        mcp_stdio.mcp,
    ):
        app.command()(command)
    app.command()(init)
    app.command("import")(trace_import.import_)
    app.command()(local_replays.run)
    app.command()(portal_replays.upload_run)
    app.command()(scenes.pull)
    app.command()(gates.verify)
    app.add_typer(scenes.app, name="scenes")
    app.add_typer(admin.app, name="admin")
    app.add_typer(traces.app, name="traces")
    operations.add_commands(app, arguments)
    return app


def main() -> None:
    shorten_start_and_exit()
    if isinstance(sys.stdout, io.TextIOWrapper):
        # Traces hold text that a narrower locale cannot encode.
        sys.stdout.reconfigure(encoding="utf-8")
    # This is done here for every command, since a command that forgot it would fail only when installed.
    expose_server_packages()
    as_json = "--json" in sys.argv
    try:
        # Left to itself, typer would print errors as text where JSON was wanted, and exit 1 on Ctrl-C.
        sys.exit(build_app(sys.argv[1:])(prog_name="replayproof", standalone_mode=False))
    except typer.TyperException as error:
        if not as_json and hasattr(error, "show"):
            error.show()
            sys.exit(2)
        failure = Refusal("invalid_usage", f"{error.format_message().rstrip('.')}. See --help.")
    except typer.Abort:
        failure = Refusal("declined", "Nothing was changed.")
    except Refusal as error:
        failure = error
    report_failure(failure, as_json)
    sys.exit(refusal_exit_code(failure))
