from tests.annotations.review_team import pick
from tests.support.requests import rubric

QUESTIONS = [
    {"metric_name": "resolved", "text": "Resolved?"},
    {"metric_name": "topic", "text": "About what?", "kind": "category", "options": ["Refund", "Delivery"]},
    {"metric_name": "tone", "text": "How polite?", "kind": "scale", "low": 0, "high": 4},
    {"metric_name": "why", "text": "Why?", "kind": "text", "optional": True},
]
ANSWERS = {"resolved": "FAIL", "topic": "refund", "tone": 0, "why": "It stalled."}


def test_each_kind_of_question_is_stored_in_its_own_form(review_team):
    review_team.admin.do("create_rubric", **rubric("full", questions=QUESTIONS))
    queue, item = review_team.one_item(rubric_id="full")
    review_team.first.do("submit_review", item_id=item, answers=ANSWERS)
    assert {
        each["metric_name"]: pick(each, "label", "numeric_value", "text") for each in review_team.key.labels()
    } == {
        "resolved": ("fail", 0, None),
        "topic": ("Refund", None, None),
        "tone": (None, 0, None),
        "why": (None, None, "It stalled."),
    }
    assert review_team.outcome(queue) == ("agreed", {"resolved": "fail", "topic": "Refund", "tone": 0})
    review_team.first.do("submit_review", item_id=item, answers=ANSWERS | {"why": " "})
    assert len(review_team.key.labels()) == 3


def test_a_bad_answer_is_named_and_stores_nothing(review_team):
    review_team.admin.do("create_rubric", **rubric("full", questions=QUESTIONS))
    _, item = review_team.one_item(rubric_id="full")
    for change, says in [
        ({"resolved": "maybe"}, "answers.resolved: Give one of pass, fail."),
        ({"resolved": ""}, "answers.resolved: Answer it"),
        ({"topic": "Refnd"}, "Did you mean Refund?"),
        ({"tone": 5}, "answers.tone: Give one of 0, 1, 2, 3, 4."),
        ({"tone": 1.5}, "answers.tone"),
        ({"tone": True}, "answers.tone"),
        ({"colour": "red"}, "answers.colour: The rubric asks about"),
    ]:
        assert says in review_team.first.told("submit_review", item_id=item, answers=ANSWERS | change)
    assert "cannot tell" in review_team.first.told(
        "submit_review", item_id=item, answers=ANSWERS, cannot_tell=True
    )
    assert review_team.key.labels(history=True) == []


def test_a_rubric_that_cannot_be_answered_is_refused(review_team):
    asked = QUESTIONS[0]
    for questions, says in [
        ([], "questions: "),
        ([asked, asked], "same metric name"),
        ([asked | {"kind": "category", "options": ["a", "A"]}], "all different"),
        ([asked | {"options": ["a", "b"]}], "Only a category"),
        ([asked | {"kind": "scale", "low": 5}], "2 to 11 points"),
    ]:
        assert says in review_team.admin.told("create_rubric", **rubric(questions=questions))


def test_a_new_version_leaves_the_old_one_and_its_queues_alone(review_team):
    _, item = review_team.one_item()
    made = review_team.admin.do("create_rubric", **rubric(questions=QUESTIONS, instructions="Read it all."))
    assert pick(made, "version", "instructions") == (2, "Read it all.")
    assert review_team.key.do("list_rubrics")["rubrics"] == [made]
    assert len(review_team.key.do("get_rubric", rubric_id="quality", version=1)["questions"]) == 1
    assert review_team.key.refused("get_rubric", rubric_id="quality", version=3) == (404, "not_found")
    review_team.first.label(item, "pass")
    assert review_team.key.labels()[0]["rubric"]["version"] == 1
