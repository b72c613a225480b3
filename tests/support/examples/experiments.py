from evals.experiments.tasks import cost_bindings
from tests.portal.traces.spans import run_id
from tests.support.team import MARK


def _experiment(experiment_id):
    bound = {"before": {f"{MARK}1": 1, "b": 1001}, "after": {f"{MARK}1": 1001, "c": 1}}
    runs = {
        name: [{"case_id": case, "run_id": run_id(trace)} for case, trace in cases.items()]
        for name, cases in bound.items()
    }
    return {
        "experiment_id": experiment_id,
        "case_attribute": MARK,
        "variants": [{"name": f"{MARK} {name}", "runs": each} for name, each in runs.items()],
        "evaluators": [{"evaluator_id": MARK, "version": 1}],
    }


def add_rows(team, number):
    team.do("create_experiment", **_experiment(f"{MARK}{number}"))
    cost_bindings()


def examples(team):
    named = {"experiment_id": f"{MARK}1"}
    team.do("create_experiment", **_experiment("running"))
    return {
        "cancel_experiment": {"experiment_id": "running"},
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
