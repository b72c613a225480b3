"""The commands that the catalogue generates, against a real server."""

import json

import pytest

from tests.cli.terminal import in_terminal
from tests.portal.traces.expectations import HELPDESK_FILES
from tests.support.portal import eventually

NO_ERRORS = json.dumps({"assertions": [{"field": "run.error_steps", "op": "lte", "number": 0}]})


def creating(name, config=NO_ERRORS):
    flags = "--evaluator-id", name, "--kind", "deterministic", "--config-json", config
    return "evals", "evaluators", "create", *flags


def versions(portal, name):
    evaluators = portal.get("/evaluation/evaluators")["evaluators"]
    return sum(each["version"] for each in evaluators if each["evaluator_id"] == name)


@pytest.fixture(scope="module", autouse=True)
def run(served):
    served.json("traces", "upload", HELPDESK_FILES[0])
    return served.get("/runs", limit=1)["runs"][0]


def test_a_script_previews_then_confirms(served):
    preview = served.run(*creating("scripted"))
    assert "would pass" in preview.stdout
    assert (preview.returncode, versions(served, "scripted")) == (0, 0)
    confirm = preview.stdout.split()[-2:]
    assert served.refusal(*creating("other"), *confirm)["code"] == "arguments_changed"
    assert served.run(*creating("scripted"), *confirm).stdout.startswith("Done.")
    assert versions(served, "scripted") == 1


def test_an_idempotency_key_makes_a_repeat_harmless(served):
    first, second = (served.write(*creating("once"), "--idempotency-key", "部署 1") for _ in range(2))
    assert (first, versions(served, "once")) == (second, 1)


@pytest.mark.parametrize(("answer", "code", "made"), [("y", 0, 1), ("", 2, 0), ("\x04", 2, 0)])
def test_a_terminal_shows_the_preview_and_asks(served, answer, code, made):
    name = f"asked_{answer.encode().hex()}"
    exit_code, shown = in_terminal(served, creating(name), {"Apply this?": answer})
    assert shown.index("Effects:") < shown.index("Apply this?")
    assert (exit_code, versions(served, name)) == (code, made)


def test_a_request_comes_from_files_and_flags(served):
    (served.folder / "rule.json").write_text(NO_ERRORS, encoding="utf-8-sig")
    request = {"evaluator_id": "overridden", "kind": "EVALUATOR_KIND_DETERMINISTIC", "display_name": "Filed"}
    (served.folder / "request.json").write_text(json.dumps(request))
    flags = "--file", "request.json", "--evaluator-id", "filed", "--config-json", "@rule.json"
    served.write("evals", "evaluators", "create", *flags)
    assert served.json("evals", "evaluators", "get", "filed", 1)["display_name"] == "Filed"
    assert "Filed" in served.run("evals", "evaluators", "versions", "filed").stdout
    assert "Filed" in served.run("evals", "evaluators", "list").stdout


def test_scoring_one_run_and_reading_the_result(served, run):
    served.write(*creating("single"))
    flags = "--evaluator-id", "single", "--version", 1
    assert not served.write("evals", "evaluate", *flags, "--subject-ref", run["run_id"])["reused"]
    [_, row] = served.run("evals", "results", *flags).stdout.splitlines()
    assert row.split()[:3] == [run["run_id"], "single", "1"]


def test_missing_evidence_exits_with_3_and_is_listed(served, run):
    rule = {"assertions": [{"field": "run.attributes.never_set", "op": "lte", "number": 1}]}
    served.write(*creating("blind", json.dumps(rule)))
    flags = "--evaluator-id", "blind", "--version", 1
    evaluate = "evals", "evaluate", *flags, "--subject-ref", run["run_id"]
    token = served.json(*evaluate)["structuredContent"]["preview"]["confirm_token"]
    done = served.run(*evaluate, "--confirm-token", token, "--json")
    assert (done.returncode, json.loads(done.stdout)["error"]["code"]) == (3, "evidence_missing")

    backfill = served.write("evals", "backfills", "create", *flags, "--run-ids", run["run_id"])["backfill_id"]
    eventually(lambda: served.get(f"/evaluation/backfills/{backfill}")["status"] == "done")
    assert "unmeasurable: 1" in served.run("evals", "backfills", "get", backfill).stdout
    assert backfill in served.run("evals", "backfills", "list").stdout
    assert "never_set" in served.run("evals", "unmeasurable", *flags).stdout


def test_starters_can_be_added_without_scoring(served):
    before = served.get("/evaluation/evaluators")["evaluators"], served.get("/evaluation/backfills")
    served.write("evals", "evaluators", "add-starters", "--no-backfill")
    assert len(served.get("/evaluation/evaluators")["evaluators"]) > len(before[0])
    assert len(served.get("/evaluation/backfills")["backfills"]) == len(before[1]["backfills"])


def test_a_list_is_a_page_unless_all_is_asked_for(served):
    page = served.run("runs", "list", "--limit", 25)
    assert len(page.stdout.splitlines()) == 1 + 25
    following = served.json("runs", "list", "--limit", 25, *page.stderr.splitlines()[0].split()[-2:])["runs"]
    everything = served.json("runs", "list", "--limit", 25, "--all")
    assert (len(everything["runs"]), everything["pagination"]["next_cursor"]) == (61, None)
    assert everything["runs"][25:50] == following


def test_reading_runs_and_conversations(served, run):
    assert served.run("runs", "count").stdout == "runs: 61\nspans: 505\n"
    assert served.run("runs", "list", "--tool", "no_such_tool").stdout == "No runs found.\n"
    assert f"proof_url: {run['proof_url']}" in served.run("runs", "get", run["run_id"]).stdout
    assert len(served.run("conversations", "list", "--project", "support").stdout.splitlines()) == 1 + 16
    assert run["run_id"] in served.run("conversations", "get", run["conversation_id"]).stdout


@pytest.mark.parametrize(
    ("arguments", "code", "hint"),
    [
        (["runs", "get", "0" * 32], "not_found", "run"),
        (["runs", "list", "--from", "yesterday"], "invalid_argument", "from"),
        (["runs", "list", "--q", "\udcff"], "invalid_argument", "UTF-8"),
        (["runs", "count", "--project", "other"], "not_found", "project"),
        (["evals", "evaluate", "--evaluator-id", "a", "--version", "latest"], "invalid_argument", "version"),
        (["evals", "evaluate", "--file", "missing.json"], "unreadable_file", "missing.json"),
        (["evals", "evaluate", "--file", "-"], "invalid_json", "JSON"),
        ([*creating("a"), "--confirm-token", ""], "confirm_token_invalid", "empty"),
    ],
)
def test_refusals(served, arguments, code, hint):
    error = served.refusal(*arguments)
    assert error["code"] == code
    assert hint in error["message"]


def test_a_wrong_key_or_address_says_which_variable_to_check(served):
    assert "REPLAYPROOF_API_KEY" in served.refusal("runs", "list", REPLAYPROOF_API_KEY="")["message"]
    assert served.refusal("runs", "list", REPLAYPROOF_API_KEY="wrong")["code"] == "key_invalid"
    assert served.refusal("runs", "list", REPLAYPROOF_URL="no-scheme")["code"] == "unreachable"
    wrong_path = served.refusal("runs", "list", REPLAYPROOF_URL=f"{served.url}/static")
    assert "REPLAYPROOF_URL" in wrong_path["message"]
