"""What reviewers typed outlives retention unless an admin chooses otherwise, and never an erasure."""

import pytest

from annotations.models import Answer, Judgment, QueueItem
from portal.runs.models import Retention, Tombstone
from replayproof.cli.formatters import describe_preview
from tests.portal.runs.erasure.planted_data import CONVERSATION, record_turn
from tests.portal.runs.erasure.test_retention import age, catch_up
from tests.portal.traces.spans import run_id
from tests.support.pages import confirmed, words
from tests.support.requests import do_as, rubric

pytestmark = pytest.mark.django_db

ALL = {"Turn of nobody", "Turn of ben", "Other chat", "Because"}
COUNTED = "reviewers' comments (3), reviewers' text answers (1), steps that reviewers pointed at (1)"


@pytest.fixture
def reviewed(team):
    """The turn that names ana has no note, and the one after it names nobody."""
    for trace, session, user in (
        (1, "chat", "ana"),
        (2, "chat", None),
        (3, "chat", "ben"),
        (4, "other", "cy"),
    ):
        record_turn(team, trace, "old", session, user)
    questions = [*rubric()["questions"], {"metric_name": "why", "text": "Why?", "kind": "text"}]
    team.do("create_rubric", **rubric(questions=questions))
    fill = {"filter": {"run_ids": [run_id(2)]}}
    team.do("create_review_queue", name="Q", rubric={"rubric_id": "quality", "version": 1}, fill=fill)
    said = {"answers": {"says_yes": "pass", "why": "Because"}, "comment": "Turn of nobody"}
    step, item = {"run_id": run_id(2), "position": 2}, QueueItem.of(team.project).get()
    do_as(team, "reviewer", "submit_review", item_id=item.item_id, step=step, **said)
    judged = {"metric_name": "polite", "numeric_value": 1}
    do_as(team, "admin", "submit_annotation", subject_ref=run_id(3), comment="Turn of ben", **judged)
    whole = {"subject_kind": CONVERSATION, "subject_ref": "other", "comment": "Other chat"}
    do_as(team, "admin", "submit_annotation", **whole, **judged)
    age(team, 31)
    return team


def notes(team):
    comments = Judgment.of(team.project).values_list("comment", flat=True)
    return {*comments, *Answer.of(team.project).values_list("text", flat=True)} - {None, "", "[erased]"}


def expire_all(team):
    # As the released version stored a policy.
    Retention(project=team.project, days=30).save()
    catch_up(team)


def test_retention_keeps_notes_until_an_admin_chooses_to_erase_them(reviewed):
    effects = " ".join(reviewed.api.preview("/retention", {"days": 30}, method="PUT")["details"]["effects"])
    assert "Nothing that people typed is erased" in effects and COUNTED in effects
    expire_all(reviewed)
    assert (Tombstone.objects.count(), notes(reviewed)) == (4, ALL)
    browser = reviewed.browser()
    page = words(browser.get(f"/p/support/runs/{run_id(2)}/"))
    assert all(each in page for each in ("retention period ended", "Turn of nobody", "Went wrong at step 2"))

    record_turn(reviewed, 5, "new")
    judged = {"metric_name": "polite", "numeric_value": 1, "comment": "Recent"}
    do_as(reviewed, "admin", "submit_annotation", subject_ref=run_id(5), **judged)
    form, chosen = "/p/support/settings/retention/", {"days": 30, "erase_notes": "on"}
    assert f"Erased now: {COUNTED}." in words(browser.post(form, chosen))
    confirmed(browser, form, chosen)
    catch_up(reviewed)
    assert notes(reviewed) == {"Recent"}
    assert not Judgment.of(reviewed.project).filter(step__isnull=False).exists()
    assert Answer.of(reviewed.project).filter(metric_name="polite", numeric_value=1).count() == 3


@pytest.mark.parametrize("expired", [False, True])
def test_an_erasure_says_which_notes_go_and_finds_them_after_retention_too(reviewed, expired):
    if expired:
        expire_all(reviewed)
    request = {"user_id": "ana", "reason": "Ticket 41"}
    details = reviewed.api.preview("/erasures/user", request)["details"]
    typed = {"reviewers' comments": 1, "reviewers' text answers": 1, "steps that reviewers pointed at": 1}
    assert details["typed_text"] == typed
    assert "and will lose for good:\n  reviewers' comments: 1" in describe_preview(details)
    assert typed.items() <= reviewed.api.write("/erasures/user", request)["erased"].items()
    assert notes(reviewed) == {"Turn of ben", "Other chat"}
    reviewed.do("erase_conversation", conversation_id="other", reason="Ticket 42")
    assert notes(reviewed) == {"Turn of ben"}
    assert not Tombstone.objects.exclude(erasure=None).exclude(user_fingerprint=None).exists()


def test_an_erasure_says_when_a_new_secret_key_keeps_it_from_finding_notes(reviewed, settings):
    expire_all(reviewed)
    settings.SECRET_KEY = "another" * 10
    details = reviewed.api.preview("/erasures/user", {"user_id": "ana", "reason": "Ticket 41"})["details"]
    assert "3 runs expired under another secret key" in details["effects"][-1]
