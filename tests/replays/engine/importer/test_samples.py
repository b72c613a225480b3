import json
import random
import shutil
from pathlib import Path

import pytest

from replays.engine.scenes.folders import FILES, scene_folders
from replays.engine.scenes.production import ToolsFile, read_observations, read_production
from tests.portal.traces.expectations import DATA, HELPDESK_FILES, ROOT, plain_bytes
from tests.replays.engine.importer.workspace import everything, scene_in, stored

TRUTHS = [DATA / "helpdesk" / "truth.json", DATA / "helpdesk" / "responses-api.truth.json.gz"]
TAU_BENCH = ROOT.parent / "shared" / "data" / "tau-bench" / "gpt-4o-airline.json.gz"
CHECKS = {
    "late-security-ticket-dana": "avoids_the_complaint",
    "ticket-service-error": "handles_the_tool_error",
}


@pytest.mark.parametrize(("path", "truth_path"), list(zip(HELPDESK_FILES, TRUTHS, strict=True)))
def test_the_help_desk_gives_its_truth_in_any_line_order(here, path, truth_path):
    truth = json.loads(plain_bytes(truth_path))
    report = here.json("import", "--offline", path)
    assert (report["conversations"], report["tool_calls"]) == (16, 68)
    assert ["dropped attributes" in warning for warning in report["warnings"]] == [True]
    folders = {tuple(stored(folder, "provenance.json")["trace_ids"]): folder for folder in here.folders}
    assert len(folders) == 16
    effects = {name: effect for effect in ("read", "write") for name in truth["tools"][f"{effect}s"]}
    toolbox = ToolsFile(Path())
    for expected in truth["conversations"]:
        folder = folders[tuple(expected["trace_ids"])]
        assert {file.name for file in folder.iterdir()} == set(FILES)
        assert stored(folder, "provenance.json")["session_id"] == expected["session_id"]
        assert [(c.tool, c.arguments, c.result, bool(c.error)) for c in read_observations(folder)] == [
            (c["tool"], c["arguments"], c["result"], c["error"]) for c in expected["tool_calls"]
        ]
        scene, production = scene_in(folder), read_production(folder)
        assert {tool.name: tool.effect for tool in scene.tools} == effects
        assert [check.name for check in scene.checks] == [
            CHECKS.get(expected["id"], "resolves_the_request"),
            "same_writes",
        ]
        said = [
            text.replace("PRN-4F-EAST", "[what the agent named]") for text in expected["employee_messages"]
        ]
        if len(said) == 1:
            assert (scene.task, scene.customer, scene.agent.input) == (said[0], None, "once")
        else:
            assert [scene.customer.goal, *scene.customer.facts] == said
        assert scene.user_id == production.runs[0].user_id
        assert len(production.model_calls) == sum(run.model_calls for run in production.runs)
        last = production.model_calls[-1]
        assert [m["content"] for m in last["messages"] if m["role"] == "user"] == expected[
            "employee_messages"
        ]
        assert last["answer"][-1]["content"] == expected["agent_replies"][-1]
        # Only the Responses shape records which tools were on offer.
        offered = last["tools"] and {toolbox.definitions[each].name for each in last["tools"]}
        assert offered == (effects.keys() if "responses" in path.name else None)
    assert sum(len(read_observations(each)) for each in scene_folders(Path())) == 68
    assert all(tool.description and tool.parameters for tool in toolbox.current().values())
    first = everything()
    assert [path.name for path, data in first.items() if b"Find IT help articles" in data] == ["tools.json"]

    shutil.rmtree("scenes")
    lines = plain_bytes(path).decode().rstrip("\n").split("\n")
    random.Random(5).shuffle(lines)
    here.imports(lines)
    assert everything() == first


@pytest.mark.slow
@pytest.mark.skipif(not TAU_BENCH.exists(), reason="tau-bench is not beside the project")
def test_each_tau_bench_transcript_is_a_test(here):
    report = here.json("import", "--offline", TAU_BENCH, "--messages-key", "traj")
    assert len(here.folders) == 200
    assert sum(len(read_observations(folder)) for folder in here.folders) == 1164
    reads = {tool["name"].split("_")[0] for tool in report["tools"] if tool["effect"] == "read"}
    assert (len(report["tools"]), reads, report["warnings"]) == (
        14,
        {"calculate", "get", "list", "search"},
        [],
    )
