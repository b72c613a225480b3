"""What the figures and lists say when runs change after they were scored."""

from django.utils import timezone

from tests.portal.traces.spans import START, agent, feedback, model, run_id, tool, turn
from tests.support.pages import link, words
from tests.support.requests import exact, rule
from tests.support.team import work

CONVERSATION = "SUBJECT_KIND_CONVERSATION"


def backfill(team, **more):
    started = team.do("create_backfill", evaluator=exact(), **more)
    work()
    return team.api.read(f"/evaluation/backfills/{started.backfill_id}")


def test_a_backfill_leaves_a_run_whose_root_is_still_expected(team):
    now = int((timezone.now() - START).total_seconds() * 1000)
    team.record(model(2, reply="Yes.", parent=1, at=now), model(2, reply="Yes.", parent=1, trace=2))
    team.do("create_evaluator", **rule())
    assert (backfill(team)["scored"], team.api.read("/evaluation/unmeasurable")["subjects"][0]["code"]) == (
        1,
        "run_incomplete",
    )
    assert "may be unfinished" in words(team.browser().get(f"/p/support/runs/{run_id()}/"))
    team.record(agent(1, "Is it in?", "Yes.", at=now))
    assert backfill(team)["scored"] == 2


def test_a_score_of_a_subject_that_grew_is_marked_everywhere(team):
    team.record(*turn(1, session="s"), *turn(2, session="t"))
    team.do("create_evaluator", **rule())
    backfill(team)
    backfill(team, subject_kind=CONVERSATION)
    assert not team.api.read("/evaluation/results", stale=True)["results"]
    team.record(tool(9, "late", parent=1), *turn(3, session="t", at=50))
    results = team.api.read("/evaluation/results")["results"]
    assert {each["provenance"]["subject_ref"] for each in results if each["stale"]} == {run_id(1), "s", "t"}
    overview = team.browser().get("/p/support/")
    assert "1 found" in words(team.browser().get(link(overview, "1 grew since")))
    assert "Grew since" in words(team.browser().get("/p/support/runs/"))


def test_a_conversation_that_changed_its_id_counts_once_and_its_link_follows(team):
    team.record(*(model(2, [("user", f"Q{trace}")], "Yes.", parent=1, trace=trace) for trace in (1, 2)))
    team.do("create_evaluator", **rule(subject_kind=CONVERSATION))
    backfill(team)
    old = team.api.read("/evaluation/results")["results"][0]["proof_url"]
    team.record(*(agent(1, "Q", "Yes.", session="s", trace=trace) for trace in (1, 2)))
    backfill(team)
    overview = team.browser().get("/p/support/")
    assert "1 found" in words(team.browser().get(link(overview, "1 of 1 conversation passed")))
    assert words(team.browser().get(old, follow=True)).count("Replaced") == 2


def test_a_conversation_passes_only_if_none_of_its_runs_says_otherwise(team):
    team.record(*turn(1, session="mixed"), *turn(2, answer="No.", session="mixed"), *turn(3, session="good"))
    team.record(feedback(5, label="thumbs_down", trace=2, parent=1))
    team.do("create_evaluator", **rule())
    backfill(team)
    for query, found in (
        ({"score": "passed"}, "good"),
        ({"feedback": "none"}, "good"),
        ({"score": "failed"}, "mixed"),
    ):
        assert [
            each["conversation_id"] for each in team.api.read("/conversations", **query)["conversations"]
        ] == [found]


def test_a_newer_version_s_verdict_replaces_the_older_in_lists_but_not_its_figure(team):
    team.record(*turn(1, answer="No."), *turn(2, answer="No."))
    team.do("create_evaluator", **rule())
    backfill(team)
    team.do("create_evaluator", **rule(value="No"))
    team.do("evaluate_subject", evaluator=exact(version=2), subject_ref=run_id(1))
    assert [run["run_id"] for run in team.api.read("/runs", score="failed")["runs"]] == [run_id(2)]
    assert len(team.api.read("/runs", score="failed", scored_by="says_yes@1")["runs"]) == 2
    overview = words(team.browser().get("/p/support/"))
    assert "version 2 100%" in overview and "version 1 0%" in overview
