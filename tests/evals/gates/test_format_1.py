"""Decisions that the first release made. Its own code wrote both files in tests/data/decisions."""

import json
from base64 import b64decode
from pathlib import Path

import pytest
import zstandard
from django.core import serializers

from evals.scoring.gates.decision import decide
from evals.scoring.gates.decision_file import digest_of, verify
from replayproof.common.refusals import Refusal
from tests.evals.gates.support import named, original
from tests.support.pages import words

DATA = Path(__file__).parents[2] / "data" / "decisions"
ROWS = [json.loads(line) for line in (DATA / "format-1-rows.jsonl").read_text().splitlines()]
DECISIONS = [row["fields"] for row in ROWS if row["model"] == "evals.gatedecision"]


@pytest.mark.parametrize("row", DECISIONS, ids=range(len(DECISIONS)))
def test_each_verifies_under_its_own_rules(row):
    file, _ = verify(zstandard.decompress(b64decode(row["zstd_file"])), row["digest"])
    assert (file.decision.outcome, file.format_version) == (row["outcome"], 1)


def test_its_pass_of_a_crashed_agent_cannot_be_passed_off_as_todays():
    document = json.loads((DATA / "format-1.json").read_text())
    file, _ = verify(json.dumps(document).encode())
    assert (file.decision.outcome, decide(file.rules, file.evidence).outcome) == ("pass", "fail")
    document["format_version"] = 2
    with pytest.raises(Refusal) as refused:
        verify(json.dumps(document | {"digest": digest_of(document)}).encode())
    assert refused.value.code == "decision_mismatch"


def test_verify_says_which_rules_it_used(command):
    done = command.run("verify", DATA / "format-1.json")
    assert done.returncode == 0 and done.stdout.count("the rules of format 1") == 2
    assert "its trials ran unsealed" in done.stdout


def test_its_stored_rows_open_whole_and_say_so(team):
    for row in ROWS:
        # The format's column is filled as the migration fills it, with its default.
        fields = row["fields"] | {"project": team.project.pk}
        next(serializers.deserialize("python", [row | {"fields": fields}])).save()
    listed = team.api.read("/evaluation/gate-decisions")["decisions"]
    assert [each["format_version"] for each in listed] == [1] * len(DECISIONS)
    browser = team.browser()
    for row in DECISIONS:
        route = f"/evaluation/gate-decisions/{row['decision_id']}"
        assert "rules of format 1" in team.api.read(route)["cautions"][0]
        assert verify(team.api.read(f"{route}/export")["content"].encode())[1] == row["digest"]
        assert "rules of format 1" in words(browser.get(f"/p/support/decisions/{row['decision_id']}/"))
    assert "Under earlier rules" in words(browser.get("/p/support/decisions/"))
    assert len(team.api.read("/evaluation/gates/release/versions")["versions"]) == len(DECISIONS)
    again = team.do("check_gate", gate_id="release", version=4, candidate=named(original(team)))
    assert (again.outcome, again.format_version) == ("fail", 3) and "format 1" not in str(again.cautions)
