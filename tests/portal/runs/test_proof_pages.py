from tests.portal.traces.spans import agent, asks, feedback, model, result, run_id, span, tool, turn
from tests.support.pages import link, words
from tests.support.requests import exact, rule

PROOF = f"/p/support/runs/{run_id()}/"
CONVERSATION = "SUBJECT_KIND_CONVERSATION"


def in_order(text, *parts):
    position = 0
    for part in parts:
        assert part in text[position:], f"{part!r} does not follow in {text!r}"
        position = text.index(part, position) + len(part)


def score(team, ref=None, **more):
    return team.do("evaluate_subject", evaluator=exact(), subject_ref=ref or run_id(), **more).result


def test_a_run_reads_as_a_dialogue_with_each_call_in_its_place(team):
    asked = asks(("find", {"sku": "A-1"}, "c1"))
    history = [("system", "Be brief."), ("user", "Is it in?")]
    team.record(
        agent(1, "Is it in?", "Yes."),
        tool(2, "warm_up", {}, "ready", parent=1),
        model(3, history, asked, parent=1),
        tool(4, "find", {"sku": "A-1"}, "3 left", call_id="c1", parent=1),
        model(5, [*history, asked, result("3 left", "c1")], "Yes.", parent=1),
        tool(6, "log", {}, parent=1, error="Disk full"),
        feedback(7, label="thumbs_down", parent=1),
    )
    page = words(team.browser("viewer").get(PROOF))
    in_order(page, "Person Is it in?", "warm_up", "find sku: A-1", "3 left", "log", "Disk full", "Agent Yes.")
    assert page.count("3 left") == 1
    assert "Negative feedback from the trace" in page


def test_what_was_not_recorded_is_never_shown_as_zero(team):
    team.record(span(1))
    page = words(team.browser().get(PROOF))
    assert "Tokens in not recorded" in page
    assert "The trace holds no message and no tool call" in page
    assert "Not scored. A missing score is not a zero." in page


def test_every_stored_score_stands_beside_the_run_with_its_version_times_and_reasons(team):
    team.record(*turn(1, session="s"))
    team.do("create_evaluator", **rule())
    team.do("create_evaluator", **rule(value="No"))
    team.do("create_evaluator", **rule("rated", "run.feedback", "equals", "positive"))
    stored = score(team)
    team.do("evaluate_subject", evaluator=exact(version=2), subject_ref=run_id())
    team.api.confirm("/evaluation/evaluate", {"evaluator": exact("rated"), "subject_ref": run_id()})
    score(team, "s", subject_kind=CONVERSATION)
    answer = team.browser("viewer").get(stored.proof_url)
    in_order(
        words(answer),
        "says_yes version 2 Failed · 0",
        "Did not hold: The agent's answer contains “No”",
        "The run happened 1 Jan 2026, 00:00:00 UTC",
        "rated version 1 No verdict The trace did not record run.feedback",
        f"says_yes version 1 Passed · 1 Scored {stored.evaluated_at:%-d %b %Y, %H:%M:%S} UTC",
        "Scores of its conversation says_yes version 1 Passed",
    )
    assert "grew" not in words(answer)
    assert "<form" not in answer.text.partition("<main")[2]


def test_a_run_that_grew_says_so_and_can_be_seen_as_it_was_scored(team):
    team.record(*turn(1))
    team.do("create_evaluator", **rule())
    score(team)
    team.record(tool(9, "late_refund", {}, "done", parent=1))
    now = team.browser().get(PROOF)
    assert "This run grew after it was scored: that was revision 1, and it is now at 2" in words(now)
    assert "late_refund" in words(now)
    then = words(team.browser().get(link(now, "See what the evaluator saw")))
    assert "as it stood at revision 1" in then
    assert "late_refund" not in then
    assert "Its newest is revision 2" in words(team.browser().get(PROOF, {"revision": 3}), 404)


def test_a_conversation_shows_its_turns_and_notices_a_later_one(team):
    team.record(*turn(1, "First?", session="a/../b"))
    team.do("create_evaluator", **rule())
    stored = score(team, "a/../b", subject_kind=CONVERSATION)
    team.record(*turn(2, "Second?", history=[("First?", "Yes.")], session="a/../b", at=500))
    page = words(team.browser().get(stored.proof_url))
    in_order(page, "Turn 1", "First?", "Turn 2", "Second?", "The evaluator saw 1 turn.")
    assert page.count("First?") == 1


def test_a_conversation_without_a_session_id_is_marked_as_inferred(team):
    team.record(*turn(1))
    assert "Inferred" in words(
        team.browser().get(link(team.browser().get(PROOF), "Turn 1 of 1").partition("#")[0])
    )


def test_a_model_step_names_the_call_that_fed_it(team):
    asked = asks(("find", {}, "c1"))
    team.record(
        tool(1, "find", {}, "3 left", call_id="c1"),
        model(2, [("user", "Is it in?"), asked, result("3 left", "c1")], "Yes."),
    )
    page = words(team.browser().get(PROOF, {"view": "steps", "step": f"{2:016x}"}))
    in_order(page, "What fed this model step", "Person", "Tool result from find", "3 left")


def test_a_very_long_run_comes_in_parts(team):
    team.record(agent(1, "Go", "Done"), *(tool(n, f"call{n}x", {}, "ok", parent=1) for n in range(2, 452)))
    first, second = (words(team.browser().get(PROOF, {"page": page})) for page in (1, 2))
    assert ("call2x" in first, "call451x" in first, "call451x" in second) == (True, False, True)
    steps = words(team.browser().get(PROOF, {"view": "steps", "step": f"{451:016x}"}))
    assert "401 to 451 of 451" in steps


def test_a_call_that_was_asked_for_and_left_no_span_is_marked_as_such(team):
    asked = asks(("find", {"sku": "A"}, "c1"), ("find", {"sku": "B"}, "c2"))
    team.record(model(1, [("user", "Are they in?")], asked), tool(2, "find", {"sku": "B"}, "3", call_id="c2"))
    in_order(words(team.browser().get(PROOF)), "find sku: A No span", "find sku: B 1 ms")
