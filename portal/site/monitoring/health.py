from typing import Any

from django.conf import settings
from django.http import HttpRequest, HttpResponse, JsonResponse
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_safe

from portal.core.heartbeats import DEAD_AFTER, Workers, workers_now
from portal.site.monitoring.backlogs import backlogs


@require_safe
@never_cache
def health(request: HttpRequest) -> HttpResponse:
    """200 whenever the database answers: a web server with no workers still stores spans."""
    return JsonResponse({"status": "ok", "workers": _shown(workers_now())})


@require_safe
@never_cache
def strict_health(request: HttpRequest) -> HttpResponse:
    workers = workers_now()
    waits = {each.name: round(wait) for each in backlogs() if (wait := each.waited_seconds()) is not None}
    state = {"workers": _shown(workers), "waited_seconds": waits}
    if error := _trouble(workers, waits):
        return JsonResponse({"status": "failing", "error": error} | state, status=503)
    return JsonResponse({"status": "ok"} | state)


def _shown(workers: Workers) -> dict[str, Any]:
    silent = None if workers.silent_seconds is None else round(workers.silent_seconds)
    return {"state": workers.state, "live": workers.live, "silent_seconds": silent}


def _trouble(workers: Workers, waits: dict[str, int]) -> dict[str, str] | None:
    if not workers.live:
        message = (
            f"No worker has given a sign of life in the last {DEAD_AFTER.seconds} seconds. "
            "Read the log of `replayproof serve` or `replayproof worker`, then start it again."
        )
        return {"code": "workers_stalled", "message": message}
    if late := [name for name, wait in waits.items() if wait > settings.LONGEST_WAIT_SECONDS]:
        message = (
            f"Work has waited for over {settings.LONGEST_WAIT_SECONDS} seconds: {', '.join(late)}. "
            "Look for failed tasks in the workers' log. If there are none, add workers."
        )
        if "replay_trials" in late:
            message += " A trial also waits while no running worker has its agent registered."
        return {"code": "work_overdue", "message": message}
    return None
