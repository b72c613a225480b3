from pathlib import Path

from replays.engine.scenes.bundles import Bundle
from replays.executions.evidence import replay_side
from tests.replays.executions.replayer import entry

ASKS = "chat(lambda messages: get_order('B-2') + get_order('C-3'))"


def stub(order_id, result):
    return {"tool": "get_order", "effect": "read", "arguments": {"order_id": order_id}, "result": result}


def test_a_worker_answers_from_the_suite_s_stubs_and_the_operator_s(replayer):
    replayer.upload(stubs=[stub("B-2", "lost")]).register(entry(ASKS, tools={"stubs": [stub("C-3", "late")]}))
    (result,) = replayer.play()["results"]
    assert (result["passed"], result["answers"]) == (True, {"stubbed": 2})
    pulled = replayer.team.api.read("/replays/suites/files?suite_id=orders")["scenes"]
    assert pulled == Bundle.read(Path(), replayer.here.folders).scenes


def test_a_gate_does_not_pair_trials_that_had_other_stubs(replayer):
    replayer.upload(stubs=[stub("B-2", "lost")])
    rules = []
    for answer in ("late", "late", "early"):
        replay_id = replayer.register(entry(ASKS, tools={"stubs": [stub("C-3", answer)]})).create()
        replayer.work()
        _, (trial,) = replay_side(replayer.team.project, replay_id)
        rules.append((trial.verdict.rule, trial.checks["no_refund"].rule))
    assert rules[0] == rules[1] and set(rules[0]).isdisjoint(rules[2])
