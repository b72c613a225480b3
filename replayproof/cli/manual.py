"""Write the manual's list of commands from the commands themselves. `make catalogue` runs this."""

from collections.abc import Iterator
from itertools import groupby
from typing import Any

from typer.main import get_command

from replayproof.main import build_app

_HEAD = """\
# Commands

```sh
replayproof evals results --help
```

Each command follows `replayproof`, and `--help` explains its flags. [The command line](cli.md) covers the
flags that most commands share, and [Operations](operations.md) gives the scopes that each needs.
`make catalogue` writes this page.
"""
_SHARED_FLAGS = {
    "--json", "--project", "--confirm-token", "--idempotency-key", "--file", "--limit", "--cursor", "--all",
}  # fmt: skip


def all_commands(group: Any = None, path: tuple[str, ...] = ()) -> Iterator[tuple[str, Any]]:
    parent: Any = group or get_command(build_app())
    for name, command in parent.commands.items():
        if hasattr(command, "commands"):
            yield from all_commands(command, (*path, name))
        else:
            yield " ".join((*path, name)), command


def commands_page() -> str:
    page = _HEAD
    ordered = sorted(all_commands(), key=lambda each: (_group_of(each[0]), each[0]))
    for group, commands in groupby(ordered, lambda each: _group_of(each[0])):
        page += f"\n## {group or 'Single commands'}\n\n| Command | What it does | Flags |\n|---|---|---|\n"
        page += "".join(_row(name, command) for name, command in commands)
    return page


def _group_of(name: str) -> str:
    return name.rpartition(" ")[0]


def _row(name: str, command: Any) -> str:
    arguments = [
        each.metavar or each.name.upper() for each in command.params if each.param_type_name == "argument"
    ]
    flags = [each.opts[0] for each in command.params if each.param_type_name == "option"]
    own_flags = " ".join(f"`{flag}`" for flag in flags if flag not in _SHARED_FLAGS)
    return f"| `{' '.join([name, *arguments])}` | {command.get_short_help_str(300)} | {own_flags} |\n"


if __name__ == "__main__":
    print(commands_page(), end="")
