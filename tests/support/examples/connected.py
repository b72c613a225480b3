from uuid import uuid4

from django.utils import timezone

from portal.core.models import ConnectedAgent, Membership
from tests.support.team import MARK


def add_rows(team, number):
    admin = team.people["admin"]
    ConnectedAgent(
        project=team.project,
        agent_id=uuid4(),
        user=admin,
        membership=Membership.of(team.project).get(user=admin),
        sign_in_digest=admin.get_session_auth_hash(),
        name=f"{MARK}{number}",
        destination=f"{MARK}.example",
        scopes=["mcp:read"],
        expires_at=timezone.now().replace(year=2400),
    ).save()


def examples(team):
    agent = {"agent_id": str(ConnectedAgent.of(team.project).earliest("pk").agent_id)}
    return {"list_connected_agents": {}, "revoke_connected_agent": agent}
