"""See `portal.runs.tallies`. All of this can be worked out again from the runs and their scores."""

from django.db import models

from portal.core.models import Project, ProjectOwned


class TallyNote(ProjectOwned):
    """Written by triggers: this conversation, or that of this run, has changed since it was tallied."""

    # With no constraint, since checking one would lock the project's row for each note.
    project = models.ForeignKey(
        Project, on_delete=models.DO_NOTHING, related_name="+", db_index=False, db_constraint=False
    )
    conversation_id = models.CharField(max_length=200, null=True)
    run_pk = models.BigIntegerField(null=True)


class TalliedConversation(ProjectOwned):
    """A conversation's share of the stored sums."""

    conversation_id = models.CharField(max_length=200)
    share_json = models.TextField()

    class Meta:
        constraints = [
            models.UniqueConstraint(fields=["project", "conversation_id"], name="one_share_a_conversation")
        ]


class TallyBucket(ProjectOwned):
    """The sums of one hour or one day, or those of all time."""

    # 1, 24, or 0 for all time.
    hours = models.PositiveSmallIntegerField()
    # Counted from 1970.
    number = models.IntegerField()
    sums_json = models.TextField()
    # Of the row for all time: rises with every change to the project's sums.
    revision = models.BigIntegerField(default=0)

    class Meta:
        constraints = [
            models.UniqueConstraint(fields=["project", "hours", "number"], name="one_row_a_bucket")
        ]
