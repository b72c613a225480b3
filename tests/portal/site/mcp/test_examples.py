"""The manual's examples of the API and MCP, and the requests that the contract fixes, against `serve`."""

import json
import re
import shlex
import shutil
import subprocess
import sys
import tomllib
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path

import httpx
import pytest

from tests.evals.results.test_first_score import EVALUATION, EVALUATOR, EXACT, RUN
from tests.portal.site.mcp.clients import at_url, by_command, login_token, new_key, over_http, record, rest
from tests.portal.traces.expectations import ROOT
from tests.portal.traces.spans import turn
from tests.support.needs import need
from tests.support.portal import DIRECT
from tests.support.requests import READS, rule

EXAMPLES = [
    pytest.param(language, text, id=f"{page}-{number}-{language}")
    for page in ("reference/api", "reference/mcp", "how-to/connect-an-mcp-client")
    for number, (language, text) in enumerate(
        re.findall(r"^```(\w*)\n(.*?)^```", (ROOT / "docs" / f"{page}.md").read_text(), re.M | re.S), 1
    )
]


@pytest.fixture(scope="module")
def reader(served):
    record(served, *turn(int(RUN, 16)))
    return Reader(served)


class Reader:
    """Follows the manual, on a portal with one run. What an example cannot do here fails the test."""

    def __init__(self, portal):
        self.portal, self.new_key = portal, partial(new_key, portal, login_token(portal))
        self.key = self.new_key()
        path = f"{Path(portal.command).parent}:{portal.env['PATH']}"
        self.env = portal.env | {"PATH": path, "RUN_ID": RUN, "REPLAYPROOF_API_KEY": self.key}

    def follow(self, language, text):
        text = text.replace("http://127.0.0.1:8000", self.portal.url)
        getattr(self, language)(text)

    def run(self, *command):
        options = {"env": self.env, "cwd": self.portal.folder, "timeout": 120}
        done = subprocess.run(command, capture_output=True, text=True, **options)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def sh(self, text):
        if text.startswith("claude mcp add --transport http replayproof "):
            *_, url, flag, header = shlex.split(text)
            assert flag == "--header"
            self.connect({"url": url, "headers": dict([header.split(": ")])})
        elif text.startswith("replayproof admin create-key"):
            secret = re.search(r"rp_\S{20,}", self.run("sh", "-c", text))[0]
            self.connect({"url": f"{self.portal.url}/mcp", "headers": {"X-API-Key": secret}})
        else:
            need(shutil.which("curl") and shutil.which("jq"), "curl and jq")
            printed = self.run("bash", "-euo", "pipefail", "-c", text)
            assert json.loads(printed[printed.rindex("{") :])["numeric_value"] == 1

    def python(self, text):
        assert self.run(sys.executable, "-c", text) == self.portal.get(f"/runs/{RUN}")["proof_url"] + "\n"

    def toml(self, text):
        server = tomllib.loads(text)["mcp_servers"]["replayproof"]
        self.connect(
            server | {"headers": {"Authorization": f"Bearer {self.env[server['bearer_token_env_var']]}"}}
        )

    def json(self, text):
        match json.loads(text.replace("RUN_ID", RUN)):
            case {"mcpServers": {"replayproof": server}} | {"servers": {"replayproof": server}}:
                self.connect(server)
            case [*calls]:
                with over_http(self.portal, self.key) as agent:
                    for each in calls:
                        do = agent.call if each["name"] in READS else agent.write
                        answer = do(each["name"], **each["arguments"])
                assert [result["numeric_value"] for result in answer["results"]] == [1]
            case {"error": shown}:
                with over_http(self.portal, self.new_key("evals:write,mcp:read")) as agent:
                    assert agent.refusal("create_evaluator", **rule()) == shown
            case {"structuredContent": _} as shown:
                answer = rest(self.portal, self.key, "POST", "/evaluation/evaluators", json=rule())
                assert_has_fields(answer.json(), shown)
            case shown:
                assert self.portal.get("/runs", session_id="none").items() >= shown.items()

    def connect(self, server):
        """As the client that these settings are for would."""
        filled = json.dumps(server)
        for blank in ("$REPLAYPROOF_API_KEY", "${env:REPLAYPROOF_API_KEY}", "${input:key}", "rp_..."):
            filled = filled.replace(blank, self.key)
        server = json.loads(filled)
        if "url" in server:
            connection = at_url(server["url"], server["headers"])
        else:
            machine = {name: self.env[name] for name in ("PATH", "NO_PROXY", "REPLAYPROOF_CONFIG_DIR")}
            connection = by_command(server["command"], server["args"], machine | server["env"])
        with connection as agent:
            assert [run["run_id"] for run in agent.call("list_runs")["runs"]] == [RUN]


def assert_has_fields(answer, shown):
    for name, value in shown.items():
        assert type(answer[name]) is type(value)
        if isinstance(value, dict):
            assert_has_fields(answer[name], value)


@pytest.mark.parametrize("language, text", EXAMPLES)
def test_each_documented_example_runs(reader, language, text):
    reader.follow(language, text)


def test_the_first_score_guide_from_its_first_step_to_its_jobs(served, reader):
    headers = {"X-Anectico-API-Key": reader.new_key("evals:read,evals:write")}
    rule_id = "00000000-0000-4000-8000-000000000010"
    sampling = {"evaluator": EXACT, "subject_kind": "SUBJECT_KIND_AGENT_RUN", "rule_id": rule_id}
    sampling |= {"sampling_rate": 0.1, "per_tick_limit": 50, "enabled": True}
    with httpx.Client(base_url=f"{served.url}/api/v1/evaluation", headers=headers, **DIRECT) as api:
        for method, route, body in [
            ("POST", "/evaluators", EVALUATOR),
            ("POST", "/evaluate", EVALUATION),
            ("PUT", "/sampling-rules", sampling),
        ]:
            token = api.request(method, route, json=body).json()["structuredContent"]["preview"][
                "confirm_token"
            ]
            api.request(method, route, json=body, params={"confirm_token": token}).raise_for_status()
        (result,) = api.get("/results", params={"subject_ref": RUN, **EXACT}).json()["results"]
    assert result["numeric_value"] == 1 and result["provenance"].items() >= EVALUATION.items()

    now = datetime.now(UTC)
    window = {"from": (now - timedelta(days=16)).isoformat(), "to": now.isoformat()}
    flags = "--project", "support", "--rule", rule_id, "--from", window["from"], "--to", window["to"]
    with over_http(served, reader.new_key("evals:read,evals:write,mcp:read,mcp:write")) as agent:
        assert agent.write("evaluate_subject", **EVALUATION) == {"result": result, "reused": True}
        (listed,) = agent.call("list_eval_sampling_rules")["rules"]
        assert (listed["rule_id"], listed["budget_origin"]["origin"]) == (rule_id, result["origin"])
        assert not agent.write("upsert_eval_sampling_rule", **sampling | {"enabled": False})["active"]
        jobs = agent.call("list_evaluation_jobs", project_id="support", rule_id=rule_id, limit=100, **window)
    assert jobs == served.json("evals", "jobs", *flags, "--limit", 100)
