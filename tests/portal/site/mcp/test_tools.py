"""Every tool, in this process."""

import json
import re
from dataclasses import replace

import pytest
from jsonschema import Draft202012Validator

from portal.core.actors import ActorKind, Channel, person_actor
from portal.core.models import Membership
from portal.core.registry.operation import OPERATIONS
from portal.core.scopes import Scope
from portal.site.management.commands.operations_table import operations_table
from portal.site.mcp import tools as mcp_tools
from portal.site.mcp.server import tools_for
from portal.site.mcp.tools import call_tool, control_arguments
from portal.site.mcp.truncation import MOST_BYTES
from replayproof.common.refusals import Refusal
from tests.portal.traces.expectations import ROOT
from tests.support.requests import READS, call, everything_stored, examples, rule

# Each shows a stored run, or a score or a label of one.
ABOUT_RUNS = {
    "evaluate_subject",
    "get_conversation",
    "get_run",
    "list_annotations",
    "list_evaluation_results",
    "list_replay_trials",
    "list_runs",
    "submit_annotation",
}


@pytest.fixture
def admin(team):
    membership = Membership.of(team.project).get(user=team.people["admin"])
    return person_actor(membership, Channel.MCP, "http://testserver")


def test_each_tool_fits_its_schemas_and_hints_and_answers_as_rest_does(team, admin):
    given, session, answers = examples(team), team.session(), {}
    for tool in tools_for(admin):
        arguments, name = given[tool.name], tool.name
        Draft202012Validator.check_schema(tool.input_schema)
        Draft202012Validator(tool.input_schema).validate(arguments)
        over_rest = call(session, name, arguments).json()
        answer = call_tool(name, admin, arguments)
        Draft202012Validator(tool.output_schema).validate(answer)
        assert tool.annotations.read_only_hint == (name in READS)
        if name in READS:
            assert answer == over_rest, name
        else:
            assert answer["preview"]["details"] == over_rest["structuredContent"]["preview"]["details"]
            answer = call_tool(name, admin, arguments | {"confirm_token": answer["preview"]["confirm_token"]})
            Draft202012Validator(tool.output_schema).validate(answer)
        answers[name] = json.dumps(answer)
    assert set(answers) == set(mcp_tools.DESCRIPTIONS)
    assert {name for name in ABOUT_RUNS if '"proof_url": "http://testserver/' not in answers[name]} == set()
    assert "job_id" in answers["list_evaluation_jobs"] and "http" not in answers["list_evaluation_jobs"]


def test_each_tool_needs_its_mcp_scope_and_each_of_its_own(team, admin):
    before = everything_stored(team.project)
    for name in mcp_tools.DESCRIPTIONS:
        for scope in [*OPERATIONS[name].scopes, Scope.MCP_READ if name in READS else Scope.MCP_WRITE]:
            with pytest.raises(Refusal, match=f"lacks {scope}\\.") as refused:
                call_tool(name, replace(admin, scopes=admin.scopes - {scope}), {})
            assert refused.value.code == "scope_missing"
    assert everything_stored(team.project) == before


def test_a_key_is_listed_what_it_may_use_and_told_why_not_the_rest_of_the_seven(admin):
    reader = replace(admin, kind=ActorKind.KEY, scopes=frozenset({Scope.TRACES_READ, Scope.MCP_READ}))
    listed = {tool.name: tool.description for tool in tools_for(reader)}
    assert set(listed) - mcp_tools.ALWAYS_LISTED == {"list_runs", "get_run", "get_conversation"}
    assert "lacks evals:write, mcp:write" in listed["create_evaluator"]


def test_a_previews_part_left_in_the_confirmation_does_not_hide_the_receipt(admin):
    token = call_tool("create_evaluator", admin, rule())["preview"]["confirm_token"]
    answer = call_tool("create_evaluator", admin, rule() | {"confirm_token": token, "part": "0.5-00000000"})
    assert answer["receipt"]["version"] == 1


def test_the_list_stays_small_and_names_only_tools_that_exist(admin):
    tools = list(tools_for(admin))
    read_by_a_model = json.dumps([(tool.name, tool.description, tool.input_schema) for tool in tools])
    assert len(tools) <= 32 and len(read_by_a_model) < MOST_BYTES
    assert "$ref" not in read_by_a_model
    named = set(
        re.findall(r"\b(?:list|get|create|freeze|upsert)_\w+", " ".join(mcp_tools.DESCRIPTIONS.values()))
    )
    assert named | mcp_tools.ALWAYS_LISTED | mcp_tools.DESTRUCTIVE | mcp_tools.OPEN_WORLD <= set(
        mcp_tools.DESCRIPTIONS
    )
    assert {tool.name for tool in tools if tool.annotations.destructive_hint} == mcp_tools.DESTRUCTIVE
    for operation in map(OPERATIONS.get, mcp_tools.DESCRIPTIONS):
        assert not {*control_arguments(operation), "shortened", "error"} & {
            *operation.input.model_fields,
            *operation.output.model_fields,
        }


def test_the_table_of_operations_is_current():
    stored = (ROOT / "docs" / "reference" / "operations.md").read_text()
    assert stored == operations_table(), "Run: make catalogue"
    assert set(re.findall(r"^\| ([a-z_]+) \|", stored, re.M)) == set(OPERATIONS)
    assert "| `POST /evaluation/evaluate` | `evals:write` | `evals evaluate` | `evaluate_subject` |" in stored


def test_the_manual_names_every_tool():
    table = (ROOT / "docs" / "reference" / "mcp.md").read_text().partition("| Area |")[2].partition("\n\n")[0]
    assert sorted(re.findall(r"`(\w+)`", table)) == sorted(mcp_tools.DESCRIPTIONS)
