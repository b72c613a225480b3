"""Runs that were erased on request leave the overview. Those that expired stay, as its history."""

import json
import re
from importlib import import_module

import pytest
from django.apps import apps
from django.db import connection

from portal.core.models import Receipt
from portal.runs.links import conversation_path
from portal.runs.models import TallyNote, Tombstone
from tests.portal.runs.erasure.planted_data import CONVERSATION
from tests.portal.runs.erasure.test_retention import age, catch_up
from tests.portal.runs.test_tallies import tally_all
from tests.portal.traces.spans import agent
from tests.support.pages import link, words
from tests.support.requests import exact, rule
from tests.support.team import work

pytestmark = pytest.mark.django_db

UPGRADE = import_module("portal.runs.migrations.0015_finish_earlier_erasures")


@pytest.fixture
def scored(team):
    team.record(agent(1, "In?", "No", user="ana", session="a/1", error="It broke."))
    team.record(agent(1, "In?", "No", user="ana", session="a/1", trace=2, at=1000))
    team.record(agent(1, "In?", "Yes", user="ben", session="b", trace=3, at=2000))
    team.do("create_evaluator", **rule())
    for kind in ("SUBJECT_KIND_AGENT_RUN", CONVERSATION):
        team.do("create_backfill", evaluator=exact(), subject_kind=kind)
    work()
    tally_all()
    return team


def overview(team):
    return words(team.browser("viewer").get("/p/support/?days=7"))


def assert_only_ben_counts(team):
    page = overview(team)
    assert "Runs 1 Conversations 1 Failed runs 0" in page
    assert "2 runs of this period were erased on request" in page
    assert "1 of 1 run passed 2 erased and left out" in page
    assert "1 of 1 conversation passed 1 erased and left out" in page
    assert "1 Jan: Runs 1, failed (red) 0" in page and not re.search(r"\d not scored", page)


def test_erased_runs_leave_every_figure_at_once_and_the_page_says_how_many(scored):
    assert "Runs 3 Conversations 2 Failed runs 1" in overview(scored) and "erased" not in overview(scored)
    scored.do("erase_user", user_id="ana", reason="Ticket 41")
    assert_only_ben_counts(scored)
    tally_all()
    assert_only_ben_counts(scored)
    results = [scored.api.read("/evaluation/results", current=only)["results"] for only in (True, False)]
    assert list(map(len, results)) == [2, 5]
    browser = scored.browser()
    assert "1 run" in words(browser.get(link(browser.get("/p/support/"), "Runs")))


def test_expired_runs_stay_in_the_figures_until_their_user_is_erased(scored):
    age(scored, 31)
    scored.do("set_retention", days=30)
    catch_up(scored)
    tally_all()
    page = overview(scored)
    assert "Runs 3 Conversations 2 Failed runs 1" in page and "1 of 3 runs passed" in page
    assert "3 of these runs have expired" in page and "Retention deletes a run 30 days after" in page
    scored.do("erase_user", user_id="ana", reason="Ticket 41")
    assert_only_ben_counts(scored)
    assert "1 of these runs has expired" in overview(scored)


def test_an_upgrade_finishes_what_the_released_version_erased(scored):
    for number, name in enumerate(("a/1", "b")):
        body = {"proof_url": conversation_path(scored.project, name)}
        Receipt(project=scored.project, operation="submit_review", nonce=str(number), body=body).save()
    scored.do("erase_user", user_id="ana", reason="Ticket 41")
    # That version kept the runs in the sums, and had no note left to say otherwise.
    erasure = Tombstone.objects.first().erasure
    Tombstone.objects.update(erasure=None)
    tally_all()
    Tombstone.objects.update(erasure=erasure)
    assert not TallyNote.across_projects.exists() and "Runs 3" in overview(scored)

    with connection.cursor() as cursor:
        cursor.execute(UPGRADE.NOTE_TOMBSTONES)
    UPGRADE.erase_receipts(apps, None)
    assert_only_ben_counts(scored)
    receipts = Receipt.of(scored.project).filter(operation="submit_review").order_by("nonce")
    theirs, others = (json.dumps(each.body) for each in receipts)
    assert "a%2F1" not in theirs and "Ticket 41" in theirs and "?id=b" in others
