"""The official client against a real `replayproof serve`."""

import json
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import httpx
import pytest
from mcp import MCPError

from portal.site.mcp.tools import DESCRIPTIONS
from portal.site.mcp.truncation import MOST_BYTES, json_size
from tests.evals.results.test_first_score import EVALUATOR
from tests.portal.site.mcp.clients import (
    PING,
    at_url,
    login_token,
    new_key,
    over_http,
    over_stdio,
    post,
    put_together,
    record,
    rest,
    turned_away,
    write_over_rest,
)
from tests.portal.traces.spans import agent as root
from tests.portal.traces.spans import run_id, tool, turn
from tests.support.portal import DIRECT, PASSWORD, eventually
from tests.support.requests import exact, rubric, rule

SEVEN = {
    "create_evaluator",
    "evaluate_subject",
    "list_evaluation_jobs",
    "list_evaluation_results",
    "upsert_eval_sampling_rule",
    "list_eval_sampling_rules",
    "submit_annotation",
}
CLEAN, BROKEN = run_id(1), run_id(2)
JUDGMENT = {"subject_ref": CLEAN, "metric_name": "helpful", "label": "pass"}


@pytest.fixture(scope="module")
def key(served, token):
    record(served, *turn(1), *turn(2), tool(3, "lookup", trace=2, parent=1, error="Timed out"))
    return new_key(served, token)


@pytest.fixture(scope="module")
def token(served):
    return login_token(served)


@pytest.fixture(scope="module")
def agent(served, key):
    with over_http(served, key) as connected:
        yield connected


@pytest.fixture(scope="module")
def bridged(served, key, token):
    """On a machine where a person is signed in."""
    with over_stdio(served, key) as connected:
        yield connected


@pytest.fixture(scope="module")
def person(served, key, token):
    with over_http(served, token) as connected:
        yield connected


@pytest.fixture(scope="module")
def with_handshake(served, key):
    with over_http(served, key, "legacy") as connected:
        yield connected


@pytest.mark.parametrize("transport", ["agent", "with_handshake", "bridged"])
def test_create_an_evaluator_score_a_run_and_show_the_stored_result(served, request, transport):
    caller = request.getfixturevalue(transport)
    assert set(caller.tools()) == set(DESCRIPTIONS) > SEVEN
    assert "confirm_token" in caller.client.instructions
    before = caller.call("list_evaluators")
    preview = caller.call("create_evaluator", **EVALUATOR)["preview"]
    assert caller.call("list_evaluators") == before
    created = caller.call("create_evaluator", **EVALUATOR, confirm_token=preview["confirm_token"])["receipt"]
    version = exact("task_completion", created["version"])

    for run, value in [(CLEAN, 1), (BROKEN, 0)]:
        scored = caller.write("evaluate_subject", evaluator=version, subject_ref=run)
        read = caller.call("list_evaluation_results", subject_ref=run, **version)
        assert read == served.get("/evaluation/results", subject_ref=run, **version)
        (result,) = read["results"]
        assert (result, result["numeric_value"]) == (scored["result"], value)
        assert result["provenance"].items() >= {"subject_ref": run, "evaluator": version}.items()
        assert result["proof_url"] == caller.call("get_run", run_id=run)["proof_url"]
        assert result["proof_url"].startswith(served.url) and run in result["proof_url"]


def test_rest_the_command_and_mcp_give_the_same_preview_and_the_same_refusal(served, key, agent, bridged):
    def through_each(name, route, command, body):
        given = {"stdin": json.dumps(body), "REPLAYPROOF_API_KEY": key}
        printed = served.run(*command.split(), "--file", "-", "--json", **given).stdout
        answers = [rest(served, key, "POST", route, json=body).json(), json.loads(printed)]
        unwrapped = [each.get("structuredContent", each) for each in answers]
        return [*unwrapped, agent.answer(name, body), bridged.answer(name, body)]

    creating = "create_evaluator", "/evaluation/evaluators", "evals evaluators create"
    previews = [each["preview"] for each in through_each(*creating, rule("same"))]
    assert [each["details"] for each in previews] == [previews[0]["details"]] * 4
    assert previews[0]["details"]["proposed"]["evaluator_id"] == "same"
    # The token is the caller's, whichever interface gave it.
    assert agent.call("create_evaluator", **rule("same"), confirm_token=previews[1]["confirm_token"])[
        "receipt"
    ]

    scoring = "evaluate_subject", "/evaluation/evaluate", "evals evaluate"
    for operation, body, code in [
        (creating, rule("same", op="resembles"), "invalid_config"),
        (scoring, {"evaluator": exact("same", 9), "subject_ref": CLEAN}, "not_found"),
    ]:
        refusals = through_each(*operation, body)
        assert (refusals, refusals[0]["error"]["code"]) == ([refusals[0]] * 4, code)


def test_a_token_serves_its_own_arguments_once_and_an_idempotency_key_a_whole_write(agent):
    confirming = {"confirm_token": agent.call("create_evaluator", **rule("once"))["preview"]["confirm_token"]}
    assert agent.refusal("create_evaluator", **rule("other"), **confirming)["code"] == "arguments_changed"
    assert (
        agent.refusal("create_evaluator", **rule("once"), confirm_token="")["code"] == "confirm_token_invalid"
    )
    with ThreadPoolExecutor(4) as pool:
        rivals = pool.map(lambda _: agent.call("create_evaluator", **rule("once"), **confirming), range(4))
        assert [each["receipt"]["version"] for each in rivals] == [1] * 4
    again = [agent.write("create_evaluator", **rule("once"), idempotency_key="k") for _ in range(2)]
    assert [each["version"] for each in again] == [2, 2]
    assert agent.refusal("create_evaluator", **rule("else"), idempotency_key="k")["code"] == (
        "idempotency_conflict"
    )


def test_only_a_persons_own_login_records_a_judgment(served, token, agent, bridged, person):
    for machine in (agent, bridged):
        assert machine.refusal("submit_annotation", **JUDGMENT)["code"] == "human_session_required"
        assert "human_session_required" in machine.tools()["submit_annotation"].description
    assert agent.call("list_annotations", metric_name="helpful")["annotations"] == []

    receipt = person.write("submit_annotation", **JUDGMENT)
    assert receipt["proof_url"] == agent.call("get_run", run_id=CLEAN)["proof_url"]
    assert agent.call("list_annotations", metric_name="helpful")["annotations"] == [receipt["annotation"]]
    (entry,) = rest(served, token, "GET", "/audit-entries", params={"limit": 1}).json()["entries"]
    assert (entry["operation"], entry["channel"]) == ("submit_annotation", "mcp")


def test_a_browsers_cookie_is_no_credential(served):
    with httpx.Client(base_url=served.url, **DIRECT) as browser:
        browser.get("/accounts/login/")
        form = {"login": "support@example.com", "password": PASSWORD}
        browser.post("/accounts/login/", data=form | {"csrfmiddlewaretoken": browser.cookies["csrftoken"]})
        assert browser.get("/api/v1/runs").status_code == 200
        answer = browser.post("/mcp", json=PING, headers={"X-CSRFToken": browser.cookies["csrftoken"]})
    assert turned_away(answer) == (401, "unauthenticated")
    assert f'resource_metadata="{served.url}/.well-known/' in answer.headers["WWW-Authenticate"]


def test_the_bridge_takes_nothing_but_a_key(served, token):
    for secret, advice in [("", "never used"), (token, "never used"), ("rp_unknown", "not known here")]:
        done = served.run("mcp", REPLAYPROOF_API_KEY=secret)
        assert (done.returncode, done.stdout) == (2, "")
        assert advice in " ".join(done.stderr.split())


def test_a_blind_reviewer_reads_no_score_until_labelling(served, token, agent, person):
    write = partial(write_over_rest, served, token)
    record(served, *turn(7))
    about = {"subject_ref": run_id(7)}
    agent.write("create_evaluator", **rule())
    agent.write("evaluate_subject", evaluator=exact(), **about)
    write("/review/rubrics", rubric())
    fill = {"filter": {"run_ids": [run_id(7)]}}
    queue = write(
        "/review/queues", {"name": "Blind", "rubric": {"rubric_id": "quality", "version": 1}, "fill": fill}
    )
    write(f"/review/queues/{queue['queue_id']}/leases", {})

    def seen(caller):
        passed = caller.call("list_runs", scored_by="says_yes@1", score="passed")["runs"]
        return len(caller.call("list_evaluation_results", **about)["results"]), len(passed)

    assert (seen(agent), seen(person)) == ((1, 1), (0, 0))
    assert person.refusal("evaluate_subject", evaluator=exact(), **about)["code"] == "blind_review_pending"
    items = f"/review/queues/{queue['queue_id']}/items"
    (item,) = rest(served, token, "GET", items).json()["items"]
    write(f"/review/items/{item['item_id']}/judgments", {"answers": {"says_yes": "pass"}})
    assert seen(person) == (1, 1)


def test_from_runs_to_a_dataset_an_experiment_a_replay_and_a_gate(served, agent):
    record(served, *turn(11, session="release"))
    these, version = {"session_id": "release"}, exact("released")
    agent.write("create_evaluator", **rule("released"))
    agent.write("add_dataset_cases", dataset_id="cases", filter=these)
    dataset = {"dataset_id": "cases", "version": agent.write("freeze_dataset", dataset_id="cases")["version"]}
    (case,) = agent.call("list_dataset_cases", **dataset)["cases"]

    variants = [{"name": "now", "runs": [{"case_id": case["case_id"], "run_id": run_id(11)}]}]
    agent.write(
        "create_experiment", experiment_id="e", dataset=dataset, variants=variants, evaluators=[version]
    )
    replay = {"replay_id": agent.write("create_replay", suite=dataset)["replay_id"]}
    eventually(lambda: agent.call("get_experiment", experiment_id="e")["status"] == "done")
    eventually(lambda: agent.call("get_replay", **replay)["finished_at"])
    (trial,) = agent.call("list_replay_trials", **replay)["trials"]
    assert trial["status"] == "passed"

    assert "evaluator:ID@VERSION" in agent.tools()["create_gate"].description
    condition = {"kind": "threshold", "metric": "evaluator:released@1", "at_least": 1}
    agent.write("create_gate", gate_id="ship", conditions=[condition])
    decision = agent.write("check_gate", gate_id="ship", candidate={"experiment_id": "e", "variant": "now"})
    assert (decision["outcome"], decision["proof_url"].startswith(served.url)) == ("pass", True)


def test_a_long_run_comes_whole_in_bounded_pieces(served, bridged):
    calls = [tool(n, "read", {"page": n}, f"{n} é" * 200, trace=20, parent=1) for n in range(2, 60)]
    record(served, root(1, "Summarise.", "雪" * 30_000, trace=20), *calls)
    pieces = []

    def ask(part):
        piece = bridged.call("get_run", run_id=run_id(20), part=part)
        pieces.append((json_size(piece), piece["proof_url"]))
        return piece

    whole = served.get(f"/runs/{run_id(20)}")
    assert put_together(ask) == whole
    assert len(pieces) > 3 and max(pieces)[0] <= MOST_BYTES
    assert {link for _, link in pieces} == {whole["proof_url"]}

    (part,) = [each["part"] for each in ask(None)["shortened"] if each["path"] == "/tool_calls"]
    record(served, tool(60, "late", trace=20, parent=1))
    assert bridged.refusal("get_run", run_id=run_id(20), part=part)["code"] == "part_changed"


def test_a_long_list_comes_in_shorter_pages_that_skip_nothing(served, agent):
    record(served, *(span for n in range(100, 180) for span in turn(n, "Why? " * 100, user="many")))
    found, cursor, pages = [], None, 0
    while cursor or not pages:
        page = agent.call("list_runs", user_id="many", limit=1000, cursor=cursor)
        assert json_size(page) <= MOST_BYTES and "shortened" not in page
        found, cursor, pages = found + page["runs"], page["pagination"]["next_cursor"], pages + 1
    assert pages > 1 and found == served.get("/runs", user_id="many", limit=1000)["runs"]


@pytest.mark.parametrize(
    "name, arguments, code, advice",
    [
        ("get_runs", {}, "not_found", "get_run"),
        ("create_key", {}, "not_found", "REST API"),
        ("get_run", {}, "invalid_argument", "run_id"),
        ("get_run", {"run_id": "\0"}, "invalid_argument", "NUL"),
        ("get_run", {"run_id": CLEAN, "part": "more"}, "invalid_argument", "shortened"),
        ("list_runs", {"limt": 1}, "invalid_argument", "limit"),
        ("list_runs", {"project_id": "other"}, "not_found", "no such project"),
        ("create_evaluator", rule() | {"confirm_token": True}, "invalid_argument", "confirm_token"),
    ],
)
def test_a_mistake_is_a_tool_error_that_says_what_to_do(agent, name, arguments, code, advice):
    refusal = agent.refusal(name, **arguments)
    assert refusal["code"] == code and advice in refusal["message"]


def test_a_bad_request_is_turned_away_before_any_tool(served, key):
    assert post(served, key).status_code == post(served, key, Origin=served.url).status_code == 200
    assert turned_away(post(served, key, Origin="https://elsewhere.example")) == (403, "origin_not_allowed")
    assert turned_away(post(served, key, Host="elsewhere.example")) == (400, "host_not_allowed")
    assert turned_away(post(served, key, " " * (2**21 + 1))) == (413, "too_large")
    for body in ["", "{", "[]", "null", "[" * 100_000, '{"params": {"arguments": 1}}']:
        assert post(served, key, body).status_code == 400
    assert httpx.get(f"{served.url}/mcp", headers={"X-API-Key": key}, **DIRECT).status_code == 405


def test_the_address_may_end_in_a_slash(served, key):
    with at_url(f"{served.url}/mcp/", {"X-API-Key": key}) as agent:
        assert agent.call("get_run", run_id=CLEAN)["run_id"] == CLEAN


@pytest.mark.parametrize("revision", ["2025-03-26", "2025-06-18"])
def test_an_older_client_keeps_its_revision_and_needs_no_session(served, key, revision):
    hello = {"protocolVersion": revision, "capabilities": {}, "clientInfo": {"name": "old", "version": "1"}}
    greeted = post(served, key, PING | {"method": "initialize", "params": hello})
    assert greeted.json()["result"]["protocolVersion"] == revision
    reading = PING | {"method": "tools/call", "params": {"name": "get_run", "arguments": {"run_id": CLEAN}}}
    (text,) = post(served, key, reading, **{"MCP-Protocol-Version": revision}).json()["result"]["content"]
    assert json.loads(text["text"]) == served.get(f"/runs/{CLEAN}")
    assert post(served, key, [reading]).status_code == 400


def test_the_client_is_told_why_its_key_is_refused(served):
    with (
        pytest.RaisesGroup(
            pytest.RaisesExc(MCPError, match="key_invalid: .*copied whole"),
            flatten_subgroups=True,
            allow_unwrapped=True,
        ),
        over_http(served, "rp_unknown"),
    ):
        pass


# Last, since the person stays in both.
def test_a_person_in_two_projects_names_one(served, token, person):
    served.json("admin", "create-project", "second")
    served.json("admin", "create-user", "support@example.com", "--project", "second", "--role", "viewer")
    refusal = person.refusal("list_runs")
    assert refusal["code"] == "project_required" and "project_id" in refusal["message"]
    assert set(person.tools()) == set(DESCRIPTIONS)
    assert person.call("list_runs", project_id="support")["runs"]
    assert person.call("list_runs", project_id="second")["runs"] == []
    assert person.refusal("create_evaluator", **rule(), project_id="second")["code"] == "scope_missing"
    assert "Traceback" not in served.log
