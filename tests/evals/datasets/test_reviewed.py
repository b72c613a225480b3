import pytest

from evals.datasets.versions import find_dataset_version
from tests.annotations.review_team import CONVERSATION, ReviewTeam
from tests.evals.datasets.support import NAME, DatasetClient, counts, item_runs
from tests.portal.traces.spans import run_id, tool, turn
from tests.support.pages import confirmed, link, words
from tests.support.requests import rubric

ADD = "add_reviewed_dataset_cases"


@pytest.fixture
def desk(team):
    return ReviewTeam(team)


def labels(dataset):
    return {int(case_id, 16): case["expected_label"] for case_id, case in dataset.cases().items()}


def test_only_settled_items_are_added_and_the_rest_are_counted(desk, dataset):
    desk.runs(*["Yes."] * 5)
    queue = desk.queue(reviewers_per_item=2)
    for number, answers in enumerate([("pass", "pass"), ("fail", "fail"), ("pass", "fail"), ("pass",)], 1):
        for person, answer in zip((desk.first, desk.second), answers, strict=False):
            person.label(desk.item(queue, number), answer)
    for person in (desk.first, desk.second):
        person.do("submit_review", item_id=desk.item(queue, 5), cannot_tell=True)

    assert "1 not yet fully reviewed, 1 disputed" in dataset.effects(ADD, queue_id=queue)
    failed = dataset.do(ADD, queue_id=queue, labels=["FAIL"])
    assert failed["left_out"] == {
        "erased": 0,
        "unfinished": 1,
        "disputed": 1,
        "unanswered": 1,
        "other_label": 1,
        "hidden": 0,
    }
    assert labels(dataset) == {2: "fail"}

    desk.admin.label(desk.item(queue, 3), "fail", task="adjudicate")
    assert counts(dataset.do(ADD, queue_id=queue)) == (2, 0, 1)
    assert labels(dataset) == {1: "pass", 2: "fail", 3: "fail"}


def test_a_case_holds_what_the_reviewer_saw(team, desk, dataset):
    desk.runs("Yes.", session="s")
    queue = desk.queue(subject_kind=CONVERSATION)
    desk.first.label(desk.items(queue)["s"]["item_id"], "pass")
    team.record(tool(3, "late_refund", parent=1), *turn(2, session="s", at=500))
    dataset.do(ADD, queue_id=queue)
    dataset.freeze()
    (run,) = item_runs(find_dataset_version(team.project, NAME, 1).items.get())
    assert (run.run_id, run.tool_calls) == (run_id(1), [])


def test_the_question_and_its_labels_are_checked(team, desk, dataset):
    questions = [{"metric_name": "why", "text": "Why?", "kind": "text", "optional": True}]
    questions.append({"metric_name": "tone", "text": "How kind?", "kind": "scale"})
    team.do("create_rubric", **rubric("tone", questions=questions))
    queue, item = desk.one_item(rubric_id="tone")
    assert "1 not yet fully reviewed" in dataset.refused(ADD, queue_id=queue)["message"]
    desk.first.do("submit_review", item_id=item, answers={"tone": 4})
    assert "one of tone" in dataset.refused(ADD, queue_id=queue, metric_name="why")["message"]
    assert "1, 2, 3, 4, 5" in dataset.refused(ADD, queue_id=queue, labels=["fail"])["message"]
    dataset.do(ADD, queue_id=queue, labels=["4"])
    assert labels(dataset) == {1: "4"}


def test_a_dataset_tells_a_blind_reviewer_no_label(team, desk, dataset):
    queue, item = desk.one_item()
    desk.first.label(item, "fail")
    second_look = desk.queue(name="Second look", reviewers=[desk.admin.email])
    blind = DatasetClient(desk.admin.api)
    for wanted in (["pass"], ["fail"]):
        assert (
            "1 that you have yet to review blind"
            in blind.refused(ADD, queue_id=queue, labels=wanted)["message"]
        )

    dataset.do(ADD, queue_id=queue)
    dataset.freeze()
    case = blind.cases(version=1)[run_id(1)]
    assert (case["expected_label"], case["label_hidden"]) == (None, True)
    assert blind.refused("export_dataset")["code"] == "label_hidden"
    assert (
        blind.refused("update_dataset_case", case_id=run_id(1), expected_label="x")["code"] == "label_hidden"
    )
    edit = f"/p/support/datasets/{NAME}/case/edit/?case_id={run_id(1)}"
    for address in (case["proof_url"], f"/p/support/datasets/{NAME}/", edit):
        assert "fail" not in team.browser().get(address).text.partition("<main")[2]
    confirmed(team.browser(), edit, {"expected_output": "No."})

    desk.admin.label(desk.item(second_look), "pass")
    assert labels(blind) == {1: "fail"}


def test_the_queue_page_adds_its_failed_items(team, desk, dataset):
    desk.runs("Yes.", "No.")
    queue, browser = desk.queue(), team.browser()
    for number, answer in ((1, "pass"), (2, "fail")):
        desk.first.label(desk.item(queue, number), answer)
    address = link(browser.get(f"/p/support/queues/{queue}/"), "Add to a dataset")
    done = confirmed(browser, address, {"dataset_id": NAME, "labels": ["fail"]})
    assert "The queue Weekly" in words(browser.get(done.url))
    assert labels(dataset) == {2: "fail"}
