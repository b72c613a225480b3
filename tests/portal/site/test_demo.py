"""The demo's preparations, which need no worker."""

import stat
import sys
from unittest.mock import Mock

import pytest

from portal.core.actors import operator_actor
from portal.core.operator_commands import ensure_project
from portal.site.demo import FIXED, ORIGINAL, SLUG, register_agents, replay_and_check_gate
from replays.executions.agents import read_agents
from replays.models import AnnouncedAgent, Replay
from tests.portal.traces.expectations import HELPDESK_FILES, ROOT

EXAMPLE = ROOT / "examples" / "helpdesk"
OWN = """\
# Ours.
version: 1
agents:
  - name: mine  # keep
    projects: [support]
    command: "python agent.py"
    folder: .
"""


@pytest.fixture
def project(db):
    return ensure_project(SLUG)[0]


@pytest.fixture
def agents_file(settings, tmp_path):
    settings.AGENTS_FILE = tmp_path / "agents.yaml"
    return settings.AGENTS_FILE


def test_the_operators_own_agents_and_edits_stay_as_they_were_written(project, agents_file):
    agents_file.write_text(OWN)
    agents_file.chmod(0o640)
    register_agents(EXAMPLE)
    assert agents_file.read_text().startswith(OWN)
    assert stat.S_IMODE(agents_file.stat().st_mode) == 0o640
    assert set(AnnouncedAgent.of(project).values_list("name", flat=True)) == {ORIGINAL, FIXED}
    edited = agents_file.read_text().replace("--fixed", "--fixed --mine")
    agents_file.write_text(edited)
    register_agents(EXAMPLE)
    assert agents_file.read_text() == edited


def test_entries_of_an_installation_that_was_moved_are_renewed(project, agents_file, tmp_path):
    register_agents(tmp_path / "gone")
    register_agents(EXAMPLE)
    assert [agent.path for agent in read_agents(agents_file).values()] == [EXAMPLE, EXAMPLE]


@pytest.mark.parametrize("obstacle", ["pip install openai-agents", "could not be registered"])
def test_without_the_agent_it_says_what_to_do_and_walks_the_suite(
    project, agents_file, monkeypatch, obstacle
):
    agents_file.write_text("agents: [")
    if "pip" in obstacle:
        # How Python is told that a package is absent.
        monkeypatch.setitem(sys.modules, "agents", None)
    for _ in range(2):
        (said,) = replay_and_check_gate(operator_actor(project), HELPDESK_FILES[0], EXAMPLE)
    walk = Replay.of(project).get()
    assert obstacle in said
    assert str(walk.replay_id) in said
    assert (walk.kind, walk.tests.count()) == ("sandbox", 16)
    assert agents_file.read_text() == "agents: ["


def test_a_stop_ends_the_wait_for_the_replays(project, agents_file):
    # A third look raises, where a real event would leave the test hanging.
    stopping = Mock(wait=Mock(side_effect=[False, True]))
    (said,) = replay_and_check_gate(operator_actor(project), HELPDESK_FILES[0], EXAMPLE, stopping)
    assert "The workers are replaying" in said
    assert Replay.of(project).filter(finished_at=None).count() == 2
