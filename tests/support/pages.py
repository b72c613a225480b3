"""An address for every page of a project, and ways to read and post pages without a browser."""

import html
import re
from urllib.parse import urlencode

from django.urls import reverse
from django.utils.html import strip_tags

from portal.core.pages.routes import PAGES
from tests.support.examples import datasets, experiments
from tests.support.requests import MARK, examples


def addresses(team, slug=None):
    """Fills the team's project. With a slug, the same ids under that other project."""
    ids = examples(team)
    run, queue = ids["get_run"]["run_id"], [ids["get_review_queue"]["queue_id"]]
    needs = {
        "annotate": ([], {"subject_kind": "SUBJECT_KIND_AGENT_RUN", "subject_ref": run}),
        "calibration": ([MARK], {}),
        "calibration_cell": ([MARK], {"version": 1, "cell": "both_pass"}),
        "queue": (queue, {}),
        "review": (queue, {}),
        "rubric": ([ids["get_rubric"]["rubric_id"]], {}),
        "update_queue": (queue, {}),
        "backfill": ([ids["get_backfill"]["backfill_id"]], {}),
        "cancel_backfill": ([ids["cancel_backfill"]["backfill_id"]], {}),
        "retry_backfill": ([ids["retry_backfill"]["backfill_id"]], {}),
        "change_rule": ([ids["delete_eval_sampling_rule"]["rule_id"]], {}),
        "delete_rule": ([ids["delete_eval_sampling_rule"]["rule_id"]], {}),
        "compare_versions": ([MARK], {}),
        "conversation": ([], {"id": ids["get_conversation"]["conversation_id"]}),
        "erasure": ([ids["get_erasure"]["erasure_id"]], {}),
        "evaluate": ([], {"subject_kind": "SUBJECT_KIND_AGENT_RUN", "subject_ref": run}),
        "evaluator": ([MARK], {}),
        "next_version": ([MARK], {}),
        "gate": ([MARK], {}),
        "next_gate_version": ([MARK], {}),
        "gate_decision": ([ids["get_gate_decision"]["decision_id"]], {}),
        "gate_evidence": ([ids["get_gate_decision"]["decision_id"]], {}),
        "export_gate_decision": ([ids["get_gate_decision"]["decision_id"]], {}),
        "remove_member": ([], ids["remove_member"]),
        "revoke_agent": ([ids["revoke_connected_agent"]["agent_id"]], {}),
        "revoke_key": ([ids["revoke_key"]["key_id"]], {}),
        "replay": ([ids["get_replay"]["replay_id"]], {}),
        "cancel_replay": ([ids["cancel_replay"]["replay_id"]], {}),
        "compare_replays": ([], ids["compare_replays"]),
        "run": ([run], {}),
        "suite": ([], {"suite_id": MARK}),
        "withdraw": ([ids["revoke_invitation"]["invitation_id"]], {}),
    }
    needs |= datasets.page_needs(team, ids)
    needs |= experiments.page_needs()
    found = {}
    for page in PAGES:
        parts, query = needs.get(page.name, ([], {}))
        path = reverse(f"admin:{page.name}", args=[slug or team.project.slug, *parts])
        found[page.name] = f"{path}?{urlencode(query)}" if query else path
    return found


def words(response, status=200):
    """The page's main part as one line of text."""
    assert response.status_code == status, response.text
    main = response.text.partition("<main")[2].partition(">")[2].partition("</main>")[0]
    return " ".join(html.unescape(strip_tags(main.replace("<", " <"))).split())


def link(response, text):
    found = re.search(rf'<a [^>]*?href="([^"]*)"[^>]*>(?:<bdi>)?{re.escape(text)}', response.text)
    assert found, f"No link starts with {text!r}."
    return html.unescape(found[1])


def confirmed(client, address, form=None):
    """Posts a form, then confirms its preview as the page's button does."""
    shown = client.post(address, form or {})
    assert "preview" in shown.context, words(shown)
    token = shown.context["preview"].confirm_token
    return client.post(address, (form or {}) | {"confirm_token": token})


def as_shown(form):
    """What a browser would send for a form that nobody touched."""
    parts = [
        form,
        *(part for rows in getattr(form, "rows", {}).values() for part in (rows.management_form, *rows)),
    ]
    values = {field.html_name: field.value() for part in parts for field in part}
    first = {
        field.html_name: field.field.choices[0][0]
        for part in parts
        for field in part
        if field.widget_type == "select" and field.field.choices
    }
    return first | {name: value for name, value in values.items() if value is not None and value is not False}
