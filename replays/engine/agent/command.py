"""The agent's command, which runs without a shell, and the environment that it inherits."""

import os
import re
import shlex
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path

from replayproof.common.refusals import Refusal

SHELL_WORDS = {"|", "||", "&&", "&", ">", ">>", "<", "2>&1"}
USE_A_SHELL = "Put it in a script, or write: sh -c '...'"

_OURS = "REPLAYPROOF_"
# An agent inherits only those of our variables that the SDK reads, so a secret added later stays out too.
_FOR_THE_SDK = ("REPLAYPROOF_TOOLS_TIMEOUT_SECONDS",)
# With these two set, Bolt would switch to OAuth and ignore the Slack twin's token.
_SLACK_OAUTH = ("SLACK_CLIENT_ID", "SLACK_CLIENT_SECRET")
_SLACK_TOKEN = re.compile(r"\s*(xox[a-z][.-]|xapp-)")
# An exporter's headers can hold the portal's key, and a trial exports nothing anyway.
_EXPORTER_HEADERS = re.compile(r"OTEL_EXPORTER_OTLP_(\w+_)?HEADERS")
_LOOPBACK = "127.0.0.1,localhost"


def read_command(command: str | Sequence[str], folder: Path, environment: Mapping[str, str]) -> list[str]:
    """Splits the command into words, and makes the program an absolute path."""
    try:
        words = shlex.split(command) if isinstance(command, str) else list(command)
    except ValueError as error:
        raise Refusal(
            "bad_agent_command", f"The agent's command can't be read: {error}. Check its quotes."
        ) from None
    if not words or not words[0] or any("\0" in word for word in words):
        raise Refusal("bad_agent_command", "Give the command that starts the agent, such as: python agent.py")
    if isinstance(command, str) and (shell := _shell_syntax(command, words)):
        raise Refusal(
            "bad_agent_command",
            f"The agent's command runs without a shell, so {shell!r} can't work. {USE_A_SHELL}",
        )
    if not folder.is_dir():
        raise Refusal(
            "agent_not_found", f"The agent's folder {str(folder)!r} does not exist. Check the path."
        )
    return [_find(words[0], folder, environment.get("PATH", os.defpath)), *words[1:]]


def _shell_syntax(command: str, words: list[str]) -> str | None:
    if re.match(r"[A-Za-z_]\w*=", words[0]):
        return words[0].partition("=")[0] + "=..."
    unquoted = re.sub(r"""'[^']*'|"(?:\\.|[^"\\])*"|\\.""", "x", command).split()
    return next((word for word in unquoted if word in SHELL_WORDS), None)


def _find(program: str, folder: Path, path: str) -> str:
    # Symbolic links stay unresolved, because a virtual environment's python is one.
    folder = folder.absolute()
    path = os.pathsep.join(str(folder / entry) for entry in path.split(os.pathsep))
    if found := shutil.which(str(folder / program) if os.sep in program else program, path=path):
        return found
    if program.startswith("python") and os.sep not in program:
        advice = "Activate the agent's virtual environment, or name its interpreter, such as .venv/bin/python"
        advice += " or python3." if program != "python3" and shutil.which("python3", path=path) else "."
    elif (folder / program).is_file():
        advice = "Name its interpreter first, or make it executable and write its path, beginning with ./"
    else:
        advice = "Install it, or give its path."
    where = "that can be run" if os.sep in program else "on PATH"
    raise Refusal("agent_not_found", f"There is no program {program!r} {where}. {advice}")


def without_secrets(environ: Mapping[str, str]) -> dict[str, str]:
    """The environment that all trials share.

    A Slack token under any name is cut down to its prefix, and `with_dummy_tokens` replaces it for each
    trial.
    """
    kept = {
        name: found[1] if (found := _SLACK_TOKEN.match(value)) else value
        for name, value in environ.items()
        if _is_inherited(name) and "hooks.slack.com" not in value
    }
    for name in ("NO_PROXY", "no_proxy"):
        given = environ.get(name) or environ.get(name.swapcase())
        kept[name] = given if given == "*" else ",".join(filter(None, (given, _LOOPBACK)))
    # A trial's spans must not arrive among production's, and a hung agent's last output must not be lost.
    return kept | {"OTEL_SDK_DISABLED": "true", "PYTHONUNBUFFERED": "1"}


def _is_inherited(name: str) -> bool:
    if name.startswith(_OURS):
        return name in _FOR_THE_SDK
    return name not in _SLACK_OAUTH and not _EXPORTER_HEADERS.fullmatch(name)


def with_dummy_tokens(shared: Mapping[str, str], twin: Mapping[str, str]) -> dict[str, str]:
    dummies = {
        name: twin["SLACK_APP_TOKEN" if found[1] == "xapp-" else "SLACK_BOT_TOKEN"]
        for name, value in shared.items()
        if (found := _SLACK_TOKEN.match(value))
    }
    return {**shared, **dummies, **twin}
