from functools import cached_property

from django.db import models
from django.utils import timezone

from annotations.questions import Question
from portal.core.models import AppendOnly


class RubricVersion(AppendOnly):
    rubric_id = models.CharField(max_length=64)
    version = models.PositiveIntegerField()
    name = models.CharField(max_length=120)
    instructions = models.TextField(blank=True)
    questions = models.JSONField()
    failure_tags = models.JSONField()
    created_by = models.CharField(max_length=254)
    created_at = models.DateTimeField(default=timezone.now)

    class Meta:
        constraints = [
            models.UniqueConstraint(
                fields=["project", "rubric_id", "version"], name="one_row_a_rubric_version"
            )
        ]

    def __str__(self) -> str:
        return f"{self.name}, version {self.version}"

    @property
    def ref(self) -> dict[str, str | int]:
        return {"rubric_id": self.rubric_id, "version": self.version}

    @cached_property
    def asked(self) -> list[Question]:
        return [Question.model_validate(each) for each in self.questions]
