from evals.experiments.costing import cost_bindings
from tests.support.team import MARK
from tests.traces.spans import run_id


def _experiment(experiment_id, **more):
    runs = [{"case_id": f"{MARK}{number}", "run_id": run_id(number)} for number in (1, 1001)]
    return {
        "experiment_id": experiment_id,
        "case_attribute": MARK,
        "variants": [{"name": f"{MARK} {name}", "runs": runs} for name in ("before", "after")],
        "evaluators": [{"evaluator_id": MARK, "version": 1}],
    } | more


def add_rows(team, number):
    team.do("create_experiment", **_experiment(f"{MARK}{number}"))
    cost_bindings()


def examples(team):
    named = {"experiment_id": f"{MARK}1"}
    return {
        "cancel_experiment": named,
        "create_experiment": _experiment("another"),
        "get_experiment": named,
        "list_experiment_bindings": named,
        "list_experiment_cases": named,
        "list_experiments": {},
    }


def page_needs():
    named = [f"{MARK}1"]
    return {
        "cancel_experiment": (named, {}),
        "experiment": (named, {}),
        "experiment_bindings": (named, {}),
        "experiment_case": (named, {"case_id": f"{MARK}1"}),
    }
