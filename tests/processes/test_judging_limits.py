"""Two servers on one database, and a provider that counts."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import pytest

from tests.processes.judge_portal import JUDGE_KEY, previewed, record, start_judging, write
from tests.support.judge_setup import MODEL, evaluation, judge
from tests.support.portal import Portal, eventually
from tests.support.provider import ScriptedProvider, first_level, http_error
from tests.support.requests import price

TRACES = range(1, 51)


@pytest.fixture(scope="module")
def pair(new_portal, migrated, tmp_path_factory):
    first, second = new_portal(migrated), Portal(tmp_path_factory.mktemp("second"))
    with ScriptedProvider() as provider:
        try:
            start_judging(first, provider)
            second.env, second.http = dict(first.env), first.http
            second.start()
            record(first, *TRACES)
            yield (first, second), provider
            first.http.close()
        finally:
            provider.release()
            first.stop()
            second.stop()


@pytest.mark.parametrize("code", ["paid_count_exhausted", "budget_exhausted"])
def test_fifty_at_once_under_a_limit_of_ten_send_ten(pair, code):
    servers, provider = pair
    first, sent = servers[0], len(provider.requests)
    write(first, "POST", "evaluators", judge(code))
    write(first, "PUT", "model-prices", price(MODEL))
    used = first.get("/evaluation/budget")
    limits = {"daily_count_limit": used["count"]["used"] + 10, "spend_limit_usd": None}
    if code == "budget_exhausted":
        spent = Decimal(used["spend"]["charged_usd"]) + Decimal(used["spend"]["held_usd"])
        limits = {"daily_count_limit": 1000, "spend_limit_usd": str(spent + Decimal("0.30"))}
    write(first, "PUT", "budget", limits)
    confirms = [previewed(servers[each % 2], "POST", "evaluate", evaluation(each, code)) for each in TRACES]
    provider.answer = first_level
    provider.hold()
    with ThreadPoolExecutor(len(confirms)) as pool:
        asked = [pool.submit(confirm) for confirm in confirms]
        try:
            # The rest are refused while ten calls wait, so no call holds the project's lock.
            eventually(lambda: sum(each.done() for each in asked) + len(provider.requests) - sent == 50)
        finally:
            provider.release()
    codes = Counter(each.result().json().get("error", {}).get("code") for each in asked)
    assert (codes, len(provider.requests) - sent) == ({None: 10, code: 40}, 10)
    assert len(first.get("/evaluation/results", evaluator_id=code)["results"]) == 10


def test_a_denied_policy_sends_no_retry_and_an_echoed_key_is_in_no_log(pair):
    (first, second), provider = pair
    sent, provider.answer = len(provider.requests), http_error(500, message=JUDGE_KEY)
    write(first, "PUT", "budget", {"daily_count_limit": 1000, "spend_limit_usd": None})
    write(first, "POST", "evaluators", judge())
    failed = previewed(second, "POST", "evaluate", evaluation())()
    write(first, "PUT", "content-policy", {"judge_transfer": {"allow": []}})
    retried = previewed(second, "POST", "evaluate", evaluation())()
    write(first, "PUT", "content-policy", {"judge_transfer": {"allow": ["messages"]}})
    codes = [each.json()["error"]["code"] for each in (failed, retried)]
    assert (codes, len(provider.requests) - sent) == (["judge_unavailable", "content_policy_denied"], 1)
    assert provider.headers[-1]["Authorization"] == f"Bearer {JUDGE_KEY}"
    assert JUDGE_KEY not in failed.text + first.log + second.log
