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


def add_check(here, config):
    edit(here.folder / "scene.yaml", "checks:", f"checks:\n  - {{name: mine, {config}}}")


NO_DATE = "deterministic: {assertions: [{field: run.output, op: not_contains, value: by tomorrow}]}"


@pytest.mark.parametrize(
    ("config", "passed"),
    [
        ("trajectory: {limit: [{tool: send_refund, at_most: 1, per: [order_id]}]}", None),
        (NO_DATE, None),
        ("trajectory: {forbid: [{tool: send_refund, arguments: {order_id: B-2}, unseen: true}]}", None),
        ("trajectory: {forbid: [{tool: send_refund}]}", True),
        ("trajectory: {forbid: [{tool: send_refund, arguments: {note: late}}]}", True),
        ("trajectory: {steps: [{tool: get_order}]}", True),
    ],
)
def test_a_dropped_write_passes_only_if_a_check_forbids_it_or_shows_work(here, config, passed):
    here.imports([GOOD])
    add_check(here, config)
    trial = played(here, does("get_order('A-1')"))
    assert trial.passed is passed and "alone" not in trial.writes
    assert passed or "left out a write of send_refund" in trial.writes["reason"]


def test_an_agent_that_never_refunds_is_not_said_to_have_fixed_a_double_refund(here):
    here.imports([TWICE])
    add_check(here, "trajectory: {limit: [{tool: send_refund, at_most: 1}]}")
    options = ["--trials", 1, "--skip-judged"]
    never = here.run("run", "--agent", agent(does()), *options)
    assert never.code == 3 and "did not come back" not in never.out
    once = here.run("run", "--agent", agent(does("send_refund('A-1')")), *options)
    assert once.code == 0 and "did not come back" in once.out


def test_the_writes_that_follow_a_forbidden_one_may_go_with_it(here):
    here.imports([chat("Refund order A-1", REFUND, ("close_account", {}, "closed"), "Done")])
    add_check(here, "trajectory: {limit: [{tool: send_refund, at_most: 0}]}")
    assert played(here, does()).passed is True


def test_forbidding_a_write_does_not_vouch_for_an_agent_that_does_nothing(here):
    here.imports([GOOD])
    add_check(here, "trajectory: {forbid: [{tool: send_refund}]}")
    assert played(here, does()).passed is None


def test_a_check_that_only_forbids_does_not_vouch_for_an_agent_that_reads_nothing(here):
    here.imports([chat("Where is A-1?", READ, "Done")])
    add_check(here, NO_DATE)
    assert played(here, does()).passed is None
    assert played(here, does("get_order('A-1')")).passed is True


MARIA, JOHN = "Call Maria Lopez on 415 555 0134.", "Call John Smith on 212 555 0987."


def books(*texts):
    calls = ", ".join(f"create_task({text!r}, 'high')" for text in texts)
    return f"@tool\ndef create_task(details, priority): ...\n{does(calls)}"


def booked(*texts):
    return chat(
        "Book it", *[("create_task", {"details": each, "priority": "high"}, "ok") for each in texts], "Done"
    )


def test_free_text_must_show_that_a_write_is_for_the_same_person(here):
    here.imports([booked(MARIA)])
    assert played(here, books("Please phone Maria Lopez back: 415-555-0134")).passed is True
    trial = played(here, books(JOHN))
    assert trial.passed is None and "Only free text says whom create_task is for" in trial.writes["reason"]
    add_check(here, NO_DATE)
    assert played(here, books(JOHN)).passed is None


def test_one_entry_for_two_people_needs_both_writes(here):
    here.imports([booked(MARIA, JOHN)])
    assert played(here, books(JOHN, MARIA)).passed is True
    assert played(here, books(MARIA, MARIA)).passed is None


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
    missed = played(here, code)
    assert (missed.passed, missed.fault["code"]) == (None, "replay_miss")
    assert [call["tool"] for call in missed.other_calls] == ["list_refunds"] and not missed.actions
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
