from tests.replays.uploads.test_network_marks import trial_page
from tests.support.examples.suites import local_run, local_trial


def test_a_pause_is_uploaded_and_shown(team):
    trial = local_trial(1)
    when = {"kind": "pause", "turn": 1, "time_ns": trial["events"][0]["time_ns"]}
    trial["events"][1:1] = [
        when | {"resume": "<b>no", "calls": [{"tool": "refund", "approved": False}]},
        when | {"calls": [{"tool": "close", "arguments": {}, "approved": True, "approvals_needed": 1}]},
    ]
    begun = team.do("begin_replay_upload", **local_run(trials=[1]))
    team.do("upload_replay_trials", replay_id=begun.replay_id, trials=[trial])
    said = trial_page(team)
    assert 'Paused for a person, who answered "<b>no" and rejected refund, as the scene says' in said
    assert "Paused for a person, who approved close, as the scene says" in said
