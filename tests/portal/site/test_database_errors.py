"""A database that fails for a while: answers say when to retry, and no work is given up."""

import pytest
from django.contrib.sessions.models import Session
from django.core.cache.backends.db import DatabaseCache
from django.test import Client
from django.utils import timezone

from evals.backfills.tasks import judge_batches
from evals.models import BackfillBatch, PaidAttempt
from portal.core.models import Membership, User
from tests.portal.traces.spans import turn
from tests.support.faults import broken
from tests.support.judge_setup import open_for_judging
from tests.support.portal import PASSWORD
from tests.support.requests import exact


@pytest.fixture
def browser(team):
    person = Membership.of(team.project).first().user
    person.set_password(PASSWORD)
    person.save()
    client = Client(raise_request_exception=False)
    client.person = person
    return client


def check_unavailable(answer):
    assert (answer.status_code, answer.headers.get("Retry-After")) == (503, "2")
    assert b"unavailable" in answer.content


def test_a_session_that_cannot_be_saved(browser):
    with broken(Session, "UPDATE"):
        check_unavailable(
            browser.post("/accounts/login/", {"login": browser.person.email, "password": PASSWORD})
        )


def test_an_error_page_whose_header_cannot_be_read(browser):
    browser.force_login(browser.person)
    with broken(User, "SELECT"):
        check_unavailable(browser.get("/nothing/here/"))


def test_a_sign_in_that_cannot_be_counted_says_when_to_retry(browser, monkeypatch):
    # What the cache answers when its write fails.
    monkeypatch.setattr(DatabaseCache, "add", lambda *_, **__: False)
    answer = browser.post("/accounts/login/", {"login": browser.person.email, "password": PASSWORD})
    assert (answer.status_code, answer.headers.get("Retry-After")) == (429, "60")


def test_a_paid_backfill_outlasts_a_ledger_that_cannot_be_written(team, provider):
    team.record(*turn(1))
    open_for_judging(team)
    team.do("create_backfill", evaluator=exact("helpful"))
    with broken(PaidAttempt, "INSERT"):
        judge_batches(0)
    assert provider.requests == []
    BackfillBatch.objects.update(leased_until=timezone.now())
    judge_batches(0)
    assert (list(BackfillBatch.objects.values_list("scored", "refused")), len(provider.requests)) == (
        [(1, 0)],
        1,
    )
