from tests.portal.traces.spans import span, turn
from tests.support.requests import exact, rule
from tests.support.team import work


def test_runs_are_filtered_by_their_scores(team):
    team.record(*turn(1), *turn(2, answer="No."), span(1, trace=3))
    for value in ("Yes", "No"):
        version = team.do("create_evaluator", **rule(value=value)).version
        team.do("create_backfill", evaluator=exact(version=version))
    work()
    team.record(*turn(4))
    for query, expected in [
        ({"scored_by": "says_yes@1", "score": "passed"}, {1}),
        ({"scored_by": "says_yes@1", "score": "failed"}, {2}),
        ({"scored_by": "says_yes@2", "score": "failed"}, {1}),
        ({"scored_by": "says_yes@1", "score": "unmeasurable"}, {3}),
        ({"scored_by": "says_yes@1", "score": "not_scored"}, {4}),
        ({"scored_by": "says_yes@1"}, {1, 2}),
    ]:
        assert {int(run["run_id"], 16) for run in team.api.read("/runs", **query)["runs"]} == expected, query


def test_scored_by_needs_an_exact_version_of_this_project(team, outsiders):
    team.do("create_evaluator", **rule())
    for handle in ("says_yes", "says_yes@latest", "says_yes@²", f"says_yes@{'9' * 30}", "@1"):
        assert team.api.get("/runs", scored_by=handle).status_code in (400, 404), handle
    assert outsiders.api.get("/runs", scored_by="says_yes@1").status_code == 404
