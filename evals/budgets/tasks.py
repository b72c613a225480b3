from evals.budgets.ledger import expire, overdue
from portal.core.background import sweep
from portal.core.models import Project


@sweep
def expire_attempts() -> None:
    for project in Project.objects.filter(pk__in=overdue().values("project")):
        expire(project)
