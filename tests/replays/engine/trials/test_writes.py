import pytest

from replays.engine.importer.scene_files import FINISHES
from tests.portal.traces import spans
from tests.replays.engine.importer.workspace import chat, edit, otlp
from tests.replays.engine.trials.agents import agent, replay, set_scene

READ = ("get_order", {"order_id": "A-1"}, "shipped")
REFUND = ("send_refund", {"order_id": "A-1", "note": "late"}, "refunded")
GOOD = chat("Refund order A-1", READ, REFUND, "Done")
TWICE = chat("Refund order A-1", REFUND, ("send_refund", {"order_id": "A-1", "note": "again"}, "ok"), "Done")
MORE_TOOLS = """
@tool
def list_refunds(order_id): return real("list_refunds")
@tool
def close_account(): return real("close_account")
"""


def does(*calls):
    return f"{MORE_TOOLS}entry(lambda text: [{', '.join(calls)}] and 'Done' or 'Hello')"


def played(here, code):
    trial = replay(here, code, "--skip-judged")
    trial.writes = next(check for check in trial.checks if check["kind"] == "writes")
    return trial


@pytest.mark.parametrize(
    ("calls", "passed"),
    [
        (["get_order('A-1')", "send_refund('A-1', 'late')"], True),
        (["get_order('A-1')", "get_order('A-1')", "send_refund('A-1', 'It arrived too late')"], True),
        (["send_refund('A-1')"], True),
        (["send_refund('B-2', 'late')"], False),
        (["send_refund('A-1', 'late')", "send_refund('A-1', 'Once more')"], False),
        (["send_refund('A-1', 'late')", "close_account()"], False),
        (["get_order('A-1')"], None),
        ([], None),
        (["send_refund('A-1', 'late')", "1 / 0"], False),
    ],
)
def test_an_imported_scene_has_a_verdict_with_no_key(here, calls, passed):
    here.imports([GOOD])
    assert played(here, does(*calls)).passed is passed


def test_a_report_says_what_such_a_pass_shows_and_names_the_command_after_a_failure(here):
    here.imports([GOOD])
    options = ["--trials", 1, "--skip-judged"]
    out = here.run("run", "--agent", agent(does("send_refund('A-1')")), *options).out
    assert "on its writes alone" in out and "not that they are right" in out and "come back" not in out
    out = here.run("run", "--agent", agent(does("send_refund('B-2')")), *options).out
    assert 'called send_refund {"order_id":"B-2"}' in out
    assert f"`replayproof scenes accept {here.folder.name}`" in out


def test_a_judged_check_that_was_not_skipped_still_leaves_no_verdict(here):
    here.imports([GOOD])
    assert replay(here, does("send_refund('A-1')")).passed is None


def test_beside_a_check_of_the_user_s_a_dropped_write_passes(here):
    here.imports([GOOD])
    mine = "checks:\n  - {name: mine, trajectory: {forbid: [{tool: send_refund}]}}"
    edit(here.folder / "scene.yaml", "checks:", mine)
    trial = played(here, does("get_order('A-1')"))
    assert trial.passed is True and "alone" not in trial.writes


@pytest.mark.parametrize(
    ("production", "code", "passed"),
    [
        (chat("Where is A-1?", READ, "Done"), does("get_order('A-1')"), True),
        (chat("Where is A-1?", READ, "Done"), "entry(lambda text: 'Done')", None),
        (chat("Hi", "Hello"), does(), True),
        (chat("Hi", "Good morning"), does(), None),
    ],
)
def test_where_production_wrote_nothing_the_agent_must_still_show_work(here, production, code, passed):
    here.imports([production])
    assert played(here, code).passed is passed


@pytest.mark.parametrize("times", [1, 2])
def test_production_s_repeated_write_is_no_standard_to_pass(here, times):
    here.imports([TWICE])
    trial = played(here, does(*["send_refund('A-1')"] * times))
    assert trial.passed is None and "Production repeated a call of send_refund" in trial.writes["reason"]


def test_a_retry_after_an_error_is_no_repeat(here):
    here.imports([chat("Refund A-1", (*REFUND[:2], "Error: timeout"), REFUND, "Done")])
    assert played(here, does(*["send_refund('A-1', 'late')"] * 2)).passed is True


def test_doing_as_a_badly_rated_production_did_is_no_pass(here):
    root = spans.agent(1, "Refund order A-1", "Done")
    here.imports(
        [otlp(root, spans.tool(2, *REFUND, parent=1), spans.feedback(3, label="thumbs_down", parent=1))]
    )
    trial = played(here, does("send_refund('A-1', 'late')"))
    assert trial.passed is None and "Production was rated badly" in trial.writes["reason"]
    assert played(here, does("send_refund('B-2')")).passed is False


def test_an_expectation_that_nobody_graded_is_not_met_by_the_same_writes(here):
    here.imports([GOOD], "--expect", "It asks a manager first.")
    assert "may have failed expect_" in played(here, does("send_refund('A-1')")).writes["reason"]


def test_finishing_does_not_vouch_for_an_agent_that_does_nothing(here):
    here.imports([GOOD])
    set_scene(
        here.folder, checks=[c.model_dump(exclude_unset=True) for c in (FINISHES, here.scene.checks[1])]
    )
    assert played(here, does()).passed is None
    assert played(here, does("send_refund('A-1')")).passed is True


def test_a_new_lookup_is_not_taken_for_a_new_write(here):
    here.imports([GOOD])
    code = does("list_refunds('A-1')", "send_refund('A-1')")
    assert (played(here, code).passed, played(here, code).fault["code"]) == (None, "replay_miss")
    set_scene(here.folder, stubs=[{"tool": "list_refunds", "result": []}])
    assert "Nothing says whether list_refunds writes" in played(here, code).writes["reason"]
    set_scene(here.folder, stubs=[{"tool": "list_refunds", "effect": "read", "result": []}])
    assert played(here, code).passed is True


@pytest.mark.parametrize(("given", "passed"), [("", True), (", 'USD', 'key-9'", True), (", 'EUR'", False)])
def test_an_argument_that_production_left_out_may_only_have_its_default(here, given, passed):
    here.imports([chat("Pay", ("pay", {"amount": 5}, "paid"), "Done")])
    code = f"""
        @tool
        def pay(amount, currency="USD", idempotency_key=None): ...
        entry(lambda text: pay(5{given}))
    """
    assert played(here, code).passed is passed
