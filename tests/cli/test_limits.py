"""The commands for sampling, limits and budgets, against a real server."""

from datetime import UTC, datetime, timedelta

import pytest

from tests.cli.test_operations import creating
from tests.portal.traces.spans import as_json, request, turn
from tests.support.judge_setup import RULE_ID
from tests.support.portal import ALL_SCOPES, eventually


@pytest.fixture(scope="module")
def served(new_portal, migrated):
    portal = new_portal(migrated)
    portal.env |= {"REPLAYPROOF_SAMPLER_SLOT_SECONDS": "1", "REPLAYPROOF_QUIET_SECONDS": "1"}
    try:
        yield portal.add_project(scopes=f"{ALL_SCOPES},limits:write").start()
    finally:
        portal.stop()


def test_a_rule_from_its_preview_to_its_jobs_and_its_deletion(served):
    allowance = "admin", "set-allowance", "--project", "support", "--monthly"
    assert "1 sampled job" in served.run(*allowance, 1).stdout
    (served.folder / "runs.json").write_bytes(as_json(request(*turn(1), *turn(2))))
    served.json("traces", "upload", "runs.json")
    served.write(*creating("clean"))
    flags = "--rule", RULE_ID, "--evaluator-id", "clean", "--version", 1, "--sampling-rate", 1
    setting = "evals", "rules", "set", *flags, "--status", "completed", "--subject-kind", "run"
    preview = served.run(*setting)
    assert "it picks 2 runs" in preview.stdout, preview.stderr
    assert served.run(*setting, *preview.stdout.split()[-2:]).stdout.startswith("Done.")
    headings, row = served.run("evals", "rules", "list").stdout.splitlines()
    assert headings.split()[-3:] == ["BUDGET", "ORIGIN", "BUDGET"]
    assert row.split()[:3] == [RULE_ID, "clean", "1"]

    start, end = (f"{datetime.now(UTC) + timedelta(days=days):%Y-%m-%dT%H:%M:%SZ}" for days in (-1, 1))
    reading = "evals", "jobs", "--project", "support", "--rule", RULE_ID, "--from", start, "--to", end
    eventually(lambda: served.get("/evaluation/results")["results"])
    jobs = served.json(*reading, "--limit", 100)["jobs"]
    assert [job["plan_admission"]["status"] for job in jobs] == ["refused", "admitted"]
    [_, row] = served.run(*reading, "--status", "waiting").stdout.splitlines()
    assert "plan_limit_reached" in row
    assert "from" in served.refusal("evals", "jobs")["message"]

    assert not served.write(*setting, "--no-enabled")["active"]
    served.write("evals", "rules", "delete", RULE_ID)
    assert served.get("/evaluation/sampling-rules")["rules"] == []
    assert served.json(*allowance, "none").items() >= {"limit": None, "used": 1, "plan_revision": 2}.items()


@pytest.mark.parametrize(
    ("project", "monthly", "code"), [("support", "-1", "invalid_argument"), ("nobody", "5", "not_found")]
)
def test_a_wrong_allowance_is_refused(served, project, monthly, code):
    assert (
        served.refusal("admin", "set-allowance", "--project", project, "--monthly", monthly)["code"] == code
    )


def test_operation_limits(served):
    served.write(*creating("counted"))
    setting = "limits", "set", "--origin", "key:*", "--daily-writes"
    served.write(*setting, 1)
    assert served.run("limits", "list").stdout.splitlines()[1].split() == ["key:*", "Each", "key", "1"]
    assert served.run("limits", "use").stdout.splitlines()[1].split()[-1] == "0"
    token = served.json(*creating("over"))["structuredContent"]["preview"]["confirm_token"]
    assert served.refusal(*creating("over"), "--confirm-token", token)["code"] == "budget_exceeded"
    assert served.write(*setting, "none")["daily_writes"] is None


def test_budgets_and_prices_keep_every_digit(served):
    setting = "evals", "budget", "set", "--daily-count-limit", 10
    served.write(*setting, "--spend-limit-usd", "999999.000000000001")
    served.write(*setting)
    assert "spend_limit_usd: 999999.000000000001" in served.run("evals", "budget", "get").stdout
    assert served.write(*setting, "--spend-limit-usd", "none")["spend_limit_usd"] is None
    assert served.run("evals", "budget", "days").stdout == "No days found.\n"
    assert served.run("evals", "attempts").stdout == "No attempts found.\n"

    prices = "--input-usd-per-million", "0.15", "--output-usd-per-million", "0.6"
    bounds = "--max-input-tokens", 20_000, "--max-output-tokens", 500
    served.write("evals", "prices", "set", "--model", "vendor/small", *prices, *bounds)
    row = served.run("evals", "prices", "list").stdout.splitlines()[1]
    assert row.split()[:4] == ["vendor/small", "0.15", "0.6", "0.0033"]


def test_a_policy_takes_lists_and_patterns_that_hold_commas(served):
    def policy(*flags):
        return served.write("evals", "policy", "set", *flags)["judge_transfer"]

    patterns = [r"\d{4,6}", "none"]
    given = policy("--allow", "messages, tool_calls", "--redact", patterns[0], "--redact", patterns[1])
    assert given == {"allow": ["messages", "tool_calls"], "redact": patterns}
    assert policy("--allow", "none") == {"allow": [], "redact": patterns}
    assert patterns[0] in served.run("evals", "policy", "get").stdout
    assert policy("--allow", "context", "--redact", "") == {"allow": ["context"], "redact": []}


def test_a_backfill_can_be_cancelled_and_a_wrong_id_is_refused(served):
    served.write(*creating("stopped"))
    made = served.write("evals", "backfills", "create", "--evaluator-id", "stopped", "--version", 1)
    assert served.write("evals", "backfills", "cancel", made["backfill_id"])["evaluator"]["version"] == 1
    assert served.refusal("evals", "backfills", "cancel", RULE_ID)["code"] == "not_found"
