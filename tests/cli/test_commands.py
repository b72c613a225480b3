"""What holds for the command as a whole."""

import json
from collections import Counter
from importlib.metadata import version

import pytest
from typer.main import get_command

from portal.site.management.commands.catalogue import catalogue
from replayproof.cli.manual import all_commands, commands_page
from replayproof.main import build_app
from tests.portal.traces.expectations import ROOT, quirk_path

COMMANDS = dict(all_commands())


def test_the_catalogue_is_current():
    stored = json.loads((ROOT / "replayproof" / "cli" / "catalogue.json").read_bytes())
    assert stored == catalogue(), "Run: make catalogue"


def test_each_command_is_there_when_only_its_own_group_is_built():
    for group in {name.rpartition(" ")[0] for name in COMMANDS}:
        built = dict(all_commands(get_command(build_app([*group.split(), "--help"]))))
        assert {name for name in COMMANDS if name.rpartition(" ")[0] == group} <= set(built)


def test_no_two_fields_share_a_flag():
    flags = Counter(
        (name, flag)
        for name, command in COMMANDS.items()
        for parameter in command.params
        for flag in [*parameter.opts, *parameter.secondary_opts]
    )
    assert ("evals evaluate", "--version") in flags
    assert [flag for flag, count in flags.items() if count > 1] == []


def test_every_command_that_reports_takes_json():
    without = {
        name for name, command in COMMANDS.items() if "as_json" not in [p.name for p in command.params]
    }
    assert without == {"demo", "serve", "worker", "mcp"}


def test_the_manuals_list_of_commands_is_current():
    stored = (ROOT / "docs" / "reference" / "commands.md").read_text()
    assert stored == commands_page(), "Run: make catalogue"
    assert [name for name in COMMANDS if f"| `{name}" not in stored] == []


@pytest.mark.parametrize(
    "arguments", [["--help"], ["serve", "--help"], ["traces", "inspect", quirk_path("nul-character.json")]]
)
def test_django_and_the_data_folder_are_left_alone(command, arguments):
    done = command.run(*arguments, PYTHONPROFILEIMPORTTIME="1")
    imported = {line.split()[-1] for line in done.stderr.splitlines()}
    assert (done.returncode, "typer" in imported, "django" in imported) == (0, True, False)
    assert not (command.folder / "home").exists()


def test_version(command):
    assert command.run("--version").stdout == f"replayproof {version('replayproof')}\n"


@pytest.mark.parametrize("arguments", [["runs", "list", "--nonsense"], ["nonsense"], ["traces", "inspect"]])
def test_a_usage_error_exits_with_2_as_text_or_as_json(command, arguments):
    done = command.run(*arguments)
    assert (done.returncode, done.stdout) == (2, "")
    assert "Usage: replayproof" in done.stderr
    assert command.refusal(*arguments)["code"] == "invalid_usage"
