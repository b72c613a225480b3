"""Sampling on a real server and its django-q2 cluster."""

import json
from datetime import UTC, datetime, timedelta

import httpx
import pytest

from tests.evals.sampling.driver import OTHER_RULE
from tests.evals.sampling.test_rules import TEN_PERCENT
from tests.portal.traces.spans import as_json, request, turn
from tests.support.judge_setup import MODEL, RULE_ID, judge, sampling
from tests.support.portal import DIRECT, eventually
from tests.support.provider import ScriptedProvider
from tests.support.requests import rule


@pytest.fixture
def provider():
    with ScriptedProvider() as scripted:
        yield scripted


@pytest.fixture
def server(provider, portal):
    portal.env |= {
        "REPLAYPROOF_SAMPLER_SLOT_SECONDS": "1",
        "REPLAYPROOF_QUIET_SECONDS": "1",
        "REPLAYPROOF_JUDGE_BASE_URL": provider.url,
        "REPLAYPROOF_JUDGE_MODEL": MODEL,
    }
    return portal.add_project().start()


def new_key(server, scopes):
    return server.json("admin", "create-key", "--project", "support", "--scopes", scopes)["key"]


def write(server, key, method, route, body):
    def send(**query):
        url, headers = f"{server.url}/api/v1/evaluation/{route}", {"X-Anectico-API-Key": key}
        answer = httpx.request(method, url, json=body, params=query, headers=headers, **DIRECT)
        assert answer.status_code == 200, answer.text
        return answer.json()["structuredContent"]

    return send(confirm_token=send()["preview"]["confirm_token"])["receipt"]


def test_rules_score_new_runs_with_a_free_evaluator_and_a_judge(server, provider):
    key, admin = new_key(server, "evals:read,evals:write"), new_key(server, "limits:write")
    now = datetime.now(UTC)
    window = {"from": (now - timedelta(hours=1)).isoformat(), "to": (now + timedelta(hours=1)).isoformat()}

    def states(rule_id):
        jobs = server.get("/evaluation/jobs", rule_id=rule_id, **window)["jobs"]
        return sorted(job["retry_reason"] or job["status"] for job in jobs)

    def results(evaluator_id):
        return server.get("/evaluation/results", evaluator_id=evaluator_id)["results"]

    write(server, key, "POST", "evaluators", rule("task_completion"))
    write(server, key, "POST", "evaluators", judge())
    write(server, key, "PUT", "sampling-rules", TEN_PERCENT)
    write(server, key, "PUT", "sampling-rules", sampling(rule_id=OTHER_RULE, filter={"q": "umbrella"}))
    spans = [each for n in range(1, 101) for each in turn(n, "My umbrella?" if n <= 3 else "Is it in?")]
    (server.folder / "runs.json").write_bytes(as_json(request(*spans)))
    server.json("traces", "upload", "runs.json")

    eventually(
        lambda: set(states(RULE_ID)) == {"done"} and states(OTHER_RULE) == ["content_policy_denied"] * 3
    )
    free = len(results("task_completion"))
    assert (3 <= free <= 20, provider.requests) == (True, [])

    write(server, admin, "PUT", "budget", {"daily_count_limit": 2})
    write(server, admin, "PUT", "content-policy", {"judge_transfer": {"allow": ["messages"]}})
    eventually(lambda: states(OTHER_RULE) == ["done", "done", "paid_count_exhausted"])
    write(server, admin, "PUT", "budget", {"daily_count_limit": 3})
    eventually(lambda: states(OTHER_RULE) == ["done"] * 3)
    assert [result["level"] for result in results("helpful")] == ["yes"] * 3
    assert ["umbrella" in json.dumps(each) for each in provider.requests] == [True] * 3
    assert server.get("/evaluation/budget")["allowance"]["used"] == free + 3
    assert "Traceback" not in server.log
