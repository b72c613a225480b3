from dataclasses import replace
from itertools import permutations

from portal.traces.conversations import ConversationTurn, session_conversation_id, stitch
from tests.portal.traces import spans
from tests.portal.traces.spans import asks, model, result, run_id, run_of

OPENING = ("Hi", "Hello")
SECOND = ("In?", "Yes.")


def turn(number, *exchanges, **options):
    run = run_of(*spans.turn(number, *exchanges[-1], history=exchanges[:-1], **{"at": number} | options))
    return ConversationTurn(run_id(number), run.session_id, run.user_id, run.occurred_at, run.thread)


def stitched(*turns):
    """Each turn's conversation, after checking that the order of the input does not matter."""
    found = stitch(turns)
    assert all(stitch(order) == found for order in permutations(turns))
    return [found[item.run_id].lstrip("0") for item in turns]


def test_a_run_continues_the_run_whose_transcript_is_its_history():
    turns = [
        turn(1, OPENING),
        turn(2, ("Hi", "Hey")),
        turn(3, OPENING, SECOND),
        turn(4, OPENING, SECOND, SECOND),
    ]
    assert stitched(*turns) == ["1", "2", "1", "1"]
    assert turns[0].thread.family == turns[3].thread.family != turns[1].thread.family


def test_two_people_with_the_same_opening_stay_apart():
    found = stitched(
        turn(1, OPENING), turn(2, OPENING), turn(3, OPENING, SECOND), turn(4, OPENING, ("Bye", "Bye"))
    )
    assert sorted(found[2:]) == found[:2] == ["1", "2"]


def test_a_retried_turn_joins_the_same_conversation():
    assert stitched(turn(1, OPENING), turn(2, OPENING, ("In?", None)), turn(3, OPENING, SECOND)) == ["1"] * 3


def test_known_users_are_never_joined_even_through_an_unknown_one():
    turns = [turn(1, OPENING, user="a"), turn(2, OPENING, SECOND), turn(3, OPENING, SECOND, SECOND, user="b")]
    assert stitched(*turns) == ["1", "1", "3"]
    branches = [turn(1, OPENING), turn(2, OPENING, SECOND, user="a"), turn(3, OPENING, SECOND, user="b")]
    assert stitched(*branches) == ["1", "1", "3"]


def test_a_run_without_a_session_can_continue_one_with_a_session():
    assert stitched(turn(1, OPENING, session="s"), turn(2, OPENING, SECOND)) == ["s", "s"]


def test_a_session_keeps_its_own_turn_from_a_stranger():
    turns = [turn(1, OPENING), turn(2, OPENING, session="s"), turn(3, OPENING, SECOND, session="s")]
    assert stitched(*turns, turn(4, OPENING, SECOND)) == ["1", "s", "s", "1"]


def test_a_later_run_is_never_continued():
    assert stitched(turn(1, OPENING, SECOND), turn(2, OPENING)) == ["1", "2"]


def test_without_times_the_history_gives_the_order():
    turns = [turn(3, OPENING), turn(2, OPENING, SECOND), turn(1, OPENING, SECOND, SECOND)]
    assert stitched(*(replace(item, occurred_at=None) for item in turns)) == ["3"] * 3


def test_instructions_and_tool_steps_in_the_history_do_not_matter():
    history = [("system", "It is noon"), ("user", "Hi"), asks(("wave", {}, "a")), result("ok", "a")]
    run = run_of(model(1, [*history, ("assistant", "Hello\n"), ("user", "In?")], "Yes."))
    assert run.thread == turn(2, OPENING, SECOND).thread


def test_a_long_session_id_becomes_a_digest():
    assert session_conversation_id("s" * 200) == "s" * 200
    assert len(session_conversation_id("s" * 201)) <= 200
    assert session_conversation_id("s" * 201) != session_conversation_id("s" * 202)


def test_many_people_with_one_opening_each_keep_their_conversation():
    first, second = turn(1, OPENING), turn(2, OPENING, SECOND)
    turns = [replace(item, run_id=f"{item.run_id}-{i}") for i in range(10_000) for item in (first, second)]
    found = stitch(turns)
    assert len({found[item.run_id] for item in turns[1::2]}) == len(set(found.values())) == 10_000
