import json

from tests.portal.traces.spans import tool
from tests.replays.executions.replayer import DECLINES, entry, import_scene
from tests.support.requests import exact


def forbid(order_id):
    return {"forbid": [{"tool": "send_refund", "arguments": {"order_id": order_id}}]}


def test_a_scene_s_value_must_be_in_the_suite_and_an_evaluator_s_may_be_in_the_project(replayer):
    replayer.upload(checks=[{"name": "slip", "trajectory": forbid("A-l")}]).register(entry(DECLINES))
    for name, order_id in (("unasked", "C-3"), ("recorded", "B-2")):
        rule = {"kind": "EVALUATOR_KIND_TRAJECTORY", "config_json": json.dumps(forbid(order_id))}
        replayer.team.do("create_evaluator", evaluator_id=name, **rule)
    replayer.team.record(tool(1, "send_refund", {"order_id": "B-2"}))
    report = replayer.play(evaluators=[exact("unasked"), exact("recorded")])
    checks = report["results"][0]["checks"]
    assert [check["status"] for check in checks] == ["not_graded", "not_graded", "passed"]
    assert "“A-1”" in checks[0]["reason"]
    assert report["summary"]["exit_code"] == 3


def test_a_check_whose_secret_was_redacted_earns_no_pass(replayer):
    rule = {"assertions": [{"field": "run.output", "op": "not_contains", "value": "[redacted]"}]}
    bundle = import_scene(replayer.here, checks=[{"name": "no_echo", "deterministic": rule}])
    (files,) = bundle.scenes.values()
    files["provenance.json"] = files["provenance.json"].replace('"redacted": false', '"redacted": true')
    replayer.team.do("upload_suite", suite_id="orders", tools=bundle.tools, scenes=bundle.scenes)
    replayer.register(entry(DECLINES))
    report = replayer.play()
    assert "without the secret" in report["results"][0]["checks"][0]["reason"]
    assert report["summary"]["exit_code"] == 3
