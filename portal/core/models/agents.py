from typing import Literal

from django.db import models
from django.utils import timezone

from portal.core.models.access import Membership
from portal.core.models.project import ProjectOwned
from portal.core.models.user import User
from portal.core.scopes import ROLE_SCOPES, Scope

AgentState = Literal["active", "expired", "revoked", "ended"]


class ConnectedAgent(ProjectOwned):
    """One consent: a person lets an OAuth client act in one project. Its tokens come and go."""

    # allauth's grant id, which every token that descends from the consent carries.
    agent_id = models.UUIDField(unique=True)
    user = models.ForeignKey(User, on_delete=models.PROTECT, related_name="+")
    # Null once the person has left, so that inviting them again does not bring the agent back.
    membership = models.ForeignKey(Membership, on_delete=models.SET_NULL, null=True, related_name="+")
    # Changes with the password, which is when allauth ends the tokens.
    sign_in_digest = models.CharField(max_length=64)
    name = models.CharField(max_length=100)
    destination = models.CharField(max_length=300)
    scopes = models.JSONField()
    created_at = models.DateTimeField(default=timezone.now)
    last_used_at = models.DateTimeField(null=True)
    # Each refresh moves it on.
    expires_at = models.DateTimeField()
    revoked_at = models.DateTimeField(null=True)

    class Meta:
        indexes = [models.Index(fields=["project", "id"], name="agents_in_order")]

    @property
    def person(self) -> str:
        return self.user.email

    @property
    def label(self) -> str:
        return f"{self.name} (agent {self.agent_id.hex[:6]} of {self.person})"[:254]

    @property
    def state(self) -> AgentState:
        if self.revoked_at:
            return "revoked"
        if not (self.membership_id and self.user.is_active):
            return "ended"
        if self.sign_in_digest != self.user.get_session_auth_hash():
            return "ended"
        return "expired" if self.expires_at <= timezone.now() else "active"

    @property
    def usable_scopes(self) -> list[Scope]:
        """What was granted, within the person's present role."""
        if self.membership is None or self.state != "active":
            return []
        granted = set(map(Scope, self.scopes)) - {Scope.PROJECT_ADMIN}
        return sorted(granted & ROLE_SCOPES[self.membership.role])
