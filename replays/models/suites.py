from django.db import models
from django.utils import timezone

from portal.core.models import AppendOnly
from replays.models.packed import unpack


class Suite(AppendOnly):
    """One version of a set of scenes: uploaded, or made from a dataset version."""

    # For a dataset's suite, these two are the dataset's.
    suite_id = models.CharField(max_length=64)
    version = models.PositiveIntegerField()
    from_dataset = models.BooleanField(default=False)
    content_hash = models.CharField(max_length=64)
    # The text of scenes/tools.json.
    packed_tools = models.BinaryField()
    # By case id, why a case of the dataset has no scene.
    left_out = models.JSONField(default=dict)
    created_by = models.CharField(max_length=254)
    created_at = models.DateTimeField(default=timezone.now)

    class Meta:
        constraints = [
            models.UniqueConstraint(
                fields=["project", "from_dataset", "suite_id", "version"], name="one_row_a_suite_version"
            )
        ]

    def __str__(self) -> str:
        return f"{'dataset ' * self.from_dataset}{self.suite_id} version {self.version}"


class SuiteScene(AppendOnly):
    suite = models.ForeignKey(Suite, on_delete=models.PROTECT, related_name="scenes", db_index=False)
    name = models.CharField(max_length=200)
    packed_files = models.BinaryField()

    class Meta:
        constraints = [models.UniqueConstraint(fields=["suite", "name"], name="one_row_a_scene")]

    @property
    def files(self) -> dict[str, str]:
        """Each file's text, by its name."""
        return dict(unpack(self.packed_files))
