from pydantic import Field

from portal.core.actors import Actor
from portal.core.limits import limits_of
from portal.core.models import Membership, OperationLimit
from portal.core.origins import origin_names
from portal.core.registry.arguments import Arguments
from portal.core.registry.operation import Plan, Write, register
from portal.core.schemas import Count, LimitView, OrNone
from portal.core.scopes import Scope
from replayproof.common.refusals import not_found


class NewLimit(Arguments):
    origin: str = Field(
        max_length=300,
        description="workspace, key:KEY_ID, agent:AGENT_ID or person:EMAIL; "
        "or key:*, agent:* or person:* for each one with no limit.",
    )
    daily_writes: OrNone[Count] = Field(description="Write operations a day. `none` removes the limit.")


@register
class SetOperationLimit(Write[NewLimit, LimitView]):
    """Limit how many write operations a key, an agent, a person or the workspace may make in a day."""

    name = "set_operation_limit"
    method = "PUT"
    route = "/operation-limits"
    command = "limits set"
    scopes = (Scope.LIMITS_WRITE,)
    limited = False
    input = NewLimit
    output = LimitView

    def plan(self, actor: Actor, arguments: NewLimit) -> Plan:
        view = _view(actor, arguments)
        before = view.model_copy(update={"daily_writes": limits_of(actor.project).get(view.origin)})
        if view.daily_writes is None:
            effect = "This limit is removed. A limit on each key, agent or person still holds."
        else:
            effect = f"After {view.daily_writes:,} in a UTC day, writes and sampled jobs get budget_exceeded."
        return Plan(before=before.model_dump(), proposed=view.model_dump(), effects=[effect])

    def apply(self, actor: Actor, arguments: NewLimit) -> LimitView:
        view = _view(actor, arguments)
        OperationLimit.of(actor.project).filter(origin=view.origin).delete()
        if view.daily_writes is not None:
            OperationLimit(project=actor.project, origin=view.origin, daily_writes=view.daily_writes).save()
        return view

    def summarise(self, arguments: NewLimit, receipt: LimitView) -> str:
        limit = "none" if receipt.daily_writes is None else f"{receipt.daily_writes:,} writes a day"
        return f"Set the operation limit of “{receipt.name}” to {limit}."


def _view(actor: Actor, arguments: NewLimit) -> LimitView:
    origin = arguments.origin.strip().lower()
    if member := Membership.of(actor.project).filter(user__email=origin.removeprefix("person:")).first():
        origin = f"person:{member.user_id}"
    name = origin_names(actor.project).get(origin)
    # A former member's limit can still be removed.
    if name is None and origin not in limits_of(actor.project):
        forms = "workspace, key:KEY_ID, agent:AGENT_ID, person:EMAIL, key:*, agent:* or person:*"
        raise not_found("such origin", f"Give {forms}.")
    return LimitView(origin=origin, name=name, daily_writes=arguments.daily_writes)
