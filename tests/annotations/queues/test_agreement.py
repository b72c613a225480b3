import gzip
import json
from pathlib import Path

import pytest

from annotations.models import Answer, Judgment, Queue, QueueItem
from portal.core.models import User
from tests.annotations.review_team import METRIC, pick
from tests.support.requests import rubric

DATA = Path(__file__).parents[4] / "shared/data/human-labels"


def report_on(review_team, question, table, column):
    """`table` has a row an item and an answer for each reviewer. Stored directly, since it is large."""
    review_team.team.do(
        "create_rubric", **rubric("one", questions=[{"metric_name": "m", "text": "Which?"} | question])
    )
    queue_id, _ = review_team.one_item(rubric_id="one", reviewers_per_item=len(table[0]))
    project = review_team.team.project
    queue, run = Queue.of(project).get(), QueueItem.of(project).get().run
    users = [User.objects.get(email=review_team.person(str(n)).email) for n in range(1, len(table[0]) + 1)]
    about = {"project": project, "run": run, "subject_kind": queue.subject_kind}
    items = QueueItem.across_projects.bulk_create(
        QueueItem(**about, queue=queue, subject_ref=str(n)) for n in range(len(table))
    )
    said = [
        (Judgment(**about, item=item, user=user, run_revisions={}, saw_scores=False, saw_labels=False), value)
        for item, row in zip(items, table, strict=True)
        for user, value in zip(users, row, strict=True)
        if value != "."
    ]
    Judgment.across_projects.bulk_create(judgment for judgment, _ in said)
    Answer.across_projects.bulk_create(
        Answer(project=project, judgment=judgment, metric_name="m", **{column: value})
        for judgment, value in said
    )
    return review_team.key.do("get_review_queue", queue_id=queue_id)["agreement"][0]


@pytest.mark.skipif(not DATA.is_dir(), reason="The PandaLM labels are not in the repository.")
def test_the_report_gives_the_published_agreement_of_pandalm(review_team):
    """The PandaLM test set (Wang et al., ICLR 2024), labelled by its three human annotators."""
    expected = json.loads((DATA / "expected.json").read_bytes())
    rows = json.loads(gzip.decompress((DATA / "pandalm-testset-v1.json.gz").read_bytes()))
    table = [[str(row[f"annotator{n}"]) for n in (1, 2, 3)] for row in rows]
    found = report_on(review_team, {"kind": "category", "options": ["0", "1", "2"]}, table, "label")
    assert (found["items"], round(found["alpha"], 4)) == pick(expected, "items", "krippendorff_alpha_nominal")
    assert expected["cohen_kappa"] == {
        "-".join(email[0] for email in pair["reviewers"]): round(pair["kappa"]["value"], 4)
        for pair in found["pairs"]
    }


def test_a_scale_with_gaps_gives_krippendorffs_ordinal_example(review_team):
    table = list(zip("123321412...", "1233224125.3", ".3332342251.", "12332441251.", strict=True))
    found = report_on(review_team, {"kind": "scale"}, table, "numeric_value")
    assert (found["level"], found["items"], round(found["alpha"], 6)) == ("ordinal", 11, 0.815388)


def test_the_report_counts_progress_tags_and_current_reviews_only(review_team):
    review_team.runs("Yes.", "Yes.", "Yes.")
    queue = review_team.queue(reviewers_per_item=2)
    one, two, three = (review_team.item(queue, number) for number in (1, 2, 3))
    (empty,) = review_team.key.do("get_review_queue", queue_id=queue)["agreement"]
    assert pick(empty, "metric_name", "items", "alpha", "pairs") == (METRIC, 0, None, [])

    review_team.first.label(one, "pass", failure_tags=["Unsafe action"])
    for person in (review_team.first, review_team.second):
        person.label(one, "fail", failure_tags=["Wrong answer"])
    review_team.first.label(two, "pass")
    review_team.second.label(two, "fail", failure_tags=["Wrong answer"])
    review_team.admin.label(two, "pass", task="adjudicate")
    review_team.second.do("skip_review_item", item_id=three)

    report = review_team.key.do("get_review_queue", queue_id=queue)
    counts = {"open": 1, "agreed": 1, "unclear": 0, "disputed": 0, "adjudicated": 1, "erased": 0}
    assert report["items"] == counts
    assert [tuple(each.values()) for each in report["progress"]] == [
        (review_team.admin.email, 0, 0, 1, 0),
        (review_team.first.email, 2, 0, 0, 0),
        (review_team.second.email, 2, 1, 0, 0),
    ]
    assert report["failure_tags"] == [{"tag": "Wrong answer", "items": 2}]
    (pair,) = report["agreement"][0]["pairs"]
    assert pick(pair, "items", "same") == (2, 1)
