"""What experiments read of the trials that they bind."""

from datetime import datetime

from django.db.models import QuerySet

from evals.experiments.attempts import TrialConduct, sources
from evals.scoring.verdict import Conduct
from portal.runs.models import StoredRun
from replays.models import Replay, Trial

_READ = ("test", "run", "result", "amendments")
_NOT_PLAYED = Conduct(unfinished="The replay had not played the trial when the experiment began.")
_NO_AGENT = Conduct(unfinished="The trial is a sandbox walk, in which no agent ran.")
_ERASED = Conduct(unfinished="The trial was erased before the experiment began.")


def offer_to_experiments() -> None:
    sources.trial_conduct = _trial_conduct


def _trial_conduct(runs: QuerySet[StoredRun], bound_at: datetime) -> TrialConduct:
    played = Trial.across_projects.filter(run__in=runs.values("pk"))
    found, run_of_test = TrialConduct(), {}
    walked = set(played.filter(test__replay__kind=Replay.Kind.SANDBOX).values_list("pk", flat=True))
    for trial in played.only(*_READ).iterator():
        if trial.run_id and (outcome := trial.outcome):
            found.bound[trial.run_id] = _NO_AGENT if trial.pk in walked else outcome.conduct
            run_of_test[trial.test_id] = trial.run_id
    if not run_of_test:
        return found
    others = Trial.across_projects.filter(test__in=played.values("test")).exclude(pk__in=played.values("pk"))
    for trial in others.select_related("run").only(*_READ, "finished_at", "run__erased_at"):
        outcome = trial.outcome
        if not (outcome and trial.run and trial.finished_at and trial.finished_at <= bound_at):
            found.unbound.append((run_of_test[trial.test_id], _NOT_PLAYED))
        elif trial.run.erased_at and trial.run.erased_at <= bound_at:
            conduct = outcome.conduct if outcome.conduct.crashed else _ERASED
            found.unbound.append((run_of_test[trial.test_id], conduct))
    return found
