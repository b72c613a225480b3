from django.db import transaction

from portal.core.models import AuditEntry
from portal.core.registry.operation import OPERATIONS
from tests.support.requests import WRITES, call, everything_stored, examples, token_of


def test_every_operation_has_an_example_request(team):
    assert examples(team).keys() == OPERATIONS.keys()


def test_a_write_previews_then_applies_once_and_is_audited(team, subtests):
    requests, api = examples(team), team.session()
    before = everything_stored(team.project)
    for name in WRITES:
        with subtests.test(operation=name), transaction.atomic():
            check_write(team, api, name, requests[name], before)
            transaction.set_rollback(True)


def check_write(team, api, name, arguments, before):
    previewed = call(api, name, arguments)
    details = previewed.json()["structuredContent"]["preview"]["details"]
    assert details["required_scopes"] == list(OPERATIONS[name].scopes)
    assert details["proposed"] and details["effects"] and "before" in details
    assert everything_stored(team.project) == before

    first = call(api, name, arguments, confirm_token=token_of(previewed)).json()["structuredContent"]
    after = everything_stored(team.project)
    assert {table for table in after if after[table] != before[table]} > {"AuditEntry", "Receipt"}
    (entry,) = AuditEntry.of(team.project).filter(pk__gt=before["AuditEntry"][-1]["id"])
    assert (entry.operation, entry.actor, entry.channel) == (name, "admin@support.example", "api")
    audited = (details["before"], details["proposed"]) if OPERATIONS[name].audits_details else (None, None)
    assert (entry.before, entry.after) == audited

    again = call(api, name, arguments, confirm_token=token_of(previewed)).json()["structuredContent"]
    secret_fields = OPERATIONS[name].secret_fields
    assert again["receipt"] == first["receipt"] | dict.fromkeys(secret_fields)
    assert everything_stored(team.project) == after
    for field in secret_fields:
        assert first["receipt"][field].rstrip("/")[-30:] not in repr(after)
