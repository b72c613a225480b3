import re

from tests.portal.traces.spans import span, turn
from tests.support.pages import confirmed, link, words
from tests.support.requests import exact, rule
from tests.support.team import work

OVERVIEW = "/p/support/"


def states(browser):
    return re.findall(r"\b(Done|To do|Only for live traces)\b", words(browser.get(OVERVIEW)))


def test_each_step_is_marked_once_it_is_done_and_the_list_ends_with_the_first_score(team):
    admin = team.browser()
    team.new_key("traces:read")
    team.do("revoke_key", key_id=team.new_key("traces:write").key_id)
    assert states(admin) == ["To do"] * 4
    made = confirmed(admin, link(admin.get(OVERVIEW), "New key"), {"name": "A", "scopes": ["traces:write"]})
    assert "OTEL_EXPORTER_OTLP_TRACES_HEADERS=x-api-key=rp_" in words(made)
    assert states(admin) == ["Done", "To do", "To do", "To do"]
    assert admin.get(f"{OVERVIEW}?awaiting=trace").status_code == 204
    team.record(*turn(1))
    assert admin.get(f"{OVERVIEW}?awaiting=trace")["HX-Refresh"] == "true"
    assert states(admin) == ["Done", "Done", "To do", "To do"]
    confirmed(admin, link(admin.get(OVERVIEW), "Add the starters"))
    assert states(admin) == ["Done", "Done", "Done", "To do"]
    assert "The workers are scoring" in words(admin.get(OVERVIEW))
    work()
    assert states(admin) == []
    assert link(admin.get(OVERVIEW), "Add a sampling rule") == f"{OVERVIEW}sampling/new/"


def test_a_try_that_gave_no_score_is_not_the_first_score(team):
    team.record(span(1))
    team.do("create_evaluator", **rule())
    team.do("create_backfill", evaluator=exact())
    work()
    assert states(team.browser()) == ["Only for live traces", "Done", "Done", "To do"]
    assert link(team.browser().get(OVERVIEW), "see why") == f"{OVERVIEW}unmeasurable/"


def test_someone_who_cannot_take_a_step_is_told_who_can(team):
    page = team.browser("viewer").get(OVERVIEW)
    assert "Ask an admin of this project" in words(page) and 'class="button' not in page.text
