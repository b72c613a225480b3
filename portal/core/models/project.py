from typing import Any, ClassVar, NoReturn, Self

from django.db import models
from django.utils import timezone


class Project(models.Model):
    slug = models.SlugField(max_length=64, unique=True)
    name = models.CharField(max_length=120)
    # Shown on every page of the project, such as that its data is synthetic.
    notice = models.CharField(max_length=300, blank=True)
    created_at = models.DateTimeField(default=timezone.now)

    def __str__(self) -> str:
        return self.slug

    def lock(self) -> None:
        """Queue behind this project's other writers until the transaction ends."""
        # NO KEY: inserts that merely point at the project, such as ingest's, need not wait.
        Project.objects.select_for_update(no_key=True).values("pk").get(pk=self.pk)


class ProjectOwned(models.Model):
    """Has no `objects`, so a query names its project or says that it crosses them."""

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
    across_projects: ClassVar[models.Manager[Self]] = AppendOnlyQuerySet.as_manager()

    class Meta:
        abstract = True

    def save(self, **kwargs: Any) -> None:
        if not self._state.adding:
            _refuse()
        super().save(**kwargs)

    delete = _refuse
