"""What a project may send and spend, and the ledger of its paid calls."""

import uuid
from decimal import Decimal

from django.db import models
from django.utils import timezone

from evals.models.dollars import DollarsField
from evals.models.evaluators import EvaluatorVersion
from portal.core.models import ProjectOwned


class Budget(ProjectOwned):
    """A project's limits on paid calls. A project without one makes no paid call."""

    daily_count_limit = models.PositiveIntegerField()
    # The limit for a calendar month. Null means no limit on money.
    spend_limit_usd = DollarsField(null=True)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["project"], name="one_budget_a_project")]


class ModelPrice(ProjectOwned):
    model = models.CharField(max_length=200)
    input_usd_per_million = DollarsField()
    output_usd_per_million = DollarsField()
    max_input_tokens = models.PositiveIntegerField()
    max_output_tokens = models.PositiveIntegerField()
    # When a call cost more than was reserved for it. Setting the price again clears it.
    breached_at = models.DateTimeField(null=True)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["project", "model"], name="one_price_a_model")]

    def cost_of(self, input_tokens: int, output_tokens: int) -> Decimal:
        return (
            input_tokens * self.input_usd_per_million + output_tokens * self.output_usd_per_million
        ) / 10**6

    def cost_if_counted(self, input_tokens: int | None, output_tokens: int | None) -> Decimal | None:
        # No prompt has zero tokens. A proxy reports zero when it does not know.
        if not input_tokens or output_tokens is None:
            return None
        return self.cost_of(input_tokens, output_tokens)

    @property
    def max_charge_usd(self) -> Decimal:
        return self.cost_of(self.max_input_tokens, self.max_output_tokens)


class PaidAttempt(ProjectOwned):
    """The permission to call a model once, and what came of it. `evals.budgets.ledger` changes it."""

    class State(models.TextChoices):
        # Its money is reserved. Nothing can be sent until the row says `sending`.
        HELD = "held"
        SENDING = "sending"
        ANSWERED = "answered"
        # The provider answered, with no verdict.
        FAILED = "failed"
        # It may have been sent, and no answer was stored.
        LOST = "lost"
        # It is certain that nothing was sent.
        RELEASED = "released"

    LIVE = (State.HELD, State.SENDING)
    # The purpose of a replayed agent's own call. It uses money, and none of the daily count.
    AGENT = "agent"

    attempt_id = models.UUIDField(default=uuid.uuid4, unique=True)
    # Null for a replay's call. Its `subject_kind` is then empty, and its `subject_ref` is the scene's name.
    evaluator = models.ForeignKey(
        EvaluatorVersion, on_delete=models.PROTECT, related_name="+", db_index=False, null=True
    )
    replay_id = models.UUIDField(null=True)
    # What a replay's call was for: judge, customer, simulation or the agent itself.
    purpose = models.CharField(max_length=16, null=True)
    subject_kind = models.CharField(max_length=40)
    subject_ref = models.CharField(max_length=200)
    expectation = models.CharField(max_length=64, default="", db_default="")
    origin = models.CharField(max_length=64)
    requested_by = models.CharField(max_length=254)
    state = models.CharField(max_length=16, choices=State, default=State.HELD)
    admitted_at = models.DateTimeField(default=timezone.now)
    # If the attempt is still live at this time, its process is assumed to have died.
    expires_at = models.DateTimeField()
    finished_at = models.DateTimeField(null=True)

    request_digest = models.CharField(max_length=64)
    request_bytes = models.PositiveIntegerField()
    cut_characters = models.PositiveIntegerField()
    redactions = models.PositiveIntegerField()
    policy_revision = models.PositiveIntegerField()

    # The most that it can cost. Null for a model with no price.
    reserved_usd = DollarsField(null=True)
    cost_usd = DollarsField(null=True)
    cost_source = models.CharField(max_length=16, null=True)
    model = models.CharField(max_length=200, null=True)
    input_tokens = models.PositiveIntegerField(null=True)
    output_tokens = models.PositiveIntegerField(null=True)

    code = models.CharField(max_length=40, null=True)
    reason = models.TextField(null=True)
    # When background work may try again. Null if it may not.
    retry_at = models.DateTimeField(null=True)

    class Meta:
        constraints = [
            models.UniqueConstraint(
                fields=["evaluator", "subject_kind", "subject_ref"],
                condition=models.Q(state__in=["held", "sending"]),
                name="one_live_attempt_a_subject",
            )
        ]
        indexes = [
            models.Index(fields=["project", "id"], name="attempts_in_order"),
            models.Index(fields=["evaluator", "subject_ref"], name="attempts_by_subject"),
            models.Index(fields=["state", "expires_at"], name="attempts_by_state"),
        ]


class PaidDay(ProjectOwned):
    """The sums of one day's attempts for one version. See `evals.budgets.ledger.totals_of`."""

    day = models.DateField()
    # Null for the calls of all replays.
    evaluator = models.ForeignKey(
        EvaluatorVersion, on_delete=models.PROTECT, related_name="+", db_index=False, null=True
    )
    charged = models.PositiveIntegerField(default=0)
    held = models.PositiveIntegerField(default=0)
    charged_usd = DollarsField(default=0)
    held_usd = DollarsField(default=0)
    # The number of calls whose cost is known.
    costed = models.PositiveIntegerField(default=0)
    # The number of finished calls with neither a known cost nor a bound on it.
    unbounded = models.PositiveIntegerField(default=0)
    # How many of `charged` and of `held` a replayed agent made itself.
    agent_charged = models.PositiveIntegerField(default=0, db_default=0)
    agent_held = models.PositiveIntegerField(default=0, db_default=0)

    class Meta:
        constraints = [
            models.UniqueConstraint(fields=["project", "day", "evaluator"], name="one_sum_a_day"),
            models.UniqueConstraint(
                fields=["project", "day"], condition=models.Q(evaluator=None), name="one_replay_sum_a_day"
            ),
        ]


class ContentPolicy(ProjectOwned):
    """Which evidence may go to a judge. A project without a policy allows nothing."""

    allow = models.JSONField(default=list)
    redact = models.JSONField(default=list)
    revision = models.PositiveIntegerField(default=0)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["project"], name="one_policy_a_project")]
