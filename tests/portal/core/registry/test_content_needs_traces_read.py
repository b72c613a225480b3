"""Without `traces:read`, a preview is the same whatever the traces hold, and no answer quotes them."""

import json
import re
from types import NoneType
from typing import get_args, get_origin

import pytest
from django.db import transaction
from pydantic import BaseModel

from portal.core.actors import ActorKind
from portal.core.models import AuditEntry
from portal.core.registry.operation import OPERATIONS
from portal.core.scopes import KEY_SCOPES, Scope
from tests.portal.traces.spans import agent, run_id, tool
from tests.support.judge_setup import judge, open_for_judging, sampling
from tests.support.requests import READS, WRITES, call, exact, examples, rule, token_of
from tests.support.team import refusal, work

ALL_BUT_READING = KEY_SCOPES.keys() - {Scope.TRACES_READ}
# The first is what every request below asks about.
GUESSED, OTHER = "kumquat", "persimmon-and-more"
FILTERS = {
    "q": GUESSED,
    "tool": f"find_{GUESSED}",
    "attributes": {"fruit": GUESSED},
    "user_id": f"{GUESSED}-user",
    "status": "AGENT_RUN_STATUS_FAILED",
}
RUN, COPIED = run_id(501), {"dataset_id": "copied"}
CALL = {"tool": "lookup", "arguments": {"word": GUESSED}}
WHOLE = {"subject_kind": "SUBJECT_KIND_CONVERSATION"}
NEVER = {"kind": "write", "must": "never", **CALL}


def open_to_such_a_key(names):
    return [
        name
        for name in names
        if ActorKind.KEY in OPERATIONS[name].actor_kinds and set(OPERATIONS[name].scopes) <= ALL_BUT_READING
    ]


def trajectory(**config):
    return {"evaluator_id": "calls", "kind": "EVALUATOR_KIND_TRAJECTORY", "config_json": json.dumps(config)}


def experiment(name, attribute):
    variants = [{"name": "all", "filter": {}}]
    return {"experiment_id": name, "case_attribute": attribute, "variants": variants, "evaluators": [exact()]}


# Guesses that are no filter, so `with_filters` cannot make them.
GUESSES = [
    ("create_evaluator", rule("guess", "run.input", value=GUESSED)),
    ("create_evaluator", rule("guess", "run.tool_calls", value=f"find_{GUESSED}")),
    ("create_evaluator", rule("guess", "run.tool_calls", "not_contains", f"find_{GUESSED}s")),
    ("create_evaluator", trajectory(forbid=[CALL])),
    ("create_evaluator", judge("another_judge")),
    ("evaluate_subject", {"evaluator": exact(), "subject_ref": RUN}),
    ("evaluate_subject", {"evaluator": exact("helpful"), "subject_ref": RUN}),
    ("create_backfill", {"evaluator": exact("helpful"), "filter": {"run_ids": [RUN]}}),
    ("evaluate_subject", {"evaluator": exact(), "subject_ref": f"{GUESSED}-chat", **WHOLE}),
    ("create_backfill", {"evaluator": exact(), **WHOLE}),
    ("upsert_eval_sampling_rule", sampling(lookback_hours=24)),
    ("upsert_eval_sampling_rule", sampling(lookback_hours=24, **WHOLE)),
    ("set_content_policy", {"judge_transfer": {"allow": ["messages"], "redact": [GUESSED]}}),
    ("create_gate", {"gate_id": "guess", "conditions": [NEVER]}),
    ("check_gate", {"gate_id": "never", "candidate": {"production": {}}}),
    ("create_experiment", experiment("guess", f"has_{GUESSED}")),
    ("import_dataset_cases", COPIED | {"content": f"case_id,input\n{RUN},I ate a {GUESSED}\n"}),
    ("update_dataset_case", COPIED | {"case_id": RUN, "expected_output": "Other"}),
    ("remove_dataset_case", COPIED | {"case_id": RUN}),
    ("freeze_dataset", COPIED),
    ("create_replay", {"suite": {"dataset_id": "replayed", "version": 1}}),
    ("erase_user", {"user_id": f"{GUESSED}-user", "reason": "Asked"}),
    ("erase_conversation", {"conversation_id": f"{GUESSED}-chat", "reason": "Asked"}),
]


def fill(team, word):
    """The same run ids, counts and times for either word. The example runs say it too."""
    record = team.record

    def with_word(*spans):
        for pair in (pair for span in spans for pair in span.attributes):
            if pair.key in ("input.value", "output.value") and word == OTHER:
                pair.value.string_value = f"Only {word}"
        return record(*spans)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(team, "record", with_word)
        requests = examples(team)
    said = {"metadata.fruit": word, f"metadata.has_{word}": "1", "user.id": f"{word}-user"}
    failure = f"No {word}" if word == GUESSED else None
    calls = [("lookup", {"word": word}), (f"find_{word}" if word == GUESSED else "find", {})]
    team.record(
        agent(
            1, f"I ate a {word}", f"A {word}? Yes" if failure else word, attributes=said, trace=501, at=999
        ),
        *(tool(n, *each, word, trace=501, parent=1, at=999 + n) for n, each in enumerate(calls, 2)),
        agent(1, failure, word, session=f"{word}-chat", trace=502, error=failure),
        agent(1, "More", word, session=f"{OTHER}-chat", trace=503),
    )
    open_for_judging(team)
    team.do("create_evaluator", **rule())
    team.do("create_gate", gate_id="never", conditions=[NEVER])
    team.do("add_dataset_cases", **COPIED, filter={"run_ids": [RUN]})
    team.do("update_dataset_case", **COPIED, case_id=RUN, expected_output=f"A {word}")
    team.do("add_dataset_cases", dataset_id="replayed", filter={"run_ids": [RUN, run_id(502)]})
    team.do("freeze_dataset", dataset_id="replayed")
    work()
    return requests


def models_in(annotation):
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return [annotation]
    return [model for part in get_args(annotation) if part is not NoneType for model in models_in(part)]


def with_filters(model, given):
    """The request again for each content filter, at each place where its input takes one."""
    if {"tool", "attributes"} <= model.model_fields.keys():
        yield from ({name: value} for name, value in FILTERS.items() if name in model.model_fields)
    for name, field in model.model_fields.items():
        is_list = get_origin(field.annotation) is list
        for inner in models_in(field.annotation)[:1]:
            part = (given.get(name) or [{}])[0] if is_list else given.get(name) or {}
            for changed in with_filters(inner, part):
                yield {key: value for key, value in given.items() if key != "runs"} | {
                    name: [changed] if is_list else changed
                }


def requests_to_try(team, word):
    given = fill(team, word)
    asked = [(name, given[name]) for name in open_to_such_a_key(WRITES)] + GUESSES
    filtered = [(name, each) for name, base in asked for each in with_filters(OPERATIONS[name].input, base)]
    return asked, filtered, given


def comparable(answer):
    text = re.sub(r'"(confirm_token|expires_at)": ?"[^"]*"', "", answer.text)
    return answer.status_code, re.sub(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", "an id", text)


@pytest.mark.slow
def test_no_preview_tells_two_projects_apart_by_their_traces(team, provider, subtests):
    key, reader, outlined, whole = team.api_with(*ALL_BUT_READING), team.api, [], []
    for word in (GUESSED, OTHER):
        with transaction.atomic():
            asked, filtered, _ = requests_to_try(team, word)
            outlined.append([comparable(call(key, *each)) for each in asked + filtered])
            whole.append([comparable(call(reader, *each)) for each in GUESSES])
            transaction.set_rollback(True)
    assert {"create_backfill", "check_gate", "create_experiment", "fill_review_queue"} <= dict(
        filtered
    ).keys()
    for (name, arguments), first, second in zip(asked + filtered, *outlined, strict=True):
        with subtests.test(operation=name, arguments=arguments):
            assert first == second and first[0] == 200
    # Or a guess would show nothing by being the same.
    assert [guess for guess, first, second in zip(GUESSES, *whole, strict=True) if first == second] == []


@pytest.mark.slow
def test_no_receipt_refusal_or_stored_result_quotes_a_trace(team, provider, subtests):
    asked, _, given = requests_to_try(team, OTHER)
    key = team.api_with(*ALL_BUT_READING)
    near = [("create_evaluator", trajectory(forbid=[{"tool": "lookup", "arguments": {"word": OTHER[:-1]}}]))]
    # A judge's call cannot be made inside a transaction that is rolled back.
    for name, arguments in [each for each in asked + near if each[1].get("evaluator") != exact("helpful")]:
        with subtests.test(operation=name), transaction.atomic():
            answer = call(key, name, arguments, confirm_token=token_of(call(key, name, arguments)))
            transaction.set_rollback(True)
            assert OTHER not in answer.text.replace(f"has_{OTHER}", ""), "An attribute's name is no text."
    key.write("/evaluation/experiments", experiment("by_text", "fruit"))
    work()
    replay = {"suite": key.read("/evaluation/experiments/by_text")["dataset"]}
    answer = key.confirm("/replays", replay)
    assert refusal(answer) == (409, "no_scenes") and OTHER not in answer.text
    for name in open_to_such_a_key(READS):
        with subtests.test(operation=name):
            about = {"experiment_id": "by_text"} if "experiment_id" in given[name] else {}
            assert OTHER not in call(key, name, given[name] | about).text


def test_a_refusal_that_depends_on_content_comes_at_the_confirmation_and_is_audited(team):
    team.record(agent(1, "Hello", "Yes"), tool(2, "lookup", {"word": OTHER}, "", parent=1))
    key, route = team.api_with("evals:write"), "/evaluation/evaluators"
    assert "needs traces:read" in key.preview(route, trajectory(forbid=[CALL]))["details"]["effects"][-1]
    assert refusal(key.confirm(route, trajectory(forbid=[CALL]))) == (400, "unseen_prohibition")
    assert AuditEntry.of(team.project).last().summary == "Was refused (unseen_prohibition)."
    assert key.write(route, trajectory(forbid=[{"tool": "lookup"}]))["version"] == 1
    team.record(agent(1, "Hello", "Yes", session="ana", trace=2))
    key.write(route, rule())
    asked = {"evaluator": exact(), **WHOLE}
    assert refusal(key.confirm("/evaluation/evaluate", asked | {"subject_ref": "bob"}))[0] == 404
    assert AuditEntry.of(team.project).last().summary.startswith("Was refused")
    assert key.write("/evaluation/evaluate", asked | {"subject_ref": "ana"})["result"]["numeric_value"] == 1


def test_the_guide_s_four_steps_work_with_the_two_evals_scopes(team):
    team.record(agent(1, "Hello", "Yes"))
    key = team.api_with("evals:read", "evals:write")
    assert key.write("/evaluation/evaluators", rule())["version"] == 1
    key.write("/evaluation/evaluate", {"evaluator": exact(), "subject_ref": run_id(1)})
    (result,) = key.read("/evaluation/results", subject_ref=run_id(1))["results"]
    assert result["numeric_value"] == 1
    assert key.write("/evaluation/sampling-rules", sampling("says_yes"), method="PUT")["active"]


def test_an_outline_s_token_is_still_bound_to_the_state(team):
    key, route = team.api_with("evals:write"), "/evaluation/evaluators"
    token = key.preview(route, rule())["confirm_token"]
    team.do("create_evaluator", **rule())
    assert refusal(key.send(route, rule(), token=token)) == (409, "state_changed")
