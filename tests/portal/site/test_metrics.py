from decimal import Decimal

import pytest
from django.test import Client
from prometheus_client.parser import text_string_to_metric_families

from evals.models import PaidDay
from portal.core.models import Heartbeat
from tests.portal.traces.spans import START, turn
from tests.support.faults import broken

TOKEN = "a-token-for-scraping"
pytestmark = pytest.mark.django_db


def samples(text):
    return {
        (sample.name.removeprefix("replayproof_"), *sample.labels.values()): sample.value
        for family in text_string_to_metric_families(text)
        for sample in family.samples
    }


@pytest.fixture
def scrape(settings):
    settings.METRICS_TOKEN = TOKEN
    return lambda: samples(Client().get("/metrics", headers={"Authorization": f"Bearer {TOKEN}"}).text)


def test_they_are_off_by_default_and_then_need_the_token(team, settings):
    assert Client().get("/metrics", headers={"Authorization": "Bearer "}).status_code == 404
    settings.METRICS_TOKEN = TOKEN
    for given in ("", "Bearer", "Bearer wrong", f"Basic {TOKEN}", f"Bearer {team.new_key().key}", "Bearer é"):
        assert team.browser().get("/metrics", headers={"Authorization": given}).status_code == 401


def test_an_unknown_is_absent(team, scrape):
    day = PaidDay.across_projects.create(project=team.project, day=START, charged=2, held=1)
    found = scrape()
    assert (found["judge_calls_total", "replays"], found["judge_calls_uncosted", "replays"]) == (2, 3)
    assert (found["workers_live",], found["backlog_items", "search_index"]) == (0, 0)
    unknown = {"judge_spend_usd_total", "workers_silent_seconds", "backlog_wait_seconds"}
    assert not unknown & {name for name, *_ in found}
    day.costed, day.charged_usd = 1, Decimal("0.0125")
    day.save()
    assert scrape()["judge_spend_usd_total", "replays"] == 0.0125


def test_without_the_database_only_its_figures_are_missing(scrape):
    with broken(Heartbeat):
        found = scrape()
    assert (found["database_up",], ("workers_live",) in found) == (0, False)
    assert ("spans_stored_total",) in found


def test_a_scrape_reads_no_run(team, scrape, django_assert_max_num_queries):
    team.record(*turn(1), *turn(2))
    with django_assert_max_num_queries(20) as made:
        found = scrape()
    assert found["backlog_items", "search_index"] == 2
    assert ("backlog_wait_seconds", "search_index") in found
    assert not [query for query in made.captured_queries if "runs_stored" in query["sql"]]
