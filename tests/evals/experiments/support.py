"""Runs that are trials of cases, and experiments whose workers are run by hand."""

import json
from itertools import count

from evals.backfills.tasks import judge_batches, score_batches
from evals.experiments.tasks import bindings_without_cost, cost_bindings
from evals.models import BackfillBatch
from tests.portal.traces.spans import agent, run_id
from tests.support.requests import exact

ROUTE = "/evaluation/experiments"
RELEASES = [{"name": name, "filter": {"attributes": {"release": name}}} for name in ("old", "new")]

traces = count(1)


def trial(team, answer="Yes.", *steps, **attributes):
    """Each step is a function from the trace's number to a span."""
    trace = next(traces)
    own = {f"metadata.{name}": value for name, value in attributes.items()}
    team.record(agent(1, "Is it in?", answer, attributes=own, trace=trace), *(step(trace) for step in steps))
    return run_id(trace)


def trials(team, release, answers):
    """`answers` gives each case's trials as letters: Y passes `says_yes`, N fails and ? has no answer."""
    said = {"Y": "Yes.", "N": "No.", "?": None}
    return {
        case: [trial(team, said[letter], release=release, task=case) for letter in letters]
        for case, letters in answers.items()
    }


def frozen(team, *cases, dataset_id="cases"):
    content = "\n".join(map(json.dumps, cases))
    team.do("import_dataset_cases", dataset_id=dataset_id, content=content)
    team.do("freeze_dataset", dataset_id=dataset_id)
    return {"dataset_id": dataset_id, "version": 1}


def experiment_request(**more):
    by = {} if "dataset" in more else {"case_attribute": "task"}
    return {"experiment_id": "trial", "variants": RELEASES, "evaluators": [exact()]} | by | more


def finish():
    while BackfillBatch.objects.filter(finished_at=None).exists() or bindings_without_cost().exists():
        score_batches(0)
        judge_batches(0)
        cost_bindings()


def reported(team, **more):
    receipt = team.api.write(ROUTE, experiment_request(**more))
    finish()
    return team.api.read(f"{ROUTE}/{receipt['experiment_id']}")


def metric(report, variant=0):
    return report["variants"][variant]["metrics"][0]


def missing(report, variant=0):
    return {each["code"]: each["count"] for each in metric(report, variant)["why_missing"]}
