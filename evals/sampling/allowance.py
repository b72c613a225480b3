"""The monthly allowance of sampled jobs, which the server's operator sets for a project."""

from contextlib import AbstractContextManager
from datetime import UTC, date, datetime, time, timedelta

from django.db import transaction
from django.db.models import F

from evals.models import Allowance, AllowanceUse
from evals.schemas.spending import AllowanceView
from portal.core.actors import operator_actor
from portal.core.audit import audit
from portal.core.limits import failing_closed, today
from portal.core.models import Project
from replayproof.common.refusals import Refusal


def _ledger() -> AbstractContextManager[None]:
    return failing_closed("plan_limits_unavailable", "The monthly allowance")


def this_period() -> date:
    return today().replace(day=1)


def read_allowance(project: Project, period: date) -> AllowanceView:
    with _ledger():
        allowance = Allowance.of(project).first() or Allowance()
        use = AllowanceUse.of(project).filter(period=period).first() or AllowanceUse()
    limit = allowance.monthly_limit
    return AllowanceView(
        period=f"{period:%Y-%m}",
        used=use.used,
        limit=limit,
        left=None if limit is None else max(0, limit - use.used),
        plan_revision=allowance.revision,
        resets_at=datetime.combine((period + timedelta(days=31)).replace(day=1), time.min, UTC),
    )


def observed_allowance(project: Project) -> AllowanceView | None:
    try:
        return read_allowance(project, this_period())
    except Refusal:
        return None


def charge_allowance(project: Project, period: date, units: int) -> None:
    with _ledger():
        use, _ = AllowanceUse.across_projects.get_or_create(project=project, period=period)
        AllowanceUse.of(project).filter(pk=use.pk).update(used=F("used") + units)


@transaction.atomic
def set_allowance(project: Project, monthly_limit: int | None) -> AllowanceView:
    project.lock()
    allowance = Allowance.of(project).first() or Allowance(project=project)
    before, after = {"monthly_limit": allowance.monthly_limit}, {"monthly_limit": monthly_limit}
    allowance.monthly_limit = monthly_limit
    allowance.revision += 1
    allowance.save()
    summary = "Set the monthly allowance of sampled jobs."
    audit(operator_actor(project), "set_allowance", summary, before=before, after=after)
    return read_allowance(project, this_period())
