"""The parts of `benchmarks.growth` that work on its database directly, with no server running."""

import json
import sys
import time

import django

NEW_RUNS_A_TICK = 100


def catch_up() -> None:
    """Lets the sampler see every stored run, as it would have while they arrived."""
    from django.conf import settings

    from evals.models import Job
    from evals.sampling.tasks import claim_jobs, run_claimed_jobs
    from portal.runs.models import StoredRun, TallyNote
    from portal.runs.tallies.tasks import tally_oldest

    settings.QUIET_SECONDS = 0
    _index()
    unsettled = StoredRun.across_projects.filter(settled_batch=None)
    while unsettled.exists() or Job.across_projects.filter(status__in=Job.PENDING).exists():
        _tick()
        while jobs := claim_jobs():
            run_claimed_jobs(jobs)
    while TallyNote.across_projects.exists():
        tally_oldest()


def time_ticks(repeat: int, first_seed: int) -> list[float]:
    """Each tick settles new runs, picks among them and starts its jobs."""
    from django.conf import settings

    from benchmarks.otlp_load import make_batches, make_spans
    from evals.sampling.tasks import claim_jobs, run_claimed_jobs
    from portal.core.actors import operator_actor
    from portal.core.models import Project
    from portal.runs.ingest import ingest
    from portal.runs.models import StoredRun

    settings.QUIET_SECONDS = 0
    actor, times = operator_actor(Project.objects.get()), []
    for seed in range(first_seed, first_seed + repeat):
        for batch in make_batches(make_spans(seed, NEW_RUNS_A_TICK, int(time.time())), 10**6, "helpdesk"):
            ingest(actor, batch)
        _index()
        times.append(_tick())
        assert not StoredRun.of(actor.project).filter(settled_batch=None).exists(), "The tick left runs."
        while jobs := claim_jobs():
            run_claimed_jobs(jobs)
    return times


def _index() -> None:
    from portal.runs.models import UnindexedRun
    from portal.runs.tasks import index_runs

    while UnindexedRun.across_projects.exists():
        index_runs()


def _tick() -> float:
    from evals.models import SamplingRule
    from evals.sampling.tasks import tick

    rule = SamplingRule.across_projects.get()
    # Or it would wait for the next slot.
    SamplingRule.across_projects.update(last_slot=None)
    started = time.perf_counter()
    tick(rule.project_id)
    return time.perf_counter() - started


if __name__ == "__main__":
    django.setup()
    if sys.argv[1] == "ticks":
        print(json.dumps(time_ticks(*map(int, sys.argv[2:]))))
    else:
        catch_up()
