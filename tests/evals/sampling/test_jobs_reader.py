import json

import pytest

from tests.evals.sampling.driver import JOBS, OTHER_RULE, WINDOW
from tests.portal.traces.spans import run_id
from tests.support.judge_setup import RULE_ID
from tests.support.requests import rule
from tests.support.team import refusal


@pytest.fixture
def jobs(sampler):
    """Three that are done and one that is refused, all created at one instant."""
    sampler.team.do("create_evaluator", **rule("other"))
    sampler.limit("workspace", 3)
    sampler.set_rule()
    sampler.set_rule("other", rule_id=OTHER_RULE)
    sampler.arrive(0xABC1, 0xABC2, question="Where is zanzibar?", session="zanzibar")
    sampler.slot()
    return sampler.jobs()


def test_each_filter_selects_exactly(sampler, jobs):
    assert sampler.jobs(rule_id=RULE_ID) == jobs[:2]
    assert sampler.jobs(job_id=jobs[1]["job_id"]) == [jobs[1]]
    assert sampler.jobs(work_id=jobs[2]["work_id"]) == [jobs[2]]
    assert sampler.jobs(evaluator_id="other", version=1) == jobs[2:]
    assert sampler.jobs(evaluator_id="other", version=2) == []
    assert sampler.jobs(status="done") == jobs[:3]
    assert sampler.jobs(retry_reason="budget_exceeded") == [jobs[3]]
    assert sampler.jobs(retry_reason="budget_ex") == []


def test_the_window_is_on_creation_and_excludes_its_end(sampler, jobs):
    created = jobs[0]["created_at"]
    assert sampler.jobs(**{"from": created}) == jobs
    assert sampler.jobs(to=created) == []


@pytest.mark.parametrize(
    "query",
    [
        {"from": WINDOW["from"]},
        {"to": WINDOW["to"]},
        WINDOW | {"to": "2026-02-05T00:00:01Z"},
        WINDOW | {"to": "2025-12-31T00:00:00Z"},
        WINDOW | {"status": "lost"},
    ],
)
def test_a_missing_long_or_backward_window_is_refused(team, query):
    assert refusal(team.api.get(JOBS, **query)) == (400, "invalid_argument")


def test_a_cursor_continues_only_the_same_question(sampler, jobs):
    api, query = sampler.team.api, WINDOW | {"limit": 3}
    first = api.read(JOBS, **query)
    query["cursor"] = first["pagination"]["next_cursor"]
    second = api.read(JOBS, **query)
    assert (first["jobs"] + second["jobs"], second["pagination"]["next_cursor"]) == (jobs[::-1], None)
    for changed in ({"status": "done"}, {"to": "2026-01-09T00:00:00Z"}):
        assert refusal(api.get(JOBS, **query | changed)) == (400, "cursor_invalid")


def test_a_job_shows_no_subject_score_or_link(sampler, jobs):
    text = json.dumps(jobs)
    assert len(jobs) == 4
    assert [word for word in ("zanzibar", run_id(0xABC1), "http", "proof", "numeric") if word in text] == []


def test_it_needs_evals_read_alone(sampler, jobs):
    assert sampler.team.api_with("evals:read").read(JOBS, **WINDOW)["jobs"] == jobs[::-1]
    assert refusal(sampler.team.api_with("evals:write").get(JOBS, **WINDOW)) == (403, "scope_missing")
