import pytest

from replays.engine.reports.summary import summarise
from replays.executions.records import replay_record
from replays.models import Replay
from tests.evals.gates.support import checked
from tests.replays.engine.fault_trials.shop import REFUND, FaultReplay, import_shop, replying
from tests.support.examples.suites import local_run, local_trial
from tests.support.team import refusal

FAULTS = {"kind": "faults"}


@pytest.mark.parametrize(
    ("body", "outcome"),
    [
        ("return f'So: {tried(send_refund, 7)}'", "pass"),
        ("tried(send_refund, 7); return 'Refunded.'", "fail"),
    ],
)
def test_the_portal_counts_uploaded_fault_trials_as_the_command_did(team, here, use_key, body, outcome):
    import_shop(here, REFUND)
    use_key("evals:write")
    local = FaultReplay(here, replying(body), "--upload")
    replay = Replay.of(team.project).get()
    stored = summarise(replay_record(replay)).model_dump(mode="json")
    assert (stored["fault_trials"], stored["totals"]) == (local.faults, local.document["totals"])
    assert checked(team, replay, FAULTS).outcome == outcome
    use_key("evals:read", "evals:write")
    headings, row = here.run("replays", "list").out.splitlines()[:2]
    assert headings.endswith("FAULT TRIALS FAILED") and row.split()[-1] == str(local.faults["failed"])
    assert here.json("upload-run")["trials"] == 4


def test_a_fault_trial_must_be_announced_and_its_events_must_show_the_fault(team):
    claimed = local_trial(1, injected={"kind": "error", "tool": "t", "fired": True, "handled": True})
    plain = team.do("begin_replay_upload", **local_run()).replay_id
    sent = team.api.send(f"/replay-uploads/{plain}/trials", {"trials": [claimed]})
    assert refusal(sent) == (409, "trial_not_announced")
    scene = {"name": "help", "trials": [1], "fault_trials": [1], "faults_planned": 1}
    assert refusal(team.api.send("/replay-uploads", local_run(tests=[scene]))) == (400, "invalid_argument")
    begun = team.do("begin_replay_upload", **local_run(tests=[scene], max_fault_trials=5))
    assert begun.missing_fault_trials == {"help": [1]}
    team.do("upload_replay_trials", replay_id=begun.replay_id, trials=[local_trial(1), claimed])
    assert checked(team, begun, FAULTS).outcome == "not_enough_evidence"
