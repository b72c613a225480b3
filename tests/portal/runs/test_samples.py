import pytest

from tests.portal.traces.expectations import HELPDESK_FILES, QUIRKS, check_helpdesk, check_quirk, quirk_path
from tests.support.stored import stored_runs
from tests.support.team import work


@pytest.mark.parametrize("name", QUIRKS)
def test_a_quirk_is_stored_read_searched_and_scored(team, name):
    team.record_file(quirk_path(name))
    team.record_file(quirk_path(name))
    runs, conversations = stored_runs(team.project)
    check_quirk(name, runs, conversations)

    team.do("add_starter_evaluators")
    work()
    for run in runs:
        assert team.api.read(f"/runs/{run.run_id}")["input"] == run.input
    assert {each["refused"] for each in team.api.read("/evaluation/backfills")["backfills"]} == {0}
    if words := QUIRKS[name].get("search_finds"):
        assert team.api.read("/run-counts", q=words)["runs"] == 1


@pytest.mark.parametrize("path", HELPDESK_FILES, ids=lambda path: path.name)
def test_the_helpdesk_matches_its_truth(team, path):
    team.record_file(path)
    check_helpdesk(path, *stored_runs(team.project))
