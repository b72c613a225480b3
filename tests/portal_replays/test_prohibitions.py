import json

from tests.portal_replays.studio import DECLINES, entry
from tests.support.requests import exact
from tests.traces.spans import tool


def forbid(order_id):
    return {"forbid": [{"tool": "send_refund", "arguments": {"order_id": order_id}}]}


def test_a_scene_s_value_must_be_in_the_suite_and_an_evaluator_s_may_be_in_the_project(studio):
    studio.upload(checks=[{"name": "slip", "trajectory": forbid("A-l")}]).register(entry(DECLINES))
    for name, order_id in (("unasked", "C-3"), ("recorded", "B-2")):
        rule = {"kind": "EVALUATOR_KIND_TRAJECTORY", "config_json": json.dumps(forbid(order_id))}
        studio.team.do("create_evaluator", evaluator_id=name, **rule)
    studio.team.record(tool(1, "send_refund", {"order_id": "B-2"}))
    report = studio.play(evaluators=[exact("unasked"), exact("recorded")])
    checks = report["results"][0]["checks"]
    assert [check["status"] for check in checks] == ["not_graded", "not_graded", "passed"]
    assert "“A-1”" in checks[0]["reason"]
    assert report["summary"]["exit_code"] == 3
