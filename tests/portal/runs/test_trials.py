"""A replay's trials are runs, and no part of production."""

from evals.evaluators.queries import find_version
from evals.models import Result
from evals.results.metrics import figures_for, metrics
from portal.core.actors import operator_actor
from portal.runs.filters import RunSelection, filter_runs
from portal.runs.ingest import ingest
from portal.runs.storage import load_run
from portal.runs.tallies.queries import latest_period
from replays.engine.trials.spans import as_trace
from replays.executions.records import replay_record, store_trial
from replays.models import Trial
from tests.portal.traces.spans import run_id, turn
from tests.support.requests import exact, rule
from tests.support.trials import stored_replay


def test_a_trial_is_a_run_that_is_stored_once(team):
    replay = stored_replay(team, {"refund": [[("send_refund", {"order": "A-1"})]]})
    trial = Trial.of(team.project).get()
    run = load_run(trial.run)
    assert (run.input, run.output, run.attributes["test"]) == ("Help", "Yes", "refund")
    assert [(call.name, call.arguments) for call in run.tool_calls] == [("send_refund", {"order": "A-1"})]
    assert run.model_calls == 0
    (result,) = replay_record(replay).scenes[0].trials
    assert not store_trial(trial, result, [])
    late = as_trace(trial.events, run.run_id, "Another name", {})
    assert ingest(operator_actor(team.project), late).added == 0


def test_trials_are_scored_on_request_and_stay_out_of_productions_figures(team):
    team.record(*turn(1, "Is it in?"))
    replay, actor = stored_replay(team, {"refund": [[]]}), operator_actor(team.project)
    trial = Trial.of(team.project).get().run.run_id
    team.do("create_evaluator", **rule())
    for ref in (run_id(1), trial):
        team.do("evaluate_subject", evaluator=exact(), subject_ref=ref)

    def found(**wanted):
        return [row.run_id for row in filter_runs(actor, RunSelection(**wanted))]

    assert (found(), found(replay_id=replay.replay_id)) == ([run_id(1)], [trial])
    assert found(run_ids=[trial]) == [trial]
    assert Result.of(team.project).count() == 2
    period = latest_period(team.project, None)
    (metric,) = metrics([find_version(team.project, "says_yes", 1)], figures_for(actor, period))
    assert (metric.subjects, metric.whole.scored) == (1, 1)
