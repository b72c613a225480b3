import json
from pathlib import Path

import pytest

from evals.scoring import text as scoring_text
from evals.scoring.gates.decision import decide
from evals.scoring.gates.decision_file import DecisionFile, digest_of, serialise, verify
from evals.scoring.gates.definition import GateConditions
from evals.scoring.gates.records import GateEvidence
from replayproof.common.refusals import Refusal
from tests.evals.gates.test_decision import at_least, side

# An earlier build wrote these. They compare with a baseline, paired and unpaired, with and without gaps.
STORED = Path(__file__).parents[2] / "data" / "decisions" / "format-2.jsonl"


def sealed(cases):
    rules, evidence = GateConditions(conditions=[at_least(0.9)]), GateEvidence(candidate=side(cases))
    names = dict.fromkeys(DecisionFile.model_fields, "é") | {"gate_version": 1, "format_version": 3}
    return serialise(
        DecisionFile(**names | {"rules": rules, "evidence": evidence, "decision": decide(rules, evidence)})
    )


FAILED, DIGEST = sealed([[1], [0]])


def edited(old, new, renew=False):
    assert old in FAILED
    document = json.loads(FAILED.replace(old, new))
    return json.dumps(document | ({"digest": digest_of(document)} if renew else {}))


@pytest.mark.parametrize(
    ("text", "code"),
    [
        (edited('"value": 0.0', '"value": 1.0'), "digest_mismatch"),
        (edited('"value": 0.0', '"value": 1.0', renew=True), "decision_mismatch"),
        (edited('"fail"', '"pass"'), "digest_mismatch"),
        (edited('"fail"', '"pass"', renew=True), "decision_mismatch"),
        (edited('"value": 0.5', '"value": 0.8', renew=True), "decision_mismatch"),
        (edited('"value": 0.0', '"value": 9', renew=True), "not_a_decision"),
        (edited('"format_version": 3', '"format_version": 4'), "format_unsupported"),
        (FAILED.replace('"outcome"', '"outcome": "pass", "outcome"', 1), "not_a_decision"),
        (FAILED[:200], "not_a_decision"),
        ("[]", "not_a_decision"),
        ("[" * 100_000, "not_a_decision"),
    ],
    ids=range(11),
)
def test_an_edited_or_newer_file_is_refused(text, code):
    with pytest.raises(Refusal) as refused:
        verify(text.encode())
    assert refused.value.code == code


def test_saving_it_another_way_changes_nothing():
    saved = json.dumps(json.loads(FAILED), indent=4, ensure_ascii=False).replace("\n", "\r\n")
    for encoding in ("utf-8-sig", "utf-16"):
        assert verify(saved.encode(encoding), DIGEST.upper())[1] == DIGEST


def test_a_consistent_forgery_is_caught_only_by_the_portals_digest():
    forged = sealed([[1], [1]])[0].encode()
    assert verify(forged)[0].decision.outcome == "pass"
    for digest in (DIGEST, ""):
        with pytest.raises(Refusal, match="not the one given"):
            verify(forged, digest)


def test_verify_needs_no_portal_and_no_django(command):
    (command.folder / "decision.json").write_text(FAILED)
    done = command.run("verify", "decision.json", PYTHONPROFILEIMPORTTIME="1")
    assert done.returncode == 1 and "Verified" in done.stdout and "no signature" in done.stdout
    assert "evals.scoring.gates.decision" in done.stderr and "django" not in done.stderr
    assert command.refusal("verify", "absent.json")["code"] == "unreadable_file"


@pytest.mark.parametrize("line", STORED.read_bytes().splitlines(), ids=range(5))
def test_a_stored_decision_of_format_2_still_verifies(line):
    file, _ = verify(line)
    assert (file.format_version, file.decision.outcome) == (2, json.loads(line)["decision"]["outcome"])


def test_a_file_whose_wording_kept_control_characters_still_verifies(monkeypatch):
    condition = {"kind": "threshold", "metric": "check:a\u202eb", "at_least": 0.9}
    rules, evidence = GateConditions(conditions=[condition]), GateEvidence(candidate=side([[1]]))
    with monkeypatch.context() as earlier:
        earlier.setattr(scoring_text, "blank_controls", str)
        decision = decide(rules, evidence)
    assert decision != decide(rules, evidence)
    stored = verify(FAILED.encode())[0]
    text, _ = serialise(
        stored.model_copy(update={"rules": rules, "evidence": evidence, "decision": decision})
    )
    assert verify(text.encode())[0].decision == decide(rules, evidence)
