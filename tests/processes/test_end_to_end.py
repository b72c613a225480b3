"""The thin path that `make test` keeps: the command, a server, its workers and an agent, all real."""

import json

import pytest

from tests.portal.traces.spans import as_json, request, run_id, turn
from tests.replays.engine.importer.workspace import chat
from tests.replays.engine.trials.agents import agent, set_scene
from tests.replays.executions.replayer import DECLINES, NO_REFUND, REFUNDS
from tests.support.portal import eventually

pytestmark = pytest.mark.quick

NO_ERRORS = '{"assertions": [{"field": "run.error_steps", "op": "lte", "number": 0}]}'
REFUND = chat("Refund order A-1", ("send_refund", {"order_id": "A-1"}, "refunded"), "Done")


def test_a_served_portal_takes_a_trace_and_its_workers_score_it(served):
    (served.folder / "trace.json").write_bytes(as_json(request(*turn(1))))
    served.json("traces", "upload", "trace.json")
    named = "--evaluator-id", "clean"
    served.write(
        "evals", "evaluators", "create", *named, "--kind", "deterministic", "--config-json", NO_ERRORS
    )
    served.write("evals", "backfills", "create", *named, "--version", 1)
    [result] = eventually(lambda: served.get("/evaluation/results", evaluator_id="clean")["results"])
    assert (result["provenance"]["subject_ref"], result["numeric_value"]) == (run_id(1), 1)
    assert "Traceback" not in served.log


def test_an_imported_scene_passes_one_agent_and_fails_another(command):
    (command.folder / "chat.jsonl").write_text(json.dumps(REFUND))
    [scene] = command.json("import", "--offline", "chat.jsonl")["scenes"]
    set_scene(command.folder / scene["path"], checks=[NO_REFUND])

    def exit_code(code):
        return command.run(
            "run", "--agent", agent(code, str(command.folder / "agent.py")), "--trials", 1
        ).returncode

    assert [exit_code(DECLINES), exit_code(REFUNDS)] == [0, 1]
