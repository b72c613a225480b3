"""Evaluator versions, which never change once they are stored."""

from functools import cached_property

from django.db import models
from django.utils import timezone

from evals.scoring.judge import Judge
from evals.scoring.kinds import build_scorer
from evals.scoring.scorer import Rule, RunPart, Scorer
from portal.core.models import AppendOnly


class EvaluatorVersion(AppendOnly):
    evaluator_id = models.CharField(max_length=64)
    version = models.PositiveIntegerField()
    display_name = models.CharField(max_length=120)
    metric_name = models.CharField(max_length=120)
    description = models.TextField(blank=True)
    kind = models.CharField(max_length=40)
    # The config exactly as it was submitted.
    config_json = models.TextField()
    # A judge's model: the config's, or else the operator's default on the day the version was made.
    model = models.CharField(max_length=200, null=True)
    # The kind of subject that previews and pages try it on. It can score the other kind too.
    subject_kind = models.CharField(max_length=40)
    created_by = models.CharField(max_length=254)
    created_at = models.DateTimeField(default=timezone.now)

    class Meta:
        constraints = [
            models.UniqueConstraint(fields=["project", "evaluator_id", "version"], name="one_row_a_version")
        ]

    def __str__(self) -> str:
        return f"{self.evaluator_id} version {self.version}"

    @property
    def ref(self) -> dict[str, str | int]:
        return {"evaluator_id": self.evaluator_id, "version": self.version}

    @property
    def handle(self) -> str:
        return f"{self.evaluator_id}@{self.version}"

    @property
    def title(self) -> str:
        return f"{self.display_name}, version {self.version}"

    @property
    def quoted(self) -> str:
        """The title in the form that fits within a sentence."""
        return f"“{self.display_name}” version {self.version}"

    @cached_property
    def scorer(self) -> Scorer:
        return build_scorer(self.kind, self.config_json)

    @property
    def is_paid(self) -> bool:
        return self.kind == Judge.kind

    @property
    def judge(self) -> Judge:
        assert isinstance(self.scorer, Judge)
        return self.scorer

    @property
    def rule(self) -> Rule:
        assert isinstance(self.scorer, Rule)
        return self.scorer

    @cached_property
    def reads_feedback(self) -> bool:
        return RunPart.FEEDBACK in self.scorer.reads()
