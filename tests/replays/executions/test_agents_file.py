from datetime import timedelta

import pytest
from django.utils import timezone

from replayproof.common.refusals import Refusal
from replays.executions.agents import announce, read_agents, registered_agents
from replays.models import AnnouncedAgent

GOOD = """\
version: 1
agents:
  - name: shop
    projects: [support, unborn]
    command: python hidden-command.py
    folder: .
"""


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (GOOD.replace("version: 1", "version: 2"), "agents.yaml:1"),
        (GOOD.replace("shop", "../shop"), ":3: agents[0].name: must be up to 64"),
        (GOOD.replace("[support, unborn]", "[]"), ":4: agents[0].projects: must not be empty"),
        (GOOD.replace("command", "comand", 1), ":5: agents[0].comand:"),
        (GOOD + "    environment: {PORT: 80}\n", ":7: agents[0].environment.PORT: must be text"),
        (GOOD + "    environment: {A=B: c}\n", ":7: agents[0].environment.A=B: cannot be a variable"),
        (GOOD + "    tools:\n      write: [a]\n", ":8: agents[0].tools.write: is not a setting"),
        (GOOD + "    agent: {command: x}\n", ":7: agents[0].agent.command: belongs one level up"),
        (GOOD + GOOD.partition("agents:\n")[2], ":7: agents[1].name: is already an agent of the project"),
        (GOOD + "  - [", "is not valid YAML"),
    ],
)
def test_a_mistake_gets_its_line_and_cause(tmp_path, text, said):
    (path := tmp_path / "agents.yaml").write_text(text)
    with pytest.raises(Refusal) as refused:
        read_agents(path)
    assert said in refused.value.message


@pytest.fixture
def file(settings, tmp_path):
    settings.AGENTS_FILE = tmp_path / "agents.yaml"
    settings.AGENTS_FILE.write_text(GOOD)
    return settings.AGENTS_FILE


def test_only_the_name_is_announced_and_only_to_its_projects(team, outsiders, file):
    announce()
    assert [(each["name"], each["online"]) for each in team.api.read("/replays/agents")["agents"]] == [
        ("shop", True)
    ]
    assert outsiders.api.read("/replays/agents")["agents"] == []
    assert "hidden-command" not in str(list(AnnouncedAgent.across_projects.values()))


def test_a_machine_withdraws_its_own_names_and_long_silent_ones(team, file):
    announce()
    for name, days in (("elsewhere", 1), ("long_gone", 8)):
        seen = timezone.now() - timedelta(days=days)
        AnnouncedAgent.across_projects.create(project=team.project, name=name, machine="other", seen_at=seen)
    file.write_text(GOOD.replace("shop", "desk"))
    announce()
    agents = team.api.read("/replays/agents")["agents"]
    assert {each["name"]: each["online"] for each in agents} == {"desk": True, "elsewhere": False}


def test_a_broken_file_registers_nothing_and_is_logged_once(file, caplog):
    assert registered_agents()
    file.write_text(GOOD + "    colour: red\n")
    assert (registered_agents(), registered_agents()) == ({}, {})
    (logged,) = caplog.messages
    assert "agents.yaml:7" in logged
