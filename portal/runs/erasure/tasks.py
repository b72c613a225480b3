from django.utils import timezone

from portal.core.background import one_turn, sweep, wake
from portal.core.models import Project
from portal.runs.erasure.expiring import expire_batch
from portal.runs.erasure.progress import advance
from portal.runs.erasure.targets import Targets
from portal.runs.models import Erasure, Retention


@sweep
def resume_erasing() -> None:
    for pk in Erasure.across_projects.filter(finished_at=None).values_list("pk", flat=True):
        wake(erase, pk)
    for pk in Retention.across_projects.filter(due_at__lte=timezone.now()).values_list("project", flat=True):
        wake(expire, pk)


# Neither wakes itself again. Until the next sweep, the project's other writers have the lock.
def erase(erasure: int) -> None:
    targets = Targets(Erasure.across_projects.select_related("project").get(pk=erasure))
    for _ in one_turn(lambda: advance(targets)):
        pass


def expire(project: int) -> None:
    owner = Project.objects.get(pk=project)
    for _ in one_turn(lambda: expire_batch(owner)):
        pass
