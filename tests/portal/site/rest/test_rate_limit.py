"""The limit on requests a minute, and the command line's patience with it. No test here waits."""

from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import httpx
import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from portal.core import authentication
from replayproof.cli import client as cli
from replayproof.common.refusals import Refusal
from tests.cli.test_sessions import logged_in
from tests.support.requests import everything_stored, rule
from tests.support.team import refusal

LIMITED = (429, "rate_limited")


@pytest.fixture
def clock(monkeypatch):
    """The limit's clock, which only the command line's sleeping moves."""
    clock = SimpleNamespace(now=1000.0, slept=[])

    def sleep(seconds):
        clock.slept.append(seconds)
        clock.now += seconds

    monkeypatch.setattr(authentication, "COUNTS", authentication.RequestCounts())
    monkeypatch.setattr(authentication, "monotonic", lambda: clock.now)
    monkeypatch.setattr(cli, "sleep", sleep)
    return clock


@pytest.fixture
def two_a_minute(settings, clock):
    settings.REQUESTS_PER_MINUTE = 2
    settings.IDP_OIDC_DEVICE_CODE_INTERVAL = 0


def statuses(api, count=3):
    return [api.get("/evaluation/evaluators").status_code for _ in range(count)]


def test_the_default_admits_1200_however_many_threads_ask(settings, clock):
    with ThreadPoolExecutor(8) as pool:
        waits = pool.map(
            lambda _: authentication.COUNTS.count("a", settings.REQUESTS_PER_MINUTE), range(1300)
        )
        assert sorted(waits) == [0] * 1200 + [60] * 100


def test_retry_after_is_the_first_whole_second_with_room(team, clock, two_a_minute):
    assert statuses(team.api, 2) == [200, 200]
    clock.now += 20.5
    answer = team.api.get("/runs")
    assert (refusal(answer), answer["Retry-After"]) == (LIMITED, "40")
    clock.now += 39
    assert team.api.get("/runs")["Retry-After"] == "1"
    clock.now += 1
    assert statuses(team.api) == [200, 200, 429]


def test_each_key_login_and_browser_has_its_own_limit(team, two_a_minute):
    callers = [team.api, team.api_with(), logged_in(team), logged_in(team), team.session(), team.session()]
    assert [statuses(each) for each in callers] == [[200, 200, 429]] * 6


def test_traces_are_neither_counted_nor_refused(team, two_a_minute):
    def send():
        return team.api.client.post("/v1/traces", "{}", "application/json").status_code

    assert [send(), send(), *statuses(team.api), send()] == [200, 200, 200, 200, 429, 200]


def test_a_refused_confirmation_changes_nothing_and_can_be_repeated(team, clock, two_a_minute):
    token = team.api.preview("/evaluation/evaluators", rule())["confirm_token"]
    statuses(team.api)
    before = everything_stored(team.project)
    assert refusal(team.api.send("/evaluation/evaluators", rule(), token=token)) == LIMITED
    assert everything_stored(team.project) == before
    clock.now += 60
    assert team.api.send("/evaluation/evaluators", rule(), token=token).status_code == 200


def test_counting_writes_nothing_to_the_database(team, two_a_minute):
    api = team.api
    with CaptureQueriesContext(connection) as queries:
        assert statuses(api) == [200, 200, 429]
    assert {query["sql"].split()[0] for query in queries} == {"SELECT"}


def test_strangers_and_ended_minutes_take_no_memory(team, client, clock):
    assert client.get("/api/v1/runs").status_code == 401
    assert client.get("/api/v1/runs", headers={"X-API-Key": "wrong"}).status_code == 401
    assert not authentication.COUNTS.minutes
    statuses(team.api_with(), 1)
    clock.now += 60
    statuses(team.api, 1)
    assert len(authentication.COUNTS.minutes) == 1


def through(api):
    """The command line's client, answered by the portal in this process."""

    def answer(request):
        given = api.client.generic(request.method, request.url.raw_path.decode(), request.content)
        return httpx.Response(given.status_code, headers=dict(given.headers), content=given.content)

    return httpx.Client(transport=httpx.MockTransport(answer))


def test_the_command_line_waits_out_the_limit(team, clock, two_a_minute, capsys):
    client = through(team.api)
    for _ in range(5):
        assert cli.call(client, "POST", "/api/v1/evaluation/evaluators", json=rule())["structuredContent"]
    assert clock.slept == [60, 60]
    assert capsys.readouterr() == ("", "The portal's rate limit is reached. Waiting 60 s.\n" * 2)


@pytest.mark.parametrize(
    ("code", "retry_after", "slept"),
    [
        ("rate_limited", "60", [60] * 3),
        ("rate_limited", "0", [1] * 180),
        ("rate_limited", "3600", []),
        ("rate_limited", "soon", []),
        ("budget_exceeded", "5", []),
    ],
)
def test_the_command_line_does_not_wait_for_ever(clock, code, retry_after, slept):
    body, headers = {"error": {"code": code, "message": "No."}}, {"Retry-After": retry_after}
    transport = httpx.MockTransport(lambda request: httpx.Response(429, json=body, headers=headers))
    with pytest.raises(Refusal) as failed:
        cli.call(httpx.Client(transport=transport), "GET", "/api/v1/runs")
    assert (failed.value.code, clock.slept) == (code, slept)
