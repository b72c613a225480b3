"""Projects, people and their credentials, the records of writes, and the base classes of all apps' models."""

import uuid
from typing import Any, ClassVar, Literal, NoReturn, Self

from django.contrib.auth.base_user import AbstractBaseUser, BaseUserManager
from django.db import models
from django.utils import timezone

from portal.core.scopes import ROLE_SCOPES, Role, Scope


class Project(models.Model):
    slug = models.SlugField(max_length=64, unique=True)
    name = models.CharField(max_length=120)
    # A line that every page of the project shows, for example to say that its data is synthetic.
    notice = models.CharField(max_length=300, blank=True)
    created_at = models.DateTimeField(default=timezone.now)

    def __str__(self) -> str:
        return self.slug

    def lock(self) -> None:
        """Wait for the project's other writers, and keep them waiting until this transaction ends."""
        # With NO KEY, inserts that only refer to the project, such as those of ingest, do not have to wait.
        Project.objects.select_for_update(no_key=True).values("pk").get(pk=self.pk)


class ProjectOwned(models.Model):
    """A row of one project. There is no `objects`: query with `of(project)`, or `across_projects`."""

    project = models.ForeignKey(Project, on_delete=models.PROTECT, related_name="+", db_index=False)

    across_projects: ClassVar[models.Manager[Self]] = models.Manager()

    class Meta:
        abstract = True

    @classmethod
    def of(cls, project: Project) -> models.QuerySet[Self]:
        return cls.across_projects.filter(project=project)


class AppendOnlyError(TypeError):
    pass


def _refuse(*args: Any, **kwargs: Any) -> NoReturn:
    raise AppendOnlyError("These rows are evidence: they can be added, but never changed or deleted.")


class AppendOnlyQuerySet(models.QuerySet[Any]):
    update = delete = bulk_update = _refuse


class AppendOnly(ProjectOwned):
    """A row that is evidence, so the ORM refuses to change or delete it."""

    across_projects: ClassVar[models.Manager[Self]] = AppendOnlyQuerySet.as_manager()

    class Meta:
        abstract = True

    def save(self, **kwargs: Any) -> None:
        if not self._state.adding:
            _refuse()
        super().save(**kwargs)

    delete = _refuse


class User(AbstractBaseUser):
    """A person. Rights come from memberships alone: there is no staff flag and no superuser."""

    email = models.EmailField(unique=True)
    is_active = models.BooleanField(default=True)
    # The project whose invitation made the account. See portal/core/people/verification.py.
    invited_to = models.ForeignKey("Project", on_delete=models.PROTECT, null=True, related_name="+")
    handed_over_at = models.DateTimeField(null=True)

    USERNAME_FIELD = EMAIL_FIELD = "email"

    objects: ClassVar[BaseUserManager[Self]] = BaseUserManager()


class Membership(ProjectOwned):
    user = models.ForeignKey(User, on_delete=models.CASCADE, related_name="memberships")
    role = models.CharField(max_length=16, choices=Role)
    created_at = models.DateTimeField(default=timezone.now)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["project", "user"], name="one_role_a_project")]


class ApiKey(ProjectOwned):
    key_id = models.UUIDField(default=uuid.uuid4, unique=True)
    name = models.CharField(max_length=120)
    # The key's first characters, so that people can tell which one they hold.
    hint = models.CharField(max_length=16)
    digest = models.CharField(max_length=64, unique=True)
    scopes = models.JSONField()
    created_by = models.CharField(max_length=254)
    created_at = models.DateTimeField(default=timezone.now)
    expires_at = models.DateTimeField(null=True)
    revoked_at = models.DateTimeField(null=True)

    @property
    def label(self) -> str:
        return f"{self.name} (key {self.hint}…)"

    @property
    def state(self) -> Literal["active", "expired", "revoked"]:
        if self.revoked_at:
            return "revoked"
        return "expired" if self.expires_at and self.expires_at <= timezone.now() else "active"


class Invitation(ProjectOwned):
    invitation_id = models.UUIDField(default=uuid.uuid4, unique=True)
    email = models.EmailField()
    role = models.CharField(max_length=16, choices=Role)
    digest = models.CharField(max_length=64, unique=True)
    created_by = models.CharField(max_length=254)
    created_at = models.DateTimeField(default=timezone.now)
    expires_at = models.DateTimeField()
    # Set when it is accepted, revoked or replaced.
    closed_at = models.DateTimeField(null=True)

    @staticmethod
    def is_open() -> models.Q:
        return models.Q(closed_at=None, expires_at__gt=timezone.now())


class SignInLink(models.Model):
    user = models.ForeignKey(User, on_delete=models.CASCADE, related_name="+")
    digest = models.CharField(max_length=64, unique=True)
    expires_at = models.DateTimeField()


AgentState = Literal["active", "expired", "revoked", "ended"]


class ConnectedAgent(ProjectOwned):
    """A person's consent that an OAuth client may act in one project. It outlives the client's tokens."""

    # allauth's grant id, which every token that is issued under this consent carries.
    agent_id = models.UUIDField(unique=True)
    user = models.ForeignKey(User, on_delete=models.PROTECT, related_name="+")
    # Null once the person has left, so that inviting them again does not bring the agent back.
    membership = models.ForeignKey(Membership, on_delete=models.SET_NULL, null=True, related_name="+")
    # The person's session hash at the time. A new password changes it, and allauth then ends the tokens too.
    sign_in_digest = models.CharField(max_length=64)
    name = models.CharField(max_length=100)
    destination = models.CharField(max_length=300)
    scopes = models.JSONField()
    created_at = models.DateTimeField(default=timezone.now)
    last_used_at = models.DateTimeField(null=True)
    # Each token refresh extends it.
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
        """The granted scopes that the person's current role still has."""
        if self.membership is None or self.state != "active":
            return []
        granted = set(map(Scope, self.scopes)) - {Scope.PROJECT_ADMIN}
        return sorted(granted & ROLE_SCOPES[self.membership.role])


class Receipt(AppendOnly):
    """The answer to a confirmed write, kept so that a repeat gets the same one."""

    operation = models.CharField(max_length=64)
    origin = models.CharField(max_length=64)
    nonce = models.CharField(max_length=64, unique=True)
    idempotency_key = models.CharField(max_length=200, null=True)
    arguments_digest = models.CharField(max_length=64)
    body = models.JSONField()
    created_at = models.DateTimeField(default=timezone.now)

    class Meta:
        constraints = [
            models.UniqueConstraint(
                fields=["project", "origin", "idempotency_key"], name="one_write_an_idempotency_key"
            )
        ]


class AuditEntry(AppendOnly):
    at = models.DateTimeField(default=timezone.now)
    operation = models.CharField(max_length=64)
    origin = models.CharField(max_length=64)
    actor = models.CharField(max_length=254)
    channel = models.CharField(max_length=16)
    summary = models.TextField()
    before = models.JSONField(null=True)
    after = models.JSONField(null=True)

    class Meta:
        indexes = [models.Index(fields=["project", "id"], name="audit_in_order")]


class OperationLimit(ProjectOwned):
    # One origin, or each origin of a kind: see `portal.core.actors.ORIGIN_KINDS`.
    origin = models.CharField(max_length=64)
    daily_writes = models.PositiveIntegerField()

    class Meta:
        constraints = [models.UniqueConstraint(fields=["project", "origin"], name="one_limit_an_origin")]


class OperationUse(ProjectOwned):
    """How many limited writes one origin made on one day."""

    day = models.DateField()
    origin = models.CharField(max_length=64)
    writes = models.PositiveIntegerField(default=0)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["project", "day", "origin"], name="one_use_a_day")]


class SealedValue(models.Model):
    """What a page keeps between two requests. It is encrypted, and only the browser has the key."""

    digest = models.CharField(max_length=64, unique=True)
    ciphertext = models.BinaryField()
    expires_at = models.DateTimeField(db_index=True)


class Heartbeat(models.Model):
    """When the workers of one `serve` or `worker` last showed that they can work."""

    # The machine's name and the cluster's process group.
    cluster = models.CharField(max_length=300, primary_key=True)
    workers = models.PositiveIntegerField()
    seen_at = models.DateTimeField()
