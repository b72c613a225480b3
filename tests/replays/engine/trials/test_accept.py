import pytest

from tests.replays.engine.importer.workspace import edit, everything
from tests.replays.engine.trials.agents import agent, set_scene
from tests.replays.engine.trials.test_writes import GOOD, TWICE, does, played

ELSEWHERE = does("send_refund('B-2', 'The other order')")


@pytest.fixture
def path(here):
    here.imports([GOOD])
    return here.folder / "scene.yaml"


def test_a_change_is_shown_accepted_and_kept_by_a_second_import(here, path):
    edit(path, "  - name: same_writes", "  # Ask Ben first\n  - name: same_writes  # mine")
    edit(path, "    writes:\n", "    writes:\n      - {tool: add_up, optional: true}  # rare\n")
    assert played(here, ELSEWHERE).passed is False
    before = everything()
    shown = here.run("scenes", "accept", "--dry-run").out
    assert '- send_refund {"order_id":"A-1"}' in shown
    assert '+ send_refund {"order_id":"B-2"}  at most once, with any note' in shown
    assert everything() == before
    assert "Accepted the writes of 1 scene" in here.run("scenes", "accept").out
    accepted = path.read_text()
    for kept in (
        "  # Ask Ben first\n  - name: same_writes  # mine",
        "{tool: add_up, optional: true}  # rare",
    ):
        assert kept in accepted
    assert "no changed writes" in here.run("scenes", "accept").out
    here.imports([GOOD], "--force")
    assert path.read_text() == accepted
    done = here.run("run", "--agent", agent(ELSEWHERE), "--trials", 1, "--skip-judged")
    assert done.code == 0 and "production's failure" not in done.out
    assert played(here, does("send_refund('A-1', 'late')")).passed is False


def test_accepting_one_refund_makes_the_second_a_failure(here):
    here.imports([TWICE])
    once = does("send_refund('A-1')")
    assert played(here, once).passed is None
    assert "at most once (was at most twice)" in here.run("scenes", "accept").out
    assert played(here, once).passed is True
    assert played(here, does(*["send_refund('A-1')"] * 2)).passed is False


def test_a_write_of_only_some_trials_becomes_optional(here, path):
    first_only = "os.path.exists('seen') or (open('seen', 'w'), close_account())"
    command = agent(does("send_refund('A-1')", first_only))
    here.run("run", "--agent", command, "--trials", 2, "--workers", 1, "--skip-judged")
    (changes,) = here.json("scenes", "accept")["changes"].values()
    assert changes == [{"before": None, "after": {"tool": "close_account", "at_most": 1, "optional": True}}]
    assert played(here, does("send_refund('A-1')")).passed is True


@pytest.mark.parametrize("code", [does(), does("send_refund('B-2')", "1 / 0")])
def test_an_agent_that_did_nothing_or_crashed_is_not_accepted(here, path, code):
    played(here, code)
    before = everything()
    assert "No trial shows an agent that worked" in here.run("scenes", "accept").err
    assert here.json("scenes", "accept", here.folder.name, code=2)["error"]["code"] == "nothing_to_accept"
    assert everything() == before


def test_dropping_every_write_needs_the_scene_s_name(here, path):
    reads = does("get_order('A-1')")
    played(here, reads)
    before = everything()
    done = here.run("scenes", "accept")
    assert (
        f"`replayproof scenes accept {here.folder.name}`" in done.err and "Nothing was accepted" in done.out
    )
    assert everything() == before
    here.run("scenes", "accept", here.folder.name)
    assert played(here, reads).passed is True


def test_making_every_write_optional_needs_the_scene_s_name(here, path):
    first_only = "os.path.exists('seen') or (open('seen', 'w'), send_refund('A-1'))"
    command = agent(does("get_order('A-1')", first_only))
    here.run("run", "--agent", command, "--trials", 2, "--workers", 1, "--skip-judged")
    assert list(here.json("scenes", "accept")["left_out"]) == [here.folder.name]


def test_an_emptied_list_does_not_pass_an_agent_that_calls_no_tool(here):
    here.imports([TWICE])
    set_scene(here.folder, checks=[{"name": "same_writes", "writes": []}])
    trial = played(here, "entry(lambda text: 'Done')")
    assert trial.passed is None and "the agent called no tool" in trial.writes["reason"]


def test_an_older_replay_does_not_undo_an_edit(here, path):
    played(here, ELSEWHERE)
    edit(path, "at_most: 1", "at_most: 3")
    assert "changed after that replay" in here.run("scenes", "accept").err
    assert "B-2" not in path.read_text()


def test_a_secret_is_not_written_into_the_scene(here, path):
    played(here, does(f"send_refund('ghp_{'Zq7' * 12}')"))
    assert "ghp_" not in here.run("scenes", "accept").out + path.read_text()


def test_without_a_replay_it_says_so(here, path):
    assert here.json("scenes", "accept", code=2)["error"]["code"] == "run_not_found"
