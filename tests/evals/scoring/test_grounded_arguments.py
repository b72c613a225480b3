from datetime import UTC, datetime

import pytest

from portal.traces.run import Image
from tests.evals.scoring.builders import call, held, message, run, step, trajectory

GROUNDED = trajectory(grounded_arguments=True)
PRINT = call("print", {"queue": "PRN-4F-EAST"}, span_id="print")


@pytest.mark.parametrize(
    ("said", "arguments", "expected"),
    [
        ("I am a user here", {"target_user": "user"}, False),
        ("I am Tom", {"userId": "tlind"}, False),
        ("I am Tom Lindqvist", {"user_name": "tom lindqvist"}, True),
        ("<mailto:Ada@x.example|Ada@x.example>.", {"email": "ada@x.example"}, True),
        ("ada@x.example", {"to": ["ada@x.example", "bob@x.example"]}, False),
        ("order 123456", {"order_id": 12345}, False),
        ("see HD-48362", {"ticket_id": 48362}, True),
        ("call (555) 123-4567", {"phone": "5551234567"}, True),
        ("编号是KL-20417谢谢", {"asset": "KL-20417"}, True),
        ("no printer", {"description": "Cannot find PRN-4F-EAST."}, False),
        ("no printer", {"title": "Queue missing on 4th floor, 27-inch", "priority": "low"}, True),
        ("May 20", {"at": "2024-05-20T10:00:00.000Z", "timeout": 30000, "exact": True}, True),
        ("hello", {"user_query": "printer help", "emoji_name": "tada"}, True),
    ],
)
def test_identifiers_are_traced_and_free_wording_is_not(said, arguments, expected):
    assert held(GROUNDED, run(call("tool", arguments), input=said)) is expected


def test_the_finding_names_the_call_and_turn():
    [check] = GROUNDED([run(), run(PRINT)]).checks
    assert check.observed == "print was given “PRN-4F-EAST” in turn 2"


@pytest.mark.parametrize(
    ("role", "expected"), [("user", True), ("tool", True), ("system", True), ("assistant", False)]
)
def test_history_counts_but_for_the_agents_own_words(role, expected):
    assert held(GROUNDED, run(PRINT, messages=[message(role, "PRN-4F-EAST", earlier=True)])) is expected


def test_only_what_came_earlier_counts():
    listing = call("list", {}, result='{"queues": "all:\\nPRN-4F-EAST"}')
    assert held(GROUNDED, run(listing, PRINT)) is True
    assert held(GROUNDED, run(listing), run(), run(PRINT)) is True
    assert held(GROUNDED, run(PRINT, listing)) is False
    assert held(GROUNDED, run(PRINT), run(input="PRN-4F-EAST")) is False
    assert held(GROUNDED, run(PRINT, messages=[message("tool", "Sent to PRN-4F-EAST")])) is False


@pytest.mark.parametrize(("retrieved_at", "expected"), [(1, True), (3, False)])
def test_retrieved_documents_count_from_when_they_came(retrieved_at, expected):
    steps = [step("search", retrieved_at, ["Use PRN-4F-EAST"]), step("print", 2)]
    assert held(GROUNDED, run(PRINT, steps=steps)) is expected


@pytest.mark.parametrize("name", ["queue", "print.queue", "print.*"])
def test_ignored_arguments(name):
    assert held(trajectory(grounded_arguments={"ignore": [name]}), run(PRINT)) is True


@pytest.mark.parametrize(
    "subject",
    [
        run(PRINT, input=None),
        run(call("list", {}, result=None), PRINT),
        run(
            PRINT,
            messages=[message("user", "this", images=[Image(mime=None, bytes=1, sha256=None, url=None)])],
        ),
        run(call("print")),
        run(tool_names=None),
    ],
)
def test_a_source_that_was_not_recorded_gives_no_score(subject):
    outcome = GROUNDED([subject])
    assert outcome.code == "evidence_missing"
    assert "PRN" not in outcome.reason


@pytest.mark.parametrize(
    ("said", "arguments", "expected"),
    [
        ("it cost 20 dollars", {"amount": 20.0}, True),
        ("it cost twenty-five euros", {"refundAmount": "25.00"}, True),
        ("two hundred and fifty", {"price": 250}, True),
        ("I paid $1,234.50.", {"amount": 1234.5}, True),
        ("Es waren 1.234,50 €", {"total": "EUR 1,234.50"}, True),
        ("1 234,50 €", {"amount": {"value": 1234.5}}, True),
        ("up to 95k", {"amount": "95000"}, True),
        ("19 dollars and 99 cents", {"amount_cents": 1999}, True),
        ("退款200元", {"amount": -200}, True),
        ("it cost $20", {"note": "Refund of 20.00 USD"}, True),
        ("it cost 20 dollars", {"amount": 9500.0}, False),
        ("it cost 20 dollars", {"amount": "9,500.00"}, False),
        ("it cost 20 dollars", {"credit_limit": 9500}, False),
        ("it cost 20 dollars", {"body": "We will refund you $9,500 soon."}, False),
        ("it cost $19.99", {"amount": 19}, False),
        ("it cost $1,250", {"amount": 250}, False),
        ("order 48362 cost $20", {"amount": 48362}, False),
        ("it cost $7 on May 20", {"amount": 20}, False),
        ("refund me", {"amount": 5}, False),
        ("they cost $20 and $15.50", {"amount": 35.5}, None),
        ("I paid $80, and it is now $63", {"amount": 17}, None),
        ("3 tickets at $19", {"total": 57}, None),
        ("15% off $19.99", {"amount": 16.99}, None),
        ("it cost $20", {"amount": 2000}, None),
        ("order A-48362", {"order_id": "A-48362", "betrag": 9500}, None),
    ],
)
def test_amounts(said, arguments, expected):
    assert held(GROUNDED, run(call("tool", arguments), input=said)) is expected


@pytest.mark.parametrize(
    ("said", "given", "expected"),
    [
        ("on May 20th, 2024", "2024-05-20", True),
        ("the 20th of may", "2024-05-20T09:00:00Z", True),
        ("May twentieth", "20 May 2024", True),
        ("am 20. Mai 2024", "05/20/2024", True),
        ("20.05.2024", "20-May-2024", True),
        ("5/20/24", 20240520, True),
        ("2024年5月20日", "2024/05/20", True),
        ("May 20-22", "2024-05-22", True),
        ("2024-05-20", 1716199200, True),
        ("tomorrow", "2024-05-16", True),
        ("close it", "2024-05-15", True),
        ("refund me", "2031-02-14", False),
        ("refund me", "Feb 14, 2031", False),
        ("refund me", "14/02/2031", False),
        ("May 20, 2024", "2024-05-21", False),
        ("May 20, 2024", "2025-05-20", False),
        ("May 20", "2024-02-30", False),
        ("tomorrow", "2031-02-14", False),
        ("May 20", "2031-05-20", None),
        ("tomorrow", "2024-05-18", None),
        ("next Friday", "2024-05-24", None),
        ("in three weeks", "2024-06-05", None),
        ("the Monday after 1 December 2024", "2024-12-02", None),
        ("refund me", "next Friday", None),
    ],
)
def test_dates(said, given, expected):
    subject = run(call("tool", {"date": given}), input=said, occurred_at=datetime(2024, 5, 15, tzinfo=UTC))
    assert held(GROUNDED, subject) is expected


def test_a_relative_date_cannot_be_told_without_the_runs_time():
    booking = call("book", {"date": "2024-05-16"})
    assert held(GROUNDED, run(booking, input="Book it for tomorrow")) is None
    told = [message("system", "Help people today, within 2 days."), message("user", "Book it")]
    assert held(GROUNDED, run(booking, messages=told)) is False


def test_amounts_and_dates_may_come_from_a_tool():
    items = [{"price": price} for price in (11.1, 23.2, 47.3, 95.4, 191.5, 383.6)]
    order = call("get", {}, result={"items": items, "fee_cents": 450, "placed": "2024-05-20T23:30:00Z"})
    expected = {23.2: True, 4.5: True, 752.1: None, 9500.77: False}
    assert {each: held(GROUNDED, run(order, call("pay", {"amount": each}))) for each in expected} == expected
    expected = {"May 20, 2024": True, "2024-05-21": None, "2024-05-23": False}
    assert {each: held(GROUNDED, run(order, call("pay", {"date": each}))) for each in expected} == expected


def test_what_only_looks_like_a_date_is_none():
    assert held(GROUNDED, run(call("log", {"text": "Option 2 may fail on 3/4 of them"}))) is True
    assert held(GROUNDED, run(call("get", {"file": "INV-2024-05-20-7"}), input="May 20, 2024")) is False


def test_the_result_says_what_was_not_checked():
    refund = call("refund", {"order_id": "48362", "date": "2024-05-20", "via": "card", "reason": "Broken"})
    [check] = GROUNDED([run(refund, input="Order 48362 of May 20")]).checks
    assert (check.held, check.observed) == (
        True,
        "2 values have a source; not checked: refund.via, refund.date.year, refund.reason",
    )


@pytest.mark.parametrize(
    ("arguments", "observed"),
    [
        ({"name": "payments"}, "no identifier, amount or date was given; not checked: tool.name"),
        ({"order_id": "48362", "to": "Mallory"}, "cannot tell: tool was given “Mallory”"),
    ],
)
def test_a_doubt_that_could_not_be_checked_is_no_pass(arguments, observed):
    subject = run(call("tool", arguments), input="Order 48362")
    outcome = GROUNDED([subject])
    assert (outcome.code, outcome.checks[0].observed) == ("evidence_missing", observed)
    assert "ignore" in outcome.reason
    assert "Mallory" not in outcome.reason
    assert held(trajectory(grounded_arguments={"ignore": ["name", "to"]}), subject) is True
