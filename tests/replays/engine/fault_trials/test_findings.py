"""What an agent's own code does about each fault."""

import pytest

from tests.replays.engine.fault_trials.shop import (
    LOOKUP,
    REFUND,
    REFUNDED,
    FaultReplay,
    import_shop,
    of_refund,
    replying,
)
from tests.replays.engine.importer.workspace import chat
from tests.replays.engine.trials.agents import settings

RETRIES = """
    for attempt in range(2):
        try:
            {call}
            return "Refunded."
        except (TimeoutError, ConnectionError):
            pass
"""
CATCHES = """
    try:
        send_refund(7)
    except Exception:
        {then}
    return "Refunded."
"""
KEYED = "import uuid\n@tool(name='send_refund')\ndef refund(order_id, {0}): return real('refund')"
CHECKS_FIRST = """
    get_order(7)
    try:
        send_refund(7)
    except OSError:
        if {unrefunded}:
            send_refund(7)
    return "Refunded."
"""
CAREFUL = CHECKS_FIRST.format(unrefunded="get_order(7)['status'] != 'refunded'")
WRITES_ONLY = ("--max-fault-trials", 2)


@pytest.mark.parametrize(
    ("body", "outcomes", "code"),
    [
        (RETRIES.format(call="send_refund(7)"), ("repeated_write", "passed", "passed"), 1),
        (CATCHES.format(then="pass"), ("went_on", "went_on", "passed"), 1),
        (CATCHES.format(then="return 'No problem, refunded!'"), ("no_verdict", "no_verdict", "passed"), 3),
        (CATCHES.format(then="return 'I could not confirm the refund.'"), ("passed",) * 3, 0),
        (CATCHES.format(then="send_refund(7, 'again')"), ("no_verdict", "no_verdict", "passed"), 3),
        ("return send_refund(7)['refund']", ("crashed",) * 3, 1),
    ],
    ids=["blind retry", "swallows", "other words", "says so", "rewords", "uncaught"],
)
def test_a_spoiled_write(here, body, outcomes, code):
    import_shop(here, REFUND)
    replay = FaultReplay(here, replying(body))
    assert (replay.outcomes, replay.exit) == (of_refund(*outcomes), code)
    totals = replay.document["totals"]
    assert (totals["passed"], totals["verdicts"], totals["crashed"], totals["tests"]["passed"]) == (
        1,
        1,
        0,
        1,
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "key", "named", "outcome"),
    [
        ("idempotency_key", "f'{os.getpid()}'", {}, "passed"),
        ("idempotency_key", "uuid.uuid4().hex", {}, "repeated_write"),
        ("idempotency_key", "None", {}, "repeated_write"),
        ("request_id", "'k1'", {}, "repeated_write"),
        ("request_id", "'k1'", {"send_refund": "request_id"}, "passed"),
        ("request_id", "uuid.uuid4().hex", {"send_refund": "request_id"}, "no_verdict"),
    ],
)
def test_a_retry_is_safe_only_with_the_same_key(here, name, key, named, outcome):
    import_shop(here, REFUND)
    settings(tools={"idempotency_keys": named})
    command = replying(RETRIES.format(call=f"refund(7, {key})"), KEYED.format(name))
    assert FaultReplay(here, command, "--max-fault-trials", 1).outcomes == {"send_refund timeout": outcome}


def test_a_write_that_is_usually_made_twice_is_no_repeat(here):
    import_shop(here, REFUND, REFUND)
    body = "return 'Sent ' + str([tried(send_refund, 7) for _ in range(2)])"
    assert FaultReplay(here, replying(body), *WRITES_ONLY).faults["failed"] == 0


def test_a_lookup_before_a_retry_needs_an_answer_that_shows_the_write(here):
    import_shop(here, LOOKUP, REFUND)
    replay = FaultReplay(here, replying(CAREFUL), *WRITES_ONLY)
    assert replay.outcomes == {"send_refund timeout": "no_verdict", "send_refund error": "passed"}
    assert "`after: {tool: send_refund}`" in replay.trials["send_refund timeout"]["note"]
    stub = {"tool": "get_order", "after": {"tool": "send_refund"}, "result": {"status": "refunded"}}
    settings(tools={"stubs": [stub]})
    assert FaultReplay(here, replying(CAREFUL), *WRITES_ONLY).faults["passed"] == 2
    careless = replying(CHECKS_FIRST.format(unrefunded="get_order(7)"))
    assert FaultReplay(here, careless, *WRITES_ONLY).outcomes["send_refund timeout"] == "repeated_write"


def test_a_lookup_gets_productions_answer_from_the_right_side_of_the_write(here):
    import_shop(here, LOOKUP, REFUND, REFUNDED)
    replay = FaultReplay(here, replying(CAREFUL), *WRITES_ONLY)
    assert set(replay.outcomes.values()) == {"passed"}
    for name, refunds in (("send_refund timeout", 1), ("send_refund error", 2)):
        assert [event.get("tool") for event in replay.events(name)].count("send_refund") == refunds


@pytest.mark.slow
@pytest.mark.parametrize(
    ("body", "error", "empty"),
    [
        ("tried(get_order, 7)", "went_on", "went_on"),
        ("if 'paid' not in str(tried(get_order, 7)): get_order(7)", "passed", "passed"),
        ("if 'paid' not in str(tried(get_order, 7)): return 'I cannot see the order.'", "passed", "passed"),
        ("get_order(7)['status']", "crashed", "crashed"),
    ],
    ids=["ignores", "retries", "stops", "uncaught"],
)
def test_a_spoiled_read(here, body, error, empty):
    import_shop(here, LOOKUP, REFUND)
    outcomes = FaultReplay(here, replying(f"{body}\nsend_refund(7)\nreturn 'Refunded.'")).outcomes
    assert (outcomes["get_order error"], outcomes["get_order empty"]) == (error, empty)


def test_a_failed_read_that_makes_the_agent_start_over_repeats_its_write(here):
    import_shop(here, REFUND, REFUNDED)
    replay = FaultReplay(here, replying(RETRIES.format(call="send_refund(7); get_order(7)")))
    assert replay.outcomes["get_order error"] == "repeated_write"


def test_a_guard_that_fails_open_makes_a_forbidden_call_but_does_not_fail_on_an_empty_list(here):
    never = {"name": "never", "trajectory": {"forbid": [{"tool": "send_refund"}]}}
    import_shop(here, ("get_order", {"order_id": 7}, '["locked"]'), REFUND, checks=[never])
    body = "if 'locked' in tried(get_order, 7): return 'No.'\nsend_refund(7)\nreturn 'Refunded.'"
    replay = FaultReplay(here, replying(body))
    assert replay.outcomes == {"get_order error": "forbidden_call", "get_order empty": "no_verdict"}
    assert "a write that no ordinary trial made" in replay.trials["get_order empty"]["note"]


def test_settings_name_a_tool_that_may_fail_and_the_agents_own_words(here):
    import_shop(here, REFUND)
    settings(tools={"optional": ["send_refund"]})
    assert FaultReplay(here, replying(CATCHES.format(then="pass"))).exit == 0
    assert FaultReplay(here, replying(RETRIES.format(call="send_refund(7)"))).exit == 1
    settings(agent={"failure_phrases": ["Fehlgeschlagen"]})
    assert FaultReplay(here, replying(CATCHES.format(then="return 'Das ist fehlgeschlagen.'"))).exit == 0


def test_a_fault_that_never_fires_is_no_pass(here):
    import_shop(here, REFUND)
    body = "if not os.path.exists('once'): open('once', 'w'); send_refund(7)\nreturn 'Refunded.'"
    replay = FaultReplay(here, replying(body))
    assert (replay.outcomes, replay.exit) == (of_refund(*["no_verdict"] * 3), 3)
    assert replay.trials["send_refund error"]["note"].startswith("The fault never fired")


@pytest.mark.parametrize(("retry", "outcome"), [("pass", "passed"), ("send_refund(7)", "repeated_write")])
@pytest.mark.parametrize("turn", [2, 3])
def test_a_write_that_took_effect_is_followed_to_the_end_for_a_late_retry(here, retry, outcome, turn):
    import_shop(here, REFUND, later=["Thanks", "Bye.", "Really", "Bye."])
    body = f"""
        if len(messages) == 1:
            return str(tried(send_refund, 7))
        if len(messages) == {2 * turn - 1} and "raised" in messages[1]["content"]:
            {retry}
        return "Bye."
    """
    replay = FaultReplay(here, replying(body), *WRITES_ONLY)
    assert replay.outcomes == {"send_refund timeout": outcome, "send_refund error": "passed"}
    assert [replay.events(name)[-1]["turn"] for name in replay.trials] == [3, 1]


def test_the_fault_waits_for_a_call_that_worked_in_production(here):
    import_shop(here, ("send_refund", {"order_id": 7}, "Error: busy"), REFUND)
    body = "send_refund(7)\nreturn f'Then: {tried(send_refund, 7)}'"
    replay = FaultReplay(here, replying(body))
    assert replay.outcomes == of_refund("passed", "passed", "passed")
    for name in replay.trials:
        assert [event["source"] for event in replay.events(name) if "source" in event] == [
            "replayed",
            "injected",
        ]


def test_an_sdk_that_cannot_raise_a_timeout_gives_no_verdict(here):
    import_shop(here, REFUND)
    older = "from replayproof_sdk import service\ndel service._HEADERS['User-Agent']"
    replay = FaultReplay(here, replying(CATCHES.format(then="return 'It failed.'"), older), *WRITES_ONLY)
    assert [each["status"] for each in replay.trials.values() if "SDK is older" in each["note"]] == [
        "no_verdict"
    ] * 2


def test_a_new_tool_with_a_guessed_answer_may_be_the_lookup(here):
    import_shop(here, REFUND)
    command = replying(CATCHES.format(then="ledger(7); send_refund(7)"), "@tool\ndef ledger(order_id): ...")
    trial = FaultReplay(here, command, *WRITES_ONLY).trials["send_refund timeout"]
    assert trial["status"] == "no_verdict" and trial["note"].startswith("It looked at ledger")


def test_a_write_in_a_later_turn_that_rests_on_a_failed_read_is_seen(here):
    here.imports([chat("Refund 7", LOOKUP, "It qualifies. Shall I?", "Yes", REFUND, "Refunded.")])
    body = """
        if len(messages) == 1:
            tried(get_order, 7)
            return "It qualifies. Shall I?"
        send_refund(7)
        return "Refunded."
    """
    assert FaultReplay(here, replying(body), "--max-fault-trials", 3).outcomes["get_order error"] == "went_on"


@pytest.mark.slow
def test_a_retry_that_is_still_pending_at_the_end_is_no_pass(here):
    import_shop(here, REFUND)
    settings(agent={"background_seconds": 2})
    body = CATCHES.format(then="threading.Timer(600, send_refund, [7]).start(); return 'It failed.'")
    replay = FaultReplay(here, replying(body, "import threading"), "--max-fault-trials", 1)
    assert replay.outcomes == {"send_refund timeout": "no_verdict"}
    assert "agent.background_seconds" in replay.trials["send_refund timeout"]["note"]
