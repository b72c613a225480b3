import csv
import io
import json

import pytest

from annotations.models import Judgment, Queue, QueueItem, RubricVersion
from annotations.rubrics.views import QuestionRow
from portal.site.demo import load_demo
from tests.portal.traces.expectations import HELPDESK_FILES
from tests.portal.traces.spans import run_id, turn
from tests.support.judge_setup import evaluation, open_for_judging
from tests.support.pages import addresses, as_shown, confirmed, link, words
from tests.support.provider import level
from tests.support.requests import exact, rule
from tests.support.team import work

ROOT = "/p/support/"
RUBRIC = {"rubric_id": "r", "name": "R", "questions": [{"metric_name": "helpful", "text": "Good?"}]}


def label(api, item, answer, metric="helpful", **more):
    return api.write(f"/review/items/{item.item_id}/judgments", {"answers": {metric: answer}, **more})


@pytest.mark.slow
@pytest.mark.parametrize("role", ["reviewer", "admin"])
def test_no_page_tells_a_blind_reviewer_the_score_or_another_s_label(team, provider, role):
    pages = addresses(team)
    team.record(*turn(77, "Blind question"))
    open_for_judging(team)
    provider.answer = level("no", model="telltale-model")
    team.api.write("/evaluation/evaluate", evaluation(77))
    team.do("create_rubric", **RUBRIC)
    fill = {"filter": {"run_ids": [run_id(77)]}}
    made = team.do(
        "create_review_queue",
        name="Q",
        rubric={"rubric_id": "r", "version": 1},
        reviewers_per_item=2,
        reviewers=[team.people[each].email for each in ("reviewer", "admin")],
        fill=fill,
    )
    item = QueueItem.of(team.project).get(queue__queue_id=made.queue_id)
    other = "admin" if role == "reviewer" else "reviewer"
    label(team.session(other), item, "fail", comment="telltale comment", failure_tags=["Unsafe action"])
    own = [
        f"runs/{run_id(77)}/",
        f"conversation/?id={run_id(77)}",
        "runs/?score=failed&scored_by=helpful@1",
        "evaluators/helpful/",
        "calibration/helpful/",
        f"queues/{made.queue_id}/",
    ]
    browser, signs = (
        team.browser(role),
        (
            "The judge chose",
            "Failed: helpful",
            "telltale comment",
            "Unsafe action 1 item",
            "0 of 1 run passed",
        ),
    )

    def seen():
        texts = [
            words(answer)
            for address in [*pages.values(), *(ROOT + each for each in own)]
            if (answer := browser.get(address)).status_code == 200
        ]
        step = {"step": json.dumps({"action": "fetch"})}
        texts += [
            browser.post(f"{ROOT}queues/{made.queue_id}/review/", step).text,
            browser.get(pages["export_labels"]).text,
        ]
        return {sign for sign in signs for text in texts if sign in text}

    assert seen() == set()
    assert "Hidden: blind review" in words(browser.get(f"{ROOT}runs/"))
    label(team.session(role), item, "fail")
    assert seen() == set(signs)


def test_a_judgment_from_the_proof_page_shows_there_with_its_history(team):
    team.record(*turn(1))
    reviewer, proof = team.browser("reviewer"), f"{ROOT}runs/{run_id()}/"
    address = link(reviewer.get(proof), "Judge")
    for verdict, comment in (("pass", "Fine"), ("fail", "=1+1 <b>no</b>")):
        confirmed(reviewer, address, {"metric_name": "helpful", "label": verdict, "comment": comment})
    shown = team.browser("viewer").get(proof)
    current, _, earlier = words(shown).partition("Revised or withdrawn (1)")
    assert "reviewer@support.example helpful : Fail =1+1 <b>no</b>" in current and "Pass Fine" in earlier
    assert "<form" not in shown.text.partition("<main")[2]
    exported = reviewer.get(link(reviewer.get(f"{ROOT}labels/"), "Export CSV"))
    (row,) = csv.DictReader(io.StringIO(exported.content.decode("utf-8-sig")))
    assert (row["label"], row["comment"]) == ("fail", "'=1+1 <b>no</b>")


def test_an_admin_makes_a_rubric_and_a_queue_from_ticked_runs_in_forms(team):
    team.record(*turn(1), *turn(2), *turn(3))
    admin, ticked = team.browser(), f"?run_ids={run_id(1)}&run_ids={run_id(3)}"
    assert "First, a rubric" in words(admin.get(f"{ROOT}queues/add/{ticked}", follow=True))
    question = {"text": "Tone?", "metric_name": "tone", "kind": "category", "options": "warm\r\n\r\ncurt"}
    form = as_shown(admin.get(f"{ROOT}new-rubric/").context["form"]) | {"name": "Tone"}
    confirmed(
        admin, f"{ROOT}new-rubric/", form | {f"questions-0-{name}": value for name, value in question.items()}
    )
    again = f"{ROOT}new-rubric/?rubric_id=tone"
    confirmed(admin, again, as_shown(admin.get(again).context["form"]))
    first, second = RubricVersion.of(team.project).order_by("version")
    assert first.parsed_questions[0].choices == ["warm", "curt"]
    assert (first.questions, first.failure_tags) == (second.questions, second.failure_tags)

    new = f"{ROOT}queues/new/{ticked}"
    confirmed(admin, new, as_shown(admin.get(new).context["form"]) | {"name": "Tones"})
    assert {item.subject_ref for item in QueueItem.of(team.project)} == {run_id(1), run_id(3)}
    confirmed(admin, f"{ROOT}queues/add/", as_shown(admin.get(f"{ROOT}queues/add/").context["form"]))
    assert "Tones is waiting for you. Review 3 runs" in words(team.browser("reviewer").get(ROOT))
    assert "waiting for you" not in words(team.browser("viewer").get(ROOT))


@pytest.mark.slow
def test_an_audit_puts_the_corrected_rate_on_the_metric_and_each_cell_opens_its_runs(team):
    for number in range(1, 41):
        team.record(*turn(number, f"Question {number}", "Yes." if number > 4 else "No."))
    team.do("create_evaluator", **rule())
    team.do("create_backfill", evaluator=exact())
    work()
    admin, page = team.browser(), f"{ROOT}calibration/says_yes/"
    start = link(admin.get(page), "Audit this version")
    confirmed(admin, start, as_shown(admin.get(start).context["form"]) | {"count": 40})
    assert "Too few blind labels" in words(team.browser("viewer").get(ROOT))
    reviewer = team.session("reviewer")
    for item in QueueItem.of(team.project):
        label(reviewer, item, "pass" if int(item.subject_ref, 16) > 10 else "fail", "says_yes")
    assert "Corrected by people: 75%" in words(admin.get(ROOT))
    shown = admin.get(page)
    assert "raw rate 90%" in words(shown)
    lenient = words(admin.get(link(shown, "6 <small>too lenient")))
    assert [number for number in range(1, 41) if f"Question {number} " in lenient] == [5, 6, 7, 8, 9, 10]


def test_the_demo_has_a_queue_waiting_and_no_label(db):
    for _ in range(2):
        project = load_demo(HELPDESK_FILES[0])
    assert (Queue.of(project).count(), QueueItem.of(project).filter(status="open").count()) == (1, 16)
    assert not Judgment.of(project).exists()


def test_a_question_with_no_metric_name_gets_one_from_its_text():
    row = QuestionRow({"text": "Was it handled well?", "kind": "pass_fail"})
    assert row.is_valid() and row.question()["metric_name"] == "was_it_handled_well"
    assert "metric_name" in QuestionRow({"text": "?", "kind": "pass_fail"}).errors


def test_the_list_of_labels_shows_what_was_judged_and_not_its_id(team):
    team.record(*turn(1, "Where is my parcel?"))
    address = f"/p/support/labels/new/?subject_kind=SUBJECT_KIND_AGENT_RUN&subject_ref={run_id()}"
    confirmed(team.browser("reviewer"), address, {"metric_name": "helpful", "label": "pass"})
    assert "Where is my parcel? helpful , on the run" in words(team.browser().get("/p/support/labels/"))
