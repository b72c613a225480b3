from tests.portal.traces.spans import run_id, span, turn
from tests.support.requests import rule


def dry_run(team, body):
    return team.api.preview("/evaluation/evaluators", body)["details"]["dry_run"]


def test_a_preview_shows_how_recent_runs_would_score(team):
    team.record(*turn(1), *turn(2, answer="No."), span(1, trace=3))
    tried = dry_run(team, rule())
    assert [tried[key] for key in ("tried", "passed", "failed", "unmeasurable")] == [3, 1, 1, 1]
    assert tried["flipped"] is None
    assert [(each["numeric_value"], bool(each["why"])) for each in tried["subjects"]] == [
        (0, True),
        (None, True),
        (1, False),
    ]


def test_a_new_version_shows_its_flips_first(team):
    team.record(*turn(1, answer="Yes, sir."), *turn(2), *turn(3, answer="No."))
    team.do("create_evaluator", **rule())
    tried = dry_run(team, rule(value="Yes."))
    first = tried["subjects"][0]
    assert (tried["flipped"], tried["compared_with_version"]) == (1, 1)
    assert (first["subject_ref"], first["previous_value"], first["numeric_value"]) == (run_id(1), 1, 0)


def test_a_conversation_rule_is_tried_on_conversations(team):
    team.record(*turn(1, session="s"), *turn(2, session="s"))
    tried = dry_run(team, rule(subject_kind="SUBJECT_KIND_CONVERSATION"))
    assert [each["subject_ref"] for each in tried["subjects"]] == ["s"]


def test_new_runs_do_not_spoil_the_preview(team):
    token = team.api.preview("/evaluation/evaluators", rule())["confirm_token"]
    team.record(*turn(1))
    assert team.api.send("/evaluation/evaluators", rule(), token=token).status_code == 200
