from evals.paid.outgoing import policy_of
from evals.schemas.policy import PolicyView
from portal.core.actors import Actor
from portal.core.registry.arguments import Arguments
from portal.core.registry.operation import Read, register
from portal.core.scopes import Scope


@register
class GetContentPolicy(Read[Arguments, PolicyView]):
    """Read what may go to a judge. By default nothing may."""

    name = "get_content_policy"
    route = "/evaluation/content-policy"
    command = "evals policy get"
    scopes = (Scope.EVALS_READ,)
    input = Arguments
    output = PolicyView

    def read(self, actor: Actor, arguments: Arguments) -> PolicyView:
        return PolicyView.of(policy_of(actor.project))
