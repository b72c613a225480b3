from pathlib import Path

import pytest

from evals.datasets import cases as dataset_cases
from evals.datasets.cases import case_hash
from evals.datasets.versions import freeze, get_or_create_dataset
from evals.models import DraftCase
from replayproof.common.refusals import Refusal
from replays.engine.trials.loaded_scenes import SceneLoader
from replays.engine.trials.sandbox import check_replayable
from replays.models import Suite
from replays.suites import dataset_scenes
from replays.suites.versions import SuiteRef, bundle_of, describe_suite, resolve_suite
from tests.portal.traces import spans
from tests.replays.engine.importer.workspace import everything, otlp, scene_in, stored
from tests.replays.engine.trials.agents import agent
from tests.support.pages import words

FIRST = spans.turn(1, "One", "Go on.", session="s")
SECOND = spans.turn(2, "Two", "Done.", history=[("One", "Go on.")], session="s", at=90)
REF = SuiteRef(dataset_id="golden", version=1)


def frozen(team, **cases):
    """`runs` gives a case's evidence, as each run's spans."""
    dataset, rows = get_or_create_dataset(team.operator, "golden"), []
    for case_id, fields in cases.items():
        runs = fields.pop("runs", ())
        row = DraftCase(project=team.project, dataset=dataset, case_id=case_id, **fields)
        if traces := [(run[0].trace_id.hex(), spans.request(*run).SerializeToString()) for run in runs]:
            digest = row.evidence_digest = dataset_cases.traces_digest(traces)
            row.evidence_id = dataset_cases.store_evidence(
                team.project, {digest: dataset_cases.pack_traces(traces)}
            )[digest]
        row.content_hash = case_hash(row)
        rows.append(row)
    freeze(team.operator, dataset, rows)


def by_case(here):
    return {stored(folder, "provenance.json")["case_id"]: folder for folder in here.folders}


def test_a_case_becomes_the_scene_that_import_makes(team, here, monkeypatch):
    here.imports([otlp(*FIRST), otlp(*SECOND)])
    imported = everything()
    frozen(team, talk={"runs": [FIRST, SECOND]})
    monkeypatch.chdir(here.outside)
    bundle_of(resolve_suite(team.operator, REF)).write(Path())
    assert [path.name for path, data in imported.items() if path.read_bytes() != data] == ["provenance.json"]
    assert check_replayable(SceneLoader(Path()).read(here.folder))[0].passed


def test_each_case_has_a_scene_or_a_reason(team, here):
    calls = [{"tool": "get_order", "arguments": {"order_id": 7}}]
    frozen(
        team,
        talk={"runs": [FIRST, SECOND], "expected_calls": calls, "expected_output": "It is late."},
        same_start={"runs": [FIRST], "expected_calls": []},
        typed={"input": "Where is 7?"},
        bare={},
        idle={"runs": [[spans.span(1, trace=7)]]},
        wordy={"input": "Hi", "expected_output": "long " * 20_000},
    )
    scenes, left_out = describe_suite(team.project, REF)
    assert (str(REF), scenes, set(left_out)) == ("dataset golden version 1", 3, {"bare", "idle", "wordy"})
    assert not Suite.of(team.project).exists()
    suite = resolve_suite(team.operator, REF)
    assert (resolve_suite(team.operator, REF), set(suite.left_out)) == (suite, {"bare", "idle", "wordy"})
    bundle_of(suite).write(Path())
    folders = by_case(here)
    production = {
        case: {check["name"]: check["status"] for check in stored(folder, "production.json")["checks"]}
        for case, folder in folders.items()
    }
    assert production == {
        "talk": {"expected_calls": "failed", "expected_output": "not_graded"},
        "same_start": {"expected_calls": "passed"},
        "typed": {"resolves_the_request": "not_graded"},
    }
    assert scene_in(folders["typed"]).task == "Where is 7?"
    page = team.browser().get("/p/support/suites/scenes/?dataset_id=golden")
    assert "bare : It has neither a recorded run nor an input." in words(page)


def test_a_version_with_nothing_to_replay_or_too_much_is_refused(team, monkeypatch):
    frozen(team, bare={})
    with pytest.raises(Refusal, match="neither a recorded run nor an input"):
        describe_suite(team.project, REF)
    frozen(team, one={"runs": [FIRST]})
    monkeypatch.setattr(dataset_scenes, "MAX_EVIDENCE_BYTES", 10)
    with pytest.raises(Refusal, match="MiB of traces"):
        describe_suite(team.project, SuiteRef(dataset_id="golden", version=2))
    monkeypatch.setattr(dataset_scenes, "MAX_CASES", 0)
    with pytest.raises(Refusal, match="up to 0 cases"):
        describe_suite(team.project, REF)


def test_a_reader_pulls_a_dataset_and_runs_it_at_once(team, here, use_key):
    refunds = [{"tool": "send_refund"}]
    frozen(
        team,
        typed={"input": "Refund 7", "expected_calls": refunds},
        talk={"runs": [FIRST], "expected_calls": []},
        bare={},
    )
    use_key("evals:read", "traces:read")
    assert here.json("pull", "--dataset", "golden")["warnings"][0].startswith("Case bare has no scene")
    assert not Suite.of(team.project).exists()
    run = here.json("run", "--trials", 1, "--agent", agent("entry(lambda text: send_refund(7))"), code=1)
    folders = by_case(here)
    statuses = {test["name"]: test["status"] for test in run["tests"]}
    assert statuses == {folders["typed"].name: "passed", folders["talk"].name: "failed"}
    use_key()
    assert here.json("scenes", "upload")["scene_count"] == 2
    assert here.imports([otlp(*FIRST)])["scenes"][0]["status"] == "kept"
