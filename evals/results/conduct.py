"""Whether a recorded run shows that its agent worked to the end. Gates and experiments both read this."""

from django.db.models import QuerySet

from evals.scoring.verdict import Conduct
from portal.runs.models import StoredRun
from portal.runs.unanswered import work_not_shown


def recorded_faults(runs: QuerySet[StoredRun]) -> dict[int, Conduct]:
    """The faults that runs' answers and steps show beyond their status, by the run's primary key."""
    unshown = work_not_shown(runs).items()
    return {pk: Conduct(crashed=doubt is None, unfinished=doubt) for pk, doubt in unshown}


def recorded_conduct(run: StoredRun, faults: dict[int, Conduct]) -> Conduct:
    fault = faults.get(run.pk, Conduct())
    crashed = run.failed or fault.crashed
    if run.in_flight:
        return Conduct(crashed=crashed, unfinished="The run's spans are still arriving.")
    return Conduct(crashed=True) if crashed else fault
