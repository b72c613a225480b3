"""What makes a result stale, and how it is scored again."""

import json

import pytest

from evals.evaluators.queries import find_version
from evals.models import Result
from evals.results.storage import Requester, score_subjects, store_outcomes
from evals.results.subjects import find_subject
from evals.scoring.fields import FIELDS
from evals.scoring.kinds import SubjectKind
from tests.portal.traces.spans import agent, feedback, model, run_id, span, tool, turn
from tests.support.pages import link, words
from tests.support.requests import exact, rule
from tests.support.rivals import at_once
from tests.support.team import refusal, work

ROUTE = "/evaluation/evaluate"
RUN = {"evaluator": exact(), "subject_ref": run_id(1)}
AGAIN = {"rescore": True}
TESTS = Requester("workspace", "Tests")


def conversation(ref):
    return {"evaluator": exact(), "subject_kind": SubjectKind.CONVERSATION, "subject_ref": ref}


def results(team, **query):
    listed = team.api.read("/evaluation/results", **query)["results"]
    return [(each["numeric_value"], each["stale"]) for each in listed]


def backfill(team, **more):
    started = team.do("create_backfill", evaluator=exact(), **more)
    work()
    view = team.api.read(f"/evaluation/backfills/{started.backfill_id}")
    return view["scored"], view["reused"], view["unmeasurable"]


def thumbs_down(number=9, trace=1, **options):
    return feedback(number, label="thumbs_down", trace=99, about=(trace, 1), **options)


@pytest.fixture
def no_refund(team):
    team.do("create_evaluator", **rule(field="run.tool_calls", op="not_contains", value="refund"))
    return team


def test_feedback_makes_stale_only_the_results_of_fields_that_it_changes(team):
    team.record(*turn(1, session="s", user="ana"))
    subject = find_subject(team.project, SubjectKind.RUN, run_id(1))
    for number, (name, field) in enumerate(FIELDS.items()):
        check = {"op": "exists"} if "exists" in field.ops else {"op": "equals", "number": 2}
        check = {"op": "equals", "value": "AGENT_RUN_STATUS_COMPLETED"} if name == "run.status" else check
        config = json.dumps({"assertions": [{"field": name, **check}]})
        team.do(
            "create_evaluator",
            **rule(f"e{number}", metric_name=name.replace(".", "_")) | {"config_json": config},
        )
        team.do("evaluate_subject", evaluator=exact(f"e{number}"), subject_ref=subject.ref)
        team.do("evaluate_subject", **conversation("s") | {"evaluator": exact(f"e{number}")})
    # The second comes with a judge's own model call, which is no work of the agent's.
    team.record(thumbs_down())
    team.record(feedback(10, label="bad", parent=1), model(11, reply="Bad.", parent=10))
    stale = team.api.read("/evaluation/results", stale=True)["results"]
    assert sorted(each["metric_name"] for each in stale) == ["run_feedback"] * 2 + ["run_span_count"] * 2


@pytest.mark.parametrize(
    "late",
    [
        [tool(5, "refund", parent=1), thumbs_down()],
        [feedback(7, label="bad", parent=1)],
    ],
    ids=["with work", "adopting a call that counted as work"],
)
def test_feedback_hides_no_change_to_the_work(no_refund, late):
    no_refund.record(*turn(1), tool(8, "search", parent=7))
    no_refund.do("evaluate_subject", **RUN)
    no_refund.record(*late)
    no_refund.record(thumbs_down(10))
    assert results(no_refund) == [(1, True)]


def test_scoring_again_needs_asking_and_new_evidence(no_refund):
    team = no_refund
    team.record(*turn(1))
    first = team.api.write(ROUTE, RUN)["result"]
    team.record(thumbs_down())
    assert team.api.write(ROUTE, RUN | AGAIN) == {"result": first, "reused": True}
    team.record(tool(5, "refund", parent=1))
    assert team.api.write(ROUTE, RUN) == {"result": first | {"stale": True}, "reused": True}

    second = team.api.write(ROUTE, RUN | AGAIN)
    assert (second["reused"], second["result"]["numeric_value"]) == (False, 0)
    for body in (RUN, RUN | AGAIN):
        assert team.api.write(ROUTE, body) == second | {"reused": True}
    history = team.api.read("/evaluation/results", history=True)["results"]
    assert history == [second["result"], first | {"stale": True, "replaced": True}]


def test_only_the_newest_result_counts_anywhere(no_refund):
    team = no_refund
    team.record(agent(1, "Is it in?", "Yes.", attributes={"release": "1"}), model(2, parent=1))
    team.do("evaluate_subject", **RUN)
    label = {"subject_kind": SubjectKind.RUN, "subject_ref": run_id(1), "metric_name": "says_yes"}
    team.session().write("/evaluation/annotations", label | {"label": "fail"})
    team.record(tool(5, "refund", parent=1))
    assert backfill(team) == (1, 1, 0)
    assert backfill(team, rescore=True) == (1, 0, 0)
    assert backfill(team, rescore=True) == (1, 1, 0)

    assert results(team) == [(0, False)]
    assert "0 of 1 run passed" in words(team.browser().get("/p/support/"))
    assert [len(team.api.read("/runs", score=each)["runs"]) for each in ("passed", "failed")] == [0, 1]
    (release,) = team.api.read("/evaluation/release-series", **exact())["releases"]
    assert (release["scored"], release["stale"], release["mean"]) == (1, 0, 0)
    (version,) = team.api.read("/evaluation/evaluators/says_yes/calibration")["versions"]
    assert {cell: count for cell, count in version["matrix"].items() if count} == {"both_fail": 1}
    team.do("create_evaluator", **rule())
    team.do("evaluate_subject", **RUN | {"evaluator": exact(version=2)})
    compared = team.browser().get("/p/support/evaluators/says_yes/compare/").context
    assert (compared["shared"], compared["differ"]) == (1, 1)


@pytest.mark.parametrize(
    ("late", "stale"),
    [
        (thumbs_down(1, at=9000), 0),
        (span(1, at=9000), 1),
        (span(5, {f"a{number}": number for number in range(70)}, at=0), 1),
    ],
    ids=["feedback with the root's span id", "the root again, bare", "more attributes than fit"],
)
def test_a_failure_stays_in_its_release(team, late, stale):
    team.do("create_evaluator", **rule())
    for trace, answer in enumerate(("No.", "Yes."), 1):
        team.record(agent(1, "Is it in?", answer, attributes={"release": "1"}, trace=trace))
    backfill(team)
    team.record(late)
    (release,) = team.api.read("/evaluation/release-series", **exact())["releases"]
    assert (release["subjects"], release["mean"], release["stale"]) == (2, 0.5, stale)
    if not stale:
        run = team.api.read(f"/runs/{run_id(1)}")
        assert (run["output"], run["sentiment"], run["span_count"]) == ("No.", "negative", 2)


def test_a_late_span_that_predates_the_window_takes_no_failure_out_of_a_release(team):
    team.do("create_evaluator", **rule())
    for trace, answer in enumerate(("No.", "Yes."), 1):
        team.record(agent(1, "Is it in?", answer, attributes={"release": "1"}, trace=trace, at=5000))
    backfill(team)
    team.record(tool(5, "search", parent=1, at=0))
    window = {"from": "2026-01-01T00:00:04Z"}
    (release,) = team.api.read("/evaluation/release-series", **exact(), **window)["releases"]
    assert (release["mean"], release["stale"]) == (0.5, 1)
    assert "1 grew since" in words(team.browser().get("/p/support/releases/", window))


def test_an_audit_keeps_the_results_that_it_drew_from(no_refund):
    team = no_refund
    team.record(*turn(1), *turn(2))

    def raw_rate():
        raw = team.api.read("/evaluation/evaluators/says_yes/versions/1/corrected-rate")["raw"]
        return raw["value"], raw["count"]

    backfill(team)
    team.do("create_audit_queue", evaluator=exact())
    team.record(tool(5, "refund", parent=1))
    backfill(team, rescore=True)
    assert raw_rate() == (1, 2)
    team.do("create_audit_queue", evaluator=exact())
    assert raw_rate() == (0.5, 2)


def test_a_failure_stands_when_scoring_again_finds_too_little(team):
    team.do("create_evaluator", **rule(field="run.total_tokens", op="lt", value="10"))
    team.record(*turn(1, session="s"))
    team.do("evaluate_subject", **conversation("s"))
    team.record(agent(1, "And?", "No.", trace=3, session="s", at=50))
    assert refusal(team.api.confirm(ROUTE, conversation("s") | AGAIN)) == (422, "evidence_missing")
    assert backfill(
        team, subject_kind=SubjectKind.CONVERSATION, filter={"session_id": "s"}, rescore=True
    ) == (0, 0, 1)
    assert results(team, subject_ref="s") == [(0, True)]
    assert team.api.read("/evaluation/unmeasurable")["subjects"] == []


def test_conversations_that_are_joined_count_until_the_whole_is_scored(team):
    team.do("create_evaluator", **rule())
    team.record(model(2, [("user", "Q")], "No.", parent=1), *turn(2, session="s", at=500))
    backfill(team, subject_kind=SubjectKind.CONVERSATION)
    team.record(agent(1, "Q", "No.", session="s"))
    assert "1 of 2 conversations passed" in words(team.browser().get("/p/support/"))
    assert "Failed: says_yes" in words(team.browser().get("/p/support/conversations/"))
    assert team.api.read("/runs", score="passed")["runs"] == []
    team.do("evaluate_subject", **conversation("s") | AGAIN)
    assert (len(results(team)), len(results(team, history=True))) == (1, 3)
    assert "of 1 conversation passed" in words(team.browser().get("/p/support/"))


def test_a_conversation_that_swaps_a_turn_for_another_is_stale(team):
    team.do("create_evaluator", **rule())
    team.record(
        *turn(1, session="s"), model(2, reply="Yes.", attributes={"session.id": "s"}, trace=2, parent=1, at=9)
    )
    team.do("evaluate_subject", **conversation("s"))
    team.record(agent(1, "Q", "Yes.", session="other", trace=2, at=8), *turn(3, session="s", at=50))
    assert results(team) == [(1, True)]


@pytest.mark.parametrize("kind", SubjectKind)
def test_a_slow_worker_does_not_replace_a_result_with_an_earlier_reading(no_refund, kind):
    team, ref = no_refund, run_id(1) if kind == SubjectKind.RUN else "s"
    team.record(*turn(1, session="s"))
    version, early = find_version(team.project, **exact()), find_subject(team.project, kind, ref)
    trace = 1 if kind == SubjectKind.RUN else 2
    team.record(*turn(trace, session="s"), tool(5, "refund", parent=1, trace=trace))
    team.do("evaluate_subject", evaluator=exact(), subject_kind=kind, subject_ref=ref)
    team.record(tool(6, "search", parent=1))
    store_outcomes(version, [early], score_subjects(version, [early]), TESTS)
    assert results(team, history=True) == [(0, True)]


def test_a_slow_worker_adds_nothing_for_a_conversation_that_was_renamed_and_scored(team):
    team.do("create_evaluator", **rule())
    team.record(model(2, [("user", "Q")], "Yes.", parent=1))
    version = find_version(team.project, **exact())
    early = find_subject(team.project, SubjectKind.CONVERSATION, run_id(1))
    team.record(agent(1, "Q", "No.", session="s"))
    team.do("evaluate_subject", **conversation("s"))
    store_outcomes(version, [early], score_subjects(version, [early]), TESTS)
    assert [stale for _, stale in results(team, history=True)] == [False]


@pytest.mark.django_db(transaction=True)
def test_rivals_store_one_result_for_the_same_evidence(no_refund):
    team = no_refund
    team.record(*turn(1))
    version = find_version(team.project, **exact())
    for late in (5, 6, 7):
        subject = find_subject(team.project, SubjectKind.RUN, run_id(1))
        outcomes = score_subjects(version, [subject])
        at_once(lambda work: store_outcomes(version, *work, TESTS), [([subject], outcomes)] * 6)
        team.record(tool(late, "search", parent=1))
    stored = Result.of(team.project).order_by("pk")
    assert list(stored.values_list("revision_total", "replacement__by__revision_total")) == [
        (1, 2),
        (2, 3),
        (3, None),
    ]


def test_the_run_s_page_scores_again(no_refund):
    team, page = no_refund, f"/p/support/runs/{run_id(1)}/"
    team.record(*turn(1))
    team.do("evaluate_subject", **RUN)
    team.record(thumbs_down())
    browser = team.browser()
    assert "grew after" not in words(browser.get(page)) and "Score again" not in words(browser.get(page))
    team.record(tool(5, "refund", parent=1))
    assert "Score again" in words(browser.get(page))
    assert "Score again" not in words(team.browser("viewer").get(page))
    stale = browser.get(link(browser.get("/p/support/"), "1 grew since"))
    assert browser.get(link(stale, "score them again")).context["form"]["rescore"].value()

    address = f"/p/support/score/?subject_kind={SubjectKind.RUN.value}&subject_ref={run_id(1)}"
    form = {"evaluator": "says_yes@1", "rescore": "on"}
    token = browser.post(address, form).context["preview"].confirm_token
    shown = words(browser.post(address, form | {"confirm_token": token}, follow=True))
    assert "Replaced" in shown and "Score again" not in shown
    assert results(team) == [(0, False)]
