"""The `admin`, `backup` and `restore` commands, which work on the server's database directly."""

import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer

from replayproof.cli.output import AsJson, progress_bar, report, warn
from replayproof.common.refusals import Refusal
from replayproof.server.bootstrap import migrated_portal, start_django

app = typer.Typer(help="Set up projects, people and keys on the server.", no_args_is_help=True)

ProjectSlug = Annotated[str, typer.Option("--project", help="The project's slug.")]
Email = Annotated[str, typer.Argument(help="The address that the person signs in with.")]
RoleName = Annotated[str, typer.Option("--role", help="admin, reviewer or viewer.")]

UNVERIFIED = (
    "This account came from an invitation, and its holder may not own the address, so it needs a new "
    "password. If you know that they do, first run: replayproof admin verify-address EMAIL"
)

# Django's own advice names settings, but an operator only sets environment variables.
_HTTPS = "Set REPLAYPROOF_PUBLIC_URL to the https:// address of the TLS proxy."
_ADVICE = {
    "security.W004": f"Browsers are not told to insist on HTTPS. {_HTTPS}",
    "security.W009": "The secret key is weak. Set REPLAYPROOF_SECRET_KEY to 50 or more random characters.",
    "security.W012": f"The session cookie may travel in plain HTTP. {_HTTPS}",
    "security.W016": f"The CSRF cookie may travel in plain HTTP. {_HTTPS}",
}


@app.command()
def create_project(
    slug: Annotated[str, typer.Argument(help="Its name in URLs, such as support-agent.")],
    name: Annotated[str | None, typer.Option(help="Its name on pages.")] = None,
    as_json: AsJson = False,
) -> None:
    """Create a project. One that exists is left as it is."""
    with migrated_portal():
        from portal.core.operator_commands import ensure_project

        _, created = ensure_project(slug, name)
    done = f"Created the project {slug}." if created else f"The project {slug} exists already."
    next_step = f"Next: replayproof admin create-user EMAIL --project {slug} --role admin"
    report({"project": slug, "created": created}, f"{done}\n{next_step}", as_json)


@app.command()
def create_user(email: Email, project: ProjectSlug, role: RoleName, as_json: AsJson = False) -> None:
    """Give a person a role, and an account if they have none.

    The password comes from REPLAYPROOF_PASSWORD, or a prompt. That variable also replaces the password of an
    account that exists. An unverified account needs a new password, and loses every other way to sign in.
    """
    with migrated_portal():
        from portal.core.operator_commands import ensure_member, find_project, find_user, needs_password

        target, password = find_project(project), os.environ.get("REPLAYPROOF_PASSWORD")
        unverified = needs_password(email) and find_user(email) is not None
        if password is None and needs_password(email):
            if not sys.stdin.isatty():
                why = f" {UNVERIFIED}" * unverified
                raise Refusal(
                    "password_required", f"Set REPLAYPROOF_PASSWORD, or run this in a terminal.{why}"
                )
            if unverified:
                warn(UNVERIFIED)
            password = typer.prompt("Password", hide_input=True, confirmation_prompt=True, err=True)
        user, created = ensure_member(target, email, role.lower(), password)
    note = "" if created else " The password was replaced." if password else " The password is unchanged."
    if unverified:
        note += (
            " The account was unverified, so its sessions, agents, second factor and single sign-on ended."
        )
    document = {"email": user.email, "project": project, "role": role.lower(), "created": created}
    document["handed_over"] = unverified
    report(document, f"{user.email} can sign in to {project} as {role.lower()}.{note}", as_json)


@app.command()
def verify_address(email: Email, as_json: AsJson = False) -> None:
    """Let an account that came from an invitation join other projects.

    First ask the address's owner whether they chose its password. If not, use create-user.
    """
    with migrated_portal():
        from portal.core import operator_commands

        changed = operator_commands.verify_address(email)
    report({"verified": True, "changed": changed}, "Verified it." if changed else "It was verified.", as_json)


@app.command()
def create_key(
    project: ProjectSlug,
    scopes: Annotated[str, typer.Option(help="Separated by commas, such as traces:write,evals:read.")],
    name: Annotated[str, typer.Option(help="What the key is for.")] = "Server-made key",
    expires_at: Annotated[str | None, typer.Option(help="An RFC 3339 time. By default, never.")] = None,
    as_json: AsJson = False,
) -> None:
    """Create an API key, and print it once."""
    with migrated_portal():
        from portal.core.actors import operator_actor
        from portal.core.keys.operations import CreateKey
        from portal.core.operator_commands import find_project
        from portal.core.registry.invoke import apply_at_once

        arguments = {"name": name, "scopes": scopes.replace(",", " ").split(), "expires_at": expires_at}
        key = apply_at_once(CreateKey(), operator_actor(find_project(project)), arguments)
    text = f"Copy the key now. It cannot be shown again.\nexport REPLAYPROOF_API_KEY={key.key}"
    report(key.model_dump(mode="json"), text, as_json)


@app.command()
def sign_in_link(
    email: Email,
    url: Annotated[str | None, typer.Option(help="The portal's address, if it is not the default.")] = None,
    as_json: AsJson = False,
) -> None:
    """Print a link that signs a person in once, within an hour."""
    with migrated_portal():
        from django.conf import settings

        from portal.core.operator_commands import issue_sign_in_link

        link = issue_sign_in_link(email, (url or settings.PUBLIC_URL or settings.DEFAULT_URL).rstrip("/"))
    report({"url": link}, link, as_json)


@app.command()
def remove_second_factor(email: str, as_json: AsJson = False) -> None:
    """Let a person who lost their authenticator and recovery codes sign in without them."""
    with migrated_portal():
        from portal.core.operator_commands import remove_second_factors

        removed = remove_second_factors(email)
    report({"removed": removed}, "Removed it." if removed else "This person has no second factor.", as_json)


@app.command()
def check(
    deploy: Annotated[bool, typer.Option("--deploy", help="Add the checks for production.")] = False,
    as_json: AsJson = False,
) -> None:
    """Check the configuration, without touching the database. Any warning exits with 1."""
    start_django()
    from django.core.checks import WARNING, run_checks

    found = [each for each in run_checks(include_deployment_checks=deploy) if each.is_serious(WARNING)]
    silenced = sorted(str(each.id) for each in found if each.is_silenced())
    warnings = [
        {"id": str(each.id), "message": _ADVICE.get(str(each.id), each.msg)}
        for each in found
        if not each.is_silenced()
    ]
    warnings.sort(key=str)
    lines = [f"{each['id']}: {each['message']}" for each in warnings] or ["No warnings."]
    if silenced:
        lines.append(f"Silenced, for the reasons in the manual's production page: {', '.join(silenced)}")
    report({"passed": not warnings, "warnings": warnings, "silenced": silenced}, "\n".join(lines), as_json)
    if warnings:
        raise typer.Exit(1)


@app.command()
def set_allowance(
    project: ProjectSlug,
    monthly: Annotated[str, typer.Option(help="Sampled jobs a calendar month, or none for no limit.")],
    as_json: AsJson = False,
) -> None:
    """Limit a project's automated work. The project's own admins cannot change this."""
    if monthly != "none" and not (monthly.isdecimal() and len(monthly) <= 9):
        raise Refusal("invalid_argument", "--monthly: Give a whole number below a billion, or none.")
    with migrated_portal():
        from evals.budgets import limits
        from portal.core.operator_commands import find_project

        now = limits.set_allowance(find_project(project), None if monthly == "none" else int(monthly))
    limit = "no limit" if now.limit is None else f"{now.limit:,} sampled jobs a month"
    report(
        now.model_dump(mode="json"),
        f"{project} has {limit}, and has used {now.used:,} in {now.period}.",
        as_json,
    )


ANOTHER_KEY = (
    "The secret key is not the one that this portal had, so browsers and connected agents "
    "must sign in again. To avoid that, set REPLAYPROOF_SECRET_KEY to the old key."
)


def backup(
    file: Annotated[Path, typer.Argument(help="Where to write it.")],
    force: Annotated[bool, typer.Option("--force", help="Replace the file if it exists.")] = False,
    as_json: AsJson = False,
) -> None:
    """Write the whole portal to one file. It may be running."""
    with _unmigrated_portal(file), progress_bar("Backing up", not as_json) as progress:
        from portal.site.backup import back_up, is_the_portals_own

        if is_the_portals_own(file):
            raise Refusal("file_unusable", f"The portal needs {file} itself. Name another file to write.")
        if file.exists() and not file.is_file():
            raise Refusal("file_unusable", f"{file} is not a regular file. Name a file to write.")
        if file.exists() and not force:
            raise Refusal("file_exists", f"{file} exists. Choose another name, or replace it with --force.")
        done = back_up(file, progress)
    text = (
        f"Wrote {done['rows']:,} rows to {file} ({done['bytes']:,} bytes). Keep it as you would a password."
    )
    if not done["holds_secret_key"]:
        text += "\nREPLAYPROOF_SECRET_KEY is not in it. Keep that too."
    report(done, text, as_json)


def restore(
    file: Annotated[Path, typer.Argument(help="A file that `replayproof backup` wrote.")],
    as_json: AsJson = False,
) -> None:
    """Fill a new database, SQLite or PostgreSQL, from a backup."""
    with _unmigrated_portal(file), progress_bar("Restoring", not as_json) as progress:
        from portal.core.people.verification import describe_waiting_roles
        from portal.site import backup as site_backup

        done = site_backup.restore(file, progress)
        waiting = describe_waiting_roles()
    lines = [f"Restored {done['rows']:,} rows, as they were at {done['taken_at']}.", *waiting]
    if done["secret_key"] == "different":
        lines.append(ANOTHER_KEY)
    lines.append("Next: stop the portal that it came from, then run `replayproof serve`.")
    report(done, "\n".join(lines), as_json)


@contextmanager
def _unmigrated_portal(file: Path) -> Iterator[None]:
    start_django()
    from django.db import DatabaseError

    from portal.site.logs import describe

    # Treat SIGTERM like Ctrl-C, so that no partial file is left behind.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    except OSError as error:
        message = f"{file} cannot be used: {error.strerror}. Check the path, its permissions and free space."
        raise Refusal("file_unusable", message) from None
    except DatabaseError as error:
        message = (
            f"The database cannot be used: {describe(error)}\n"
            "Check REPLAYPROOF_DATABASE_URL or REPLAYPROOF_HOME, and free space."
        )
        raise Refusal("database_unavailable", message) from None
