"""What the pages keep between a POST and the GET that follows it."""

import pytest
from django.db import connection, transaction
from django.utils import timezone

from portal.core.models import ApiKey, AuditEntry, SealedValue
from portal.core.operator_commands import ensure_member
from portal.core.pages.routes import PAGES
from portal.core.pages.submissions import delete_expired_sealed_values
from tests.support.pages import addresses, as_shown, words
from tests.support.portal import PASSWORD

NEW_KEY, KEY = "/p/support/settings/keys/new/", {"name": "Typed name", "scopes": "traces:read"}


def address_of(answer):
    return f"{answer.request['PATH_INFO']}?{answer.request['QUERY_STRING']}"


def confirmation(preview, form):
    return address_of(preview), form | {"confirm_token": preview.context["preview"].confirm_token}


@pytest.mark.slow
def test_no_page_answers_a_post_with_html_and_a_second_click_changes_nothing(team, subtests):
    found, admin, confirmed = addresses(team), team.browser(), 0
    for name in (page.name for page in PAGES if page.writes and page.name not in ("review", "upload")):
        with subtests.test(page=name), transaction.atomic():
            context = admin.get(found[name]).context
            form = {"sent": "1"} | (as_shown(context["form"]) if "form" in context else {})
            shown = admin.post(found[name], form)
            assert shown.request["REQUEST_METHOD"] == "GET"
            if "preview" in shown.context:
                first, entries = admin.post(*confirmation(shown, form)), AuditEntry.across_projects.count()
                assert admin.post(*confirmation(shown, form))["Location"] == first["Location"]
                assert AuditEntry.across_projects.count() == entries
                confirmed += 1
            transaction.set_rollback(True)
    assert confirmed > 15


def test_a_second_click_succeeds_after_the_first_took_the_person_s_role(team):
    ensure_member(team.project, "second@example.com", "admin", PASSWORD)
    admin, form = team.browser(), {"email": "admin@support.example", "role": "viewer"}
    click = confirmation(admin.post("/p/support/settings/people/role/", form), form)
    assert [admin.post(*click)["Location"] for _ in range(2)] == ["/p/support/"] * 2


def test_what_is_kept_opens_only_for_its_sender_and_not_from_the_database(team):
    ensure_member(team.project, "viewer@support.example", "admin", None)
    admin = team.browser()
    preview = admin.post(NEW_KEY, KEY)
    assert "Typed name" in words(admin.get(address_of(preview)))
    assert "Typed name" not in team.browser("viewer").get(address_of(preview)).text
    assert "rp_" in words(admin.post(*confirmation(preview, KEY)))
    with connection.cursor() as cursor:
        cursor.execute("SELECT ciphertext FROM core_sealedvalue")
        stored = b"".join(row[0] for row in cursor.fetchall())
    assert stored and b"Typed name" not in stored and b"x-api-key" not in stored and b"API_KEY" not in stored


def test_a_late_second_click_makes_no_second_key_and_shows_no_secret(team):
    admin = team.browser()
    click = confirmation(admin.post(NEW_KEY, KEY), KEY)
    admin.post(*click)
    SealedValue.objects.update(expires_at=timezone.now())
    assert "was shown once" in words(admin.post(*click))
    assert ApiKey.of(team.project).count() == 1
    SealedValue.objects.update(expires_at=timezone.now())
    delete_expired_sealed_values()
    assert not SealedValue.objects.exists()
