from evals.models import GateDecision
from tests.portal.traces.spans import agent
from tests.support.team import MARK

SCORE = {"kind": "threshold", "metric": f"evaluator:{MARK}@1", "at_least": 0.5}
CHECK = {"gate_id": MARK, "candidate": {"production": {}}, "release": MARK}


def add_rows(team, number):
    name = f"{MARK}{number}"
    team.record(agent(1, MARK, "Yes", attributes={"metadata.release": name}, trace=7000 + number, at=-number))
    for gate_id in (MARK, name):
        team.do("create_gate", gate_id=gate_id, conditions=[SCORE])
    team.do("check_gate", **CHECK)


def examples(team):
    decision = {"decision_id": str(GateDecision.of(team.project).earliest("pk").decision_id)}
    return {
        "check_gate": CHECK,
        "create_gate": {"gate_id": "another", "conditions": [SCORE]},
        "export_gate_decision": decision,
        "get_gate": {"gate_id": MARK},
        "get_gate_decision": decision,
        "get_release_series": {"evaluator_id": MARK, "version": 1},
        "list_gate_decisions": {},
        "list_gate_versions": {"gate_id": MARK},
        "list_gates": {},
    }
