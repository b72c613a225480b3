from pytest import approx

from tests.annotations.review_team import METRIC, pick
from tests.portal.traces.spans import run_id
from tests.support.requests import do_as, exact, rubric, rule
from tests.support.team import work


def versions(review_team, **query):
    return review_team.key.do("list_calibration", evaluator_id=METRIC, **query)["versions"]


def annotate(review_team, number, role="reviewer", metric=METRIC, **verdict):
    do_as(
        review_team.team, role, "submit_annotation", subject_ref=run_id(number), metric_name=metric, **verdict
    )


def test_versions_stand_side_by_side_and_each_cell_opens_its_runs(review_team, team):
    cells = {
        "both_pass": range(1, 5),
        "human_only": range(5, 6),
        "judge_only": range(6, 8),
        "both_fail": range(8, 11),
    }
    review_team.runs(*["Yes."] * 4, "No.", *["Yes."] * 2, *["No."] * 3)
    for number in range(1, 11):
        annotate(review_team, number, numeric_value=int(number <= 5))
    team.do("create_evaluator", **rule(value="No"))
    team.do("create_backfill", evaluator=exact(version=2), filter={"run_ids": [run_id(1), run_id(5)]})
    work()

    new, old = versions(review_team)
    assert old["matrix"] == {cell: len(numbers) for cell, numbers in cells.items()}
    for name, value in {"sensitivity": 0.8, "specificity": 0.6, "kappa": 0.4}.items():
        low, high = old[name]["interval"]
        assert old[name]["value"] == approx(value) and low < value < high
    assert new["matrix"] == {"both_pass": 1, "human_only": 1, "judge_only": 0, "both_fail": 0}
    assert pick(new, "specificity", "not_scored") == (None, 8)
    for cell, numbers in cells.items():
        listed = review_team.key.do("list_calibration_subjects", **exact(), cell=cell)["subjects"]
        assert {each["subject_ref"] for each in listed} == set(map(run_id, numbers))


def test_people_who_differ_are_left_out_until_an_adjudicator_decides(review_team):
    review_team.runs("Yes.")
    annotate(review_team, 1, label="pass")
    annotate(review_team, 1, "admin", label="fail")
    (version,) = versions(review_team)
    assert (version["conflicting"], sum(version["matrix"].values())) == (1, 0)
    item = review_team.item(review_team.queue(reviewers_per_item=2))
    review_team.first.label(item, "pass")
    review_team.second.label(item, "fail")
    review_team.admin.label(item, "fail", task="adjudicate")
    (version,) = versions(review_team)
    assert (version["conflicting"], version["matrix"]["judge_only"]) == (0, 1)


def test_labels_are_matched_by_metric_name_and_a_scales_one_is_no_pass(review_team, team):
    review_team.runs("Yes.", "Yes.")
    team.do(
        "create_rubric", **rubric("scale", questions=[{"metric_name": METRIC, "text": "?", "kind": "scale"}])
    )
    review_team.first.label(review_team.item(review_team.queue("scale")), 1)
    annotate(review_team, 1, metric="resolved", label="Pass")
    annotate(review_team, 1, metric="stars", numeric_value=1)
    annotate(review_team, 2, metric="stars", numeric_value=4)
    passes = {
        name: versions(review_team, metric_name=name)[0]["matrix"]["both_pass"]
        for name in (METRIC, "resolved", "stars")
    }
    assert passes == {METRIC: 0, "resolved": 1, "stars": 0}
