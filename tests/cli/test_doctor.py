"""`replayproof doctor`, against a real portal, a scripted provider and small real agents."""

import json
import socket
from pathlib import Path

import pytest

from portal.site.heartbeats import record_heartbeat
from tests.replays.engine.importer.conftest import here, model  # noqa: F401
from tests.replays.engine.importer.workspace import chat, everything
from tests.replays.engine.trials.agents import agent, settings
from tests.support.provider import Answer, ScriptedProvider, completion, http_error
from tests.support.team import Team

# The fixtures above are named again by the tests that use them.
# ruff: noqa: F811

SECRET = "correct-horse-1234"
ASKS_A_MODEL = """
from urllib.request import Request, urlopen
def reply(messages):
    body = json.dumps({"model": "any", "messages": [{"role": "user", "content": "Where is A-1?"}]}).encode()
    urlopen(Request(os.environ["OPENAI_BASE_URL"] + "/chat/completions", body)).read()
    return get_order("A-1")
chat(reply)
"""


def by_check(done_code, out):
    document = json.loads(out)
    checks = {each["check"]: each for each in document["checks"]}
    failed = any(each["status"] == "failed" for each in checks.values())
    assert (done_code, document["ok"]) == (int(failed), not failed)
    return checks


def local(here, *options):
    done = here.run("doctor", "--json", *options)
    return by_check(done.code, done.out)


def verdict(check):
    return check["status"], check["code"]


@pytest.fixture
def closed_port():
    """Bound and not listening, so that no other program can be behind it."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield held.getsockname()[1]


@pytest.fixture
def scene(here):
    here.imports([chat("Where is A-1?", ("get_order", {"order_id": "A-1"}, "Sent"), "Sent")])


def test_with_nothing_configured_all_is_skipped_and_nothing_is_contacted(here, monkeypatch):
    monkeypatch.setattr(socket.socket, "connect", lambda *_: pytest.fail("It made a connection."))
    # It may be the agent's own.
    monkeypatch.setenv("OPENROUTER_API_KEY", SECRET)
    checks = local(here)
    assert {each["status"] for each in checks.values()} == {"skipped"}
    assert [checks[name]["code"] for name in ("portal", "key")] == ["not_configured", "not_checked"]
    assert "0 failed, 0 warnings, 0 ok, 9 skipped." in here.run("doctor").out


def test_it_imports_no_django(command, closed_port):
    done = command.run(
        "doctor", PYTHONPROFILEIMPORTTIME="1", REPLAYPROOF_URL=f"http://127.0.0.1:{closed_port}"
    )
    imported = {line.split()[-1] for line in done.stderr.splitlines()}
    assert (done.returncode, "httpx" in imported, "django" in imported) == (1, True, False)
    assert not (command.folder / "home").exists()


def test_a_portal_that_is_down_or_is_none(here, monkeypatch, closed_port):
    monkeypatch.setenv("REPLAYPROOF_URL", f"http://ann:pw@127.0.0.1:{closed_port}")
    checks = local(here)
    assert verdict(checks["portal"]) == ("failed", "unreachable")
    assert "replayproof serve" in checks["portal"]["message"] and "pw@" not in checks["portal"]["message"]
    assert verdict(checks["workers"]) == ("skipped", "not_checked")
    with ScriptedProvider() as stranger:
        monkeypatch.setenv("REPLAYPROOF_URL", stranger.url)
        assert verdict(local(here)["portal"]) == ("failed", "unexpected_answer")


@pytest.mark.slow
def test_a_real_portal_with_its_own_judge(here, monkeypatch, live_server, transactional_db, provider):
    def with_key(*scopes):
        monkeypatch.setenv("REPLAYPROOF_API_KEY", key := team.new_key(*scopes).key)
        checks = local(here)
        assert key not in str(checks)
        return checks

    team = Team("support")
    monkeypatch.setenv("REPLAYPROOF_URL", live_server.url)
    monkeypatch.setenv("NO_PROXY", "127.0.0.1,localhost")
    checks = with_key()
    assert [checks[name]["status"] for name in ("portal", "key", "local_model")] == ["ok", "ok", "skipped"]
    assert "the project support" in checks["key"]["message"]
    assert verdict(checks["workers"]) == ("failed", "workers_stalled")
    assert verdict(checks["portal_judge"]) == ("warning", "content_policy_denied")
    assert "no budget" in checks["portal_judge"]["message"]

    record_heartbeat("this machine")
    team.do("set_content_policy", judge_transfer={"allow": ["messages"]})
    team.do("set_evaluation_budget", daily_count_limit=5, spend_limit_usd=None)
    checks = local(here)
    assert [checks[name]["status"] for name in ("workers", "portal_judge")] == ["ok", "ok"]

    narrow = with_key("traces:write")
    assert verdict(narrow["key"]) == ("warning", "scope_missing")
    assert "evals:read,evals:write,traces:read" in narrow["key"]["message"]
    assert verdict(narrow["portal_judge"]) == ("skipped", "not_checked")
    assert verdict(local(here, "--project", "other")["key"]) == ("failed", "wrong_project")
    for key, code in (("rp_wrong", "key_invalid"), ("", "unauthenticated")):
        monkeypatch.setenv("REPLAYPROOF_API_KEY", key)
        assert verdict(local(here)["key"]) == ("failed", code)
    monkeypatch.setattr("replayproof.cli.doctor_checks.version", lambda name: "0.0.1")
    assert (verdict(local(here)["portal"]), provider.requests) == (("warning", "version_differs"), [])


@pytest.mark.parametrize(
    ("listing", "expected"),
    [
        (Answer({"data": [{"id": "writer"}]}), ("ok", "ok")),
        (Answer({"data": [{"id": "another"}]}), ("warning", "model_not_listed")),
        (http_error(404), ("warning", "model_not_listed")),
        (http_error(401), ("failed", "judge_unauthorized")),
        (http_error(400, message="API key not valid."), ("failed", "judge_unauthorized")),
    ],
)
def test_the_local_model_is_only_looked_up(here, model, listing, expected):
    model.listing = listing
    assert (verdict(local(here)["local_model"]), model.requests) == (expected, [])


@pytest.mark.parametrize(
    ("answer", "expected"),
    [
        (completion('{"level": "ready"}'), ("ok", "ok")),
        (completion("Ready!"), ("warning", "judge_reply_invalid")),
        (http_error(402), ("failed", "judge_out_of_credit")),
    ],
)
def test_on_request_it_is_asked_once(here, model, answer, expected):
    model.answer = answer
    assert (verdict(local(here, "--try-model")["local_model"]), len(model.requests)) == (expected, 1)


def test_a_model_that_is_half_configured_or_down(here, monkeypatch, closed_port):
    for name, value, code in [
        ("API_KEY", SECRET, "invalid_configuration"),
        ("BASE_URL", f"http://127.0.0.1:{closed_port}/v1", "model_not_named"),
        ("MODEL", "writer", "judge_unreachable"),
    ]:
        monkeypatch.setenv(f"REPLAYPROOF_JUDGE_{name}", value)
        assert verdict(local(here)["local_model"]) == ("failed", code)


def test_the_agent_is_found_but_not_started(here, scene):
    settings(agent={"command": agent("real('start')")})
    before, checks = everything(), local(here)
    assert [checks[name]["status"] for name in ("settings", "scenes", "agent")] == ["ok", "ok", "ok"]
    assert everything() == before
    for command, code in [
        ("no-such-program", "agent_not_found"),
        (agent("").replace("agent.py", "gone.py"), "agent_not_found"),
        (f"{agent('')} | tee", "bad_agent_command"),
    ]:
        assert verdict(local(here, "--agent", command)["agent"]) == ("failed", code)


def test_damaged_files_are_named(here, scene):
    (here.folder / "scene.yaml").write_text("version: 1\n")
    Path("replayproof.yaml").write_text("agent: {comand: x}\n")
    checks = local(here)
    assert [verdict(checks[name]) for name in ("settings", "scenes", "agent")] == [
        ("failed", "settings_invalid"),
        ("failed", "scene_invalid"),
        ("skipped", "not_checked"),
    ]


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        (ASKS_A_MODEL, ("ok", "ok")),
        ("chat(lambda messages: get_order('A-1'))", ("warning", "model_calls_unseen")),
        ("pass", ("failed", "agent_not_connected")),
        ("sys.exit('Bad key ' + os.environ['SHOP_KEY'])", ("failed", "agent_crashed")),
    ],
    ids=["works", "no model call", "no chat", "crashes"],
)
def test_one_trial_runs_no_real_tool_asks_no_model_and_leaves_nothing(
    here, scene, model, monkeypatch, code, expected
):
    monkeypatch.setenv("SHOP_KEY", SECRET)
    monkeypatch.setenv("OPENAI_BASE_URL", model.url)
    command, before = agent(code), everything()
    found = local(here, "--agent", command, "--try-agent")["agent"]
    assert verdict(found) == expected
    assert (everything(), model.requests, SECRET in found["message"]) == (before, [], False)
