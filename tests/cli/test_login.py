import json
import signal
import stat

import httpx
import pytest

from tests.cli.login_flow import NO_KEY, log_in, outcome, waiting_login
from tests.portal.traces.expectations import HELPDESK_FILES
from tests.support.portal import DIRECT, PASSWORD

ADD = "evals", "annotations", "add", "--subject-ref", "any", "--metric-name", "helpful", "--label", "pass"


@pytest.fixture
def own(tmp_path):
    """No key, and a config folder for this test alone."""
    return NO_KEY | {"REPLAYPROOF_CONFIG_DIR": str(tmp_path)}


def test_a_login_is_private_serves_one_url_and_ends_with_logout(served, own, tmp_path):
    log_in(served, **own)
    [file] = tmp_path.rglob("*.json")
    assert stat.S_IMODE(file.stat().st_mode) == 0o600
    assert served.json("whoami", **own)["credential"] == "login"
    assert served.json("whoami", REPLAYPROOF_CONFIG_DIR=str(tmp_path))["credential"] == "REPLAYPROOF_API_KEY"
    elsewhere = served.url + "/another"
    assert served.refusal("whoami", **own, REPLAYPROOF_URL=elsewhere)["code"] == "unauthenticated"

    headers = {"Authorization": f"Bearer {json.loads(file.read_text())['token']}"}
    assert served.json("logout", **own)["signed_out"] and not file.exists()
    answer = httpx.get(f"{served.url}/api/v1/runs", headers=headers, **DIRECT)
    assert (answer.status_code, answer.json()["error"]["code"]) == (401, "session_revoked")
    assert not served.json("logout", **own)["signed_out"]


def test_ctrl_c_ends_the_wait(served, own):
    with waiting_login(served, **own) as (process, _):
        process.send_signal(signal.SIGINT)
        code, answer = outcome(process)
    assert (code, answer["error"]["code"]) == (130, "interrupted")


@pytest.mark.parametrize("arguments", [ADD, ("review", "next", "any"), ("keys", "list")])
def test_a_set_key_is_refused_before_anything_is_sent(command, arguments):
    error = command.refusal(*arguments, REPLAYPROOF_API_KEY="rp_any")
    assert error["code"] == "human_session_required" and "unset REPLAYPROOF_API_KEY" in error["message"]


def test_a_viewer_reads_and_cannot_judge(served, own):
    person = "vi@example.com", "--project", "support", "--role", "viewer"
    served.json("admin", "create-user", *person, REPLAYPROOF_PASSWORD=PASSWORD)
    log_in(served, "vi@example.com", **own)
    assert "runs" in served.json("runs", "list", **own)
    assert served.refusal(*ADD, **own)["code"] == "scope_missing"


def test_an_admin_reviews_exports_and_administers(served, own, tmp_path):
    def write(*arguments):
        token = served.json(*arguments, **own)["structuredContent"]["preview"]["confirm_token"]
        return text(*arguments, "--confirm-token", token)

    def text(*arguments):
        done = served.run(*arguments, **own)
        assert done.returncode == 0, done.stderr
        return done.stdout

    log_in(served, **own)
    text("traces", "upload", HELPDESK_FILES[0], "--project", "support")
    (tmp_path / "questions").write_text('[{"metric_name": "helpful", "text": "Did it help?"}]')
    rubric = "--rubric-id", "help", "--name", "Help"
    write("review", "rubrics", "create", *rubric, "--questions", f"@{tmp_path / 'questions'}")
    write("review", "queues", "create", *rubric, "--version", 1, "--source", "random", "--count", 3)
    queue = served.json("review", "queues", "list", **own)["queues"][0]["queue_id"]
    held = write("review", "next", queue, "--count", 2).splitlines()[1:3]
    for item, proof in map(str.split, held):
        receipt = write(
            "review", "submit", item, "--answers", '{"helpful": "pass"}', "--comment", "Très bien"
        )
        assert receipt.endswith(f"\nProof: {proof}\n")
    assert "support@example.com  2 " in text("review", "queues", "get", queue)

    export = "evals", "annotations", "export"
    text(*export, "--output", tmp_path / "whole.csv")
    whole = (tmp_path / "whole.csv").read_bytes()
    assert whole.startswith(b"\xef\xbb\xbfjudgment_id,") and whole.count(b"\r\n") == 3
    assert served.run(*export, "--limit", 1, text=False, **own).stdout == whole

    assert "key: rp_" in write("keys", "create", "--name", "Nightly", "--scopes", "traces:read")
    assert "Nightly" in text("keys", "list")
    assert "/invitations/" in write("invitations", "create", "--email", "new@example.com", "--role", "viewer")
    assert "new@example.com" in text("invitations", "list")
    assert "support@example.com" in text("people", "list")
    assert "Signed in on the command line." in text("audit", "list")
