"""Small scenes and a small local replay, as a client sends them."""

from replays.engine.files import json_document, json_lines
from replays.engine.yaml_files import dump_yaml
from tests.support.team import MARK
from tests.support.trials import trial_with


def task_scene(task="Is it in?", **changed):
    """The files of a scene that has no recording."""
    checks = [{"name": "no_refund", "trajectory": {"forbid": [{"tool": "send_refund"}]}}]
    inferred = {"grouped_by": "single trace", "checks": {}, "tools": {}, "redacted": False}
    observed = {"model_calls": 0, "tool_calls": 0}
    return {
        "scene.yaml": dump_yaml({"version": 1, "task": task, "checks": checks} | changed),
        "observations.jsonl": json_lines([]),
        "production.jsonl": json_lines([]),
        "provenance.json": json_document(
            {"trace_ids": [], "session_id": None, "observed": observed, "inferred": inferred}
        ),
    }


def local_run(run_id="20261103-090000-ab12", trials=(1, 2), **changed):
    tests = [{"name": "help", "trials": list(trials)}]
    modes = {"agent": "python agent.py", "model_answers": "live", "customer": "recorded"}
    return {"run_id": run_id, **modes, "tests": tests} | changed


def local_trial(number, writes=(), **outcome):
    result, events = trial_with("help", number, writes, **outcome)
    return {"result": result.model_dump(mode="json"), "events": events}


def add_rows(team, number):
    scenes = {f"{MARK}-{each}": task_scene(f"{MARK} {each}") for each in range(number + 1)}
    team.do("upload_suite", suite_id=MARK, scenes=scenes)


def examples(team):
    begun = team.do("begin_replay_upload", **local_run(MARK, name=MARK))
    return {
        "begin_replay_upload": local_run(),
        "download_suite": {"suite_id": MARK},
        "list_suite_scenes": {"suite_id": MARK},
        "list_suites": {},
        "upload_replay_trials": {"replay_id": str(begun.replay_id), "trials": [local_trial(1)]},
        "upload_suite": {"suite_id": "another", "scenes": {"first": task_scene()}},
    }
