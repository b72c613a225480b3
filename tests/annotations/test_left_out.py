"""No list, export or figure leaves out a row without saying how many and why."""

import pytest

from tests.annotations.review_team import METRIC, pick
from tests.portal.traces.spans import run_id
from tests.support.pages import words
from tests.support.requests import call, exact, rubric, rule
from tests.support.team import refusal, work
from tests.support.trials import stored_replay

ROOT = "/p/support/"
REASONS = ("not_scored", "conflicting", "unfinished", "cannot_tell", "not_pass_fail", "trials", "hidden")


@pytest.fixture
def earlier(review_team, team):
    """A finished queue of three, of which two wait for the admin in a blind one."""
    review_team.runs("Yes.", "No.", "No.")
    team.do("create_evaluator", **rule(value="No"))
    team.do("create_backfill", evaluator=exact(version=2))
    work()
    queue = review_team.queue(blind=False)
    for number in (1, 2, 3):
        review_team.first.label(review_team.item(queue, number), "pass")
    review_team.queue(
        reviewers=[review_team.admin.email], fill={"filter": {"run_ids": [run_id(1), run_id(2)]}}
    )
    return queue


def test_lists_count_what_they_hide(review_team, team, earlier):
    lists = [
        ("list_annotations", {}),
        ("list_evaluation_results", exact()),
        ("list_evaluation_results", exact() | {"score": "passed"}),
        ("list_runs", {"score": "failed"}),
        ("list_conversations", {"score": "passed"}),
        ("list_review_items", {"queue_id": earlier, "status": "disputed"}),
        ("list_calibration_subjects", exact() | {"cell": "both_fail"}),
        ("get_release_series", exact()),
    ]
    for name, query in lists:
        answer = review_team.admin.do(name, **query)
        assert answer["hidden"] == 2 and "2 " in answer["warning"] and "blind queue" in answer["warning"], (
            name
        )
        assert pick(review_team.key.do(name, **query), "hidden", "warning") == (0, None), name
    pages = [
        "labels/",
        f"results/?evaluator_id={METRIC}&version=1",
        "runs/?score=failed",
        "conversations/?score=failed",
        f"queues/{earlier}/?status=agreed",
        f"calibration/{METRIC}/",
        f"calibration/{METRIC}/cell/?version=1&cell=both_fail",
        f"evaluators/{METRIC}/compare/",
        "releases/",
    ]
    for page in pages:
        assert "until you have done your part in a blind queue" in words(team.browser().get(ROOT + page)), (
            page
        )


def test_what_cannot_say_so_is_refused(review_team, earlier):
    by_score = {"score": "failed"}
    requests = [
        ("count_runs", by_score),
        ("export_traces", by_score),
        ("create_backfill", {"evaluator": exact(), "filter": by_score}),
        ("fill_review_queue", {"queue_id": earlier, "filter": by_score}),
        (
            "fill_review_queue",
            {"queue_id": earlier, "source": "disagreement", "disagrees_with": f"{METRIC}@1"},
        ),
    ]
    for name, arguments in requests:
        assert review_team.admin.refused(name, **arguments) == (403, "blind_review_pending"), name
        assert call(review_team.key.api, name, arguments).status_code == 200, name


def test_an_export_is_whole_unless_asked_for_as_partial(review_team, team, earlier):
    answer = call(review_team.admin.api, "export_annotations", {})
    assert refusal(answer) == (409, "export_would_be_partial") and "lack 2 of 3 rows" in answer.text
    part = review_team.admin.do("export_annotations", partial=True, format="jsonl")
    assert (len(part["content"].splitlines()), part["hidden"]) == (1, 2)
    assert review_team.admin.do("export_annotations", subject_ref=run_id(3))["hidden"] == 0

    browser = team.browser()
    assert browser.get(f"{ROOT}labels/export/").status_code == 409
    assert "Export CSV without the hidden" in words(browser.get(f"{ROOT}labels/"))
    assert "without-2-hidden.csv" in browser.get(f"{ROOT}labels/export/?partial=true")["Content-Disposition"]


def test_calibration_accounts_for_every_labelled_subject(review_team, team):
    review_team.runs(*["Yes."] * 6)
    questions = [{"metric_name": name, "text": "?"} for name in (METRIC, "polite")]
    team.do("create_rubric", **rubric("two", questions=questions))
    queue = review_team.queue("two", reviewers_per_item=2, blind=False)

    def answer(person, number, said, polite="pass"):
        answers = {"answers": {METRIC: said, "polite": polite}} if said else {"cannot_tell": True}
        person.do("submit_review", item_id=review_team.item(queue, number), **answers)

    for number, first, second in [
        (1, "pass", "pass"),
        (2, "pass", "fail"),
        (3, None, None),
        (6, "fail", "fail"),
    ]:
        answer(review_team.first, number, first)
        answer(review_team.second, number, second, polite="fail")
    answer(review_team.first, 4, "pass")
    replay = stored_replay(team, {"help": [[]]})
    (trial,) = review_team.key.do("list_replay_trials", replay_id=replay.replay_id)["trials"]
    for ref, label in ((run_id(5), "so-so"), (trial["run_id"], "pass")):
        review_team.first.do("submit_annotation", subject_ref=ref, metric_name=METRIC, label=label)
    review_team.queue(reviewers=[review_team.admin.email], fill={"filter": {"run_ids": [run_id(6)]}})

    assert review_team.outcome(queue) == ("disputed", {METRIC: "pass"})
    added = review_team.key.do(
        "add_reviewed_dataset_cases", dataset_id="agreed", queue_id=queue, metric_name=METRIC
    )
    assert pick(added["left_out"], "disputed", "unfinished") == (1, 2)
    (version,) = review_team.admin.do("list_calibration", evaluator_id=METRIC)["versions"]
    assert version["matrix"] == {"both_pass": 1, "judge_only": 0, "human_only": 0, "both_fail": 0}
    assert pick(version, *REASONS) == (0, 1, 1, 1, 1, 1, 1)

    review_team.admin.do(
        "submit_review", item_id=review_team.item(queue), task="adjudicate", cannot_tell=True
    )
    assert review_team.outcome(queue) == ("adjudicated", {METRIC: "pass"})
