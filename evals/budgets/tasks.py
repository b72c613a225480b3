"""A sweep that ends the paid attempts of processes that have died."""

from evals.budgets.ledger import expire_attempts, overdue_attempts
from portal.core.background import sweep
from portal.core.models import Project


@sweep
def expire_in_every_project() -> None:
    for project in Project.objects.filter(pk__in=overdue_attempts().values("project")):
        expire_attempts(project)
