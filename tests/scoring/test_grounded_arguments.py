import pytest

from portal.traces.run import Image
from tests.scoring.builders import call, held, message, run, step, trajectory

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
