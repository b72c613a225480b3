"""The `doctor` command. Its checks are in `doctor_checks`, which is slow to import."""

import os
import re
from collections import Counter
from dataclasses import asdict
from typing import Annotated, Any

import typer

from replayproof.cli.output import AsJson, Project, print_json, say
from replayproof.common.text import counted

_SECRET_VARIABLE = re.compile(r"(?:^|_)(?:KEY|TOKEN|SECRET|PASSWORD)$")
# Anything shorter, such as a local server's key "none", would also match ordinary words.
_SHORTEST_SECRET = 8


def doctor(
    agent: Annotated[
        str | None, typer.Option(metavar="COMMAND", help="In place of agent.command in replayproof.yaml.")
    ] = None,
    try_agent: Annotated[
        bool, typer.Option("--try-agent", help="Start the agent for one trial, on recorded model answers.")
    ] = False,
    try_model: Annotated[
        bool, typer.Option("--try-model", help="Ask this machine's model once. The call may cost money.")
    ] = False,
    project: Project = None,
    as_json: AsJson = False,
) -> None:
    """Check the portal, key, workers, model and agent command, and name the fix for each fault.

    Exits with 1 if a check failed. Without a --try flag it starts no agent and spends nothing.
    """
    from replayproof.cli.doctor_checks import diagnoses

    checks = []
    for name, diagnosis in diagnoses(agent, try_agent, try_model, project):
        checks.append({"check": name, **asdict(diagnosis), "message": _without_secrets(diagnosis.message)})
        if not as_json:
            say(_line(checks[-1]))
    counts = Counter(check["status"] for check in checks)
    if as_json:
        print_json({"ok": not counts["failed"], "checks": checks})
    else:
        say(
            f"\n{counts['failed']} failed, {counted(counts['warning'], 'warning')}, {counts['ok']} ok, "
            f"{counts['skipped']} skipped."
        )
    raise typer.Exit(1 if counts["failed"] else 0)


def _without_secrets(message: str) -> str:
    """Removes secrets, since people share this output and it quotes URLs, commands and the agent's log."""
    from replays.engine.importer.secrets import Redaction, find_secrets

    held = {value.strip() for name, value in os.environ.items() if _SECRET_VARIABLE.search(name)}
    secrets = {value for value in held if len(value) >= _SHORTEST_SECRET} | set(find_secrets([message]))
    return str(Redaction(secrets)(re.sub(r"://[^/\s]*@", "://", message)))


def _line(check: dict[str, Any]) -> str:
    code = f"({check['code']}) " if check["status"] in ("failed", "warning") else ""
    status = "FAILED" if check["status"] == "failed" else check["status"]
    return f"{status:<8} {check['check'].replace('_', ' '):<14} {code}{' '.join(check['message'].split())}"
