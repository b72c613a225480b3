import html
import re

import pytest
from django.apps import apps
from django.db import connection, models

from evals.datasets.cases import case_hash, version_hash
from evals.models import DatasetItem, Result
from portal.runs.erasure.erasers import NOTE_ERASERS, RUN_ERASERS, SCAN_ERASERS
from portal.runs.models import StoredRun
from tests.portal.runs.erasure.planted_data import (
    KEPT,
    SECRET,
    SESSION,
    USER,
    columns_holding,
    files_holding,
    finish_erasures,
    plant,
)
from tests.portal.runs.erasure.test_retention import age, catch_up
from tests.portal.traces.spans import run_id
from tests.support.pages import words
from tests.support.team import Team, refusal

pytestmark = pytest.mark.django_db(transaction=True)

REQUEST = {"user_id": USER, "reason": "Ticket 41"}
PLANTED_IN = """
    runs_storedrun.input runs_storedfragment.data runs_searchentry.terms
    runs_talliedconversation.conversation_id evals_result.checks evals_result.subject_ref
    evals_paidattempt.subject_ref evals_backfill.filter evals_samplingrule.filter evals_caseevidence.packed
    evals_draftcase.input evals_datasetitem.expected_output evals_binding.case_id
    evals_gatedecision.zstd_file annotations_judgment.comment annotations_answer.text
    annotations_queueitem.subject_ref annotations_queue.standing_filter replays_suitescene.packed_files
    replays_replaytest.name replays_trial.packed_events replays_trial.result core_receipt.body
    core_auditentry.summary core_auditentry.after
"""


def crawl(client, start):
    """Each page that links lead to, once for each kind of address and set of parameters."""
    seen, waiting = {}, list(start)
    while waiting:
        address = waiting.pop()
        kind = re.sub(r"(?<!case_id)(?<!\?id)=[^&]*", "", address)
        if kind not in seen:
            response = seen[kind] = client.get(address, follow=True)
            assert response.status_code in (200, 410), address
            if "html" in response["Content-Type"]:
                links = re.findall(r'<a [^>]*?href="(?:http://testserver)?(/p/[^"#]*)', response.text)
                waiting += [
                    each
                    for each in map(html.unescape, links)
                    if not re.search("[?&](from|to)=|/people/", each)
                ]
    return seen


@pytest.mark.slow
def test_nothing_of_an_erased_user_is_left_in_any_table_or_file_and_the_numbers_are(provider):
    team = Team("support")
    made, api = plant(team, provider), team.api
    assert set(PLANTED_IN.split()) <= columns_holding(SECRET)
    assert files_holding(SECRET) or connection.vendor != "sqlite"
    scores = list(Result.of(team.project).order_by("pk").values_list("pk", "numeric_value"))
    report, others = api.read("/evaluation/experiments/trial"), columns_holding(KEPT)

    foreseen = api.preview("/erasures/user", REQUEST)["details"]
    begun = api.write("/erasures/user", REQUEST)
    assert begun["status"] == "running"
    assert foreseen["typed_text"] == {
        "reviewers' comments": 3,
        "reviewers' text answers": 1,
        "steps that reviewers pointed at": 1,
        "draft cases' expected outputs": 3,
        "frozen cases' expected outputs": 3,
        "draft cases' inputs": 1,
        "frozen cases' inputs": 1,
        "uploaded scenes, with their checks and edits": 1,
    }
    finish_erasures()

    assert columns_holding(SECRET) == set()
    assert files_holding(SECRET) == []
    # A receipt of a decision that read both people's runs goes whole.
    assert others - columns_holding(KEPT) <= {"core_receipt.body"}
    (done,) = api.read("/erasures", erased_id=USER)["erasures"]
    assert (done["status"], done["erased"]) == ("done", foreseen["will_erase"])

    assert list(Result.of(team.project).order_by("pk").values_list("pk", "numeric_value")) == scores
    assert api.read("/evaluation/experiments/trial")["variants"] == report["variants"]
    version = api.read("/evaluation/datasets/chats/versions/1")
    items = DatasetItem.of(team.project).filter(version__dataset__dataset_id="chats")
    assert version["frozen_hash"] == made["frozen"].content_hash
    assert version["content_hash"] == version_hash(map(case_hash, items)) != version["frozen_hash"]
    assert "Ticket 41" in api.read("/evaluation/datasets/chats/export", version=1)["content"]
    assert team.do("freeze_dataset", dataset_id="chats").cases == 1
    for before in made["decisions"]:
        route = f"/evaluation/gate-decisions/{before.decision_id}"
        after = api.read(route)
        assert (after["outcome"], after["digest"], after["erased"]) == (before.outcome, before.digest, True)
        assert refusal(api.get(f"{route}/export")) == (410, "erased")
    # The forbidden call could be among those that were erased.
    again = team.do("check_gate", gate_id="release", candidate={"replay_id": made["reported_id"]})
    assert again.findings[1].outcome == "not_enough_evidence"
    assert "erased" in again.findings[1].explanation

    browser = team.browser()
    pages = crawl(browser, ["/p/support/", done["url"].removeprefix("http://testserver")])
    assert not [address for address, page in pages.items() if SECRET.encode() in page.getvalue()]
    for address in (f"runs/{run_id(1)}/", f"conversation/?id={SESSION}", "datasets/chats/versions/1/"):
        assert "Reason: Ticket 41" in words(browser.get(f"/p/support/{address}", follow=True))


def test_datasets_survive_retention_and_an_erasure_still_finds_them(provider):
    team = Team("support")
    made = plant(team, provider)
    age(team, 31)
    team.do("set_retention", days=30)
    catch_up(team)

    assert not StoredRun.of(team.project).filter(erased_at=None).exists()
    left = {
        each
        for each in columns_holding(SECRET)
        if each.startswith(("runs_stored", "annotations_j", "annotations_a"))
    }
    assert left == {"annotations_judgment.comment", "annotations_answer.text"}
    assert (
        team.api.read("/evaluation/datasets/chats/versions/1")["content_hash"] == made["frozen"].content_hash
    )
    assert "evals_caseevidence.packed" in columns_holding(SECRET)

    team.do("erase_user", **REQUEST)
    finish_erasures()
    assert columns_holding(SECRET) == set()


# Emptied or deleted in portal/runs/erasure/.
ERASED_BY_THE_CORE = """
    runs.StoredRun runs.StoredFragment runs.SearchEntry runs.ErasureTarget runs.TallyNote
    runs.TalliedConversation runs.Tombstone
"""
FREE_OF_CONTENT = {
    "About the portal's own people, keys and agents": """
        core.User core.Project core.Membership core.ApiKey core.Invitation core.SignInLink core.ConnectedAgent
        core.OperationLimit core.OperationUse
    """,
    "Definitions that the team wrote": """
        evals.EvaluatorVersion evals.ContentPolicy evals.ModelPrice evals.Dataset annotations.RubricVersion
    """,
    "Numbers, and names of machines": "runs.TallyBucket core.Heartbeat replays.AnnouncedAgent",
    "Encrypted under a token that only one browser holds, and gone within a week": "core.SealedValue",
    "Its reason is checked for the id": "runs.Erasure",
}


def test_every_model_that_can_hold_text_has_an_eraser_or_is_declared_free_of_content():
    textual = (models.CharField, models.TextField, models.JSONField, models.BinaryField)
    can_hold = {
        model._meta.label
        for model in apps.get_models()
        if model.__module__.startswith(("portal.", "evals.", "annotations.", "replays."))
        and any(isinstance(field, textual) for field in model._meta.fields)
    }
    covered = {
        model._meta.label for each in (*RUN_ERASERS, *NOTE_ERASERS, *SCAN_ERASERS) for model in each.clears
    }
    declared = set(" ".join([ERASED_BY_THE_CORE, *FREE_OF_CONTENT.values()]).split())
    assert can_hold - covered == declared
