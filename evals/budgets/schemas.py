"""The inputs and outputs of the operations on budgets, prices, paid calls and the content policy."""

from datetime import date, datetime
from decimal import Decimal
from typing import Annotated, Literal, Self
from uuid import UUID

from pydantic import AfterValidator, BaseModel, Field, PlainSerializer, StringConstraints

from evals.evaluators.schemas import EvaluatorRef
from evals.models import ContentPolicy, PaidAttempt
from evals.scoring.judge_evidence import EvidenceClass
from evals.scoring.kinds import SubjectKind
from evals.scoring.patterns import Redactor
from portal.core.registry.arguments import Arguments, Count, OrNone
from portal.core.registry.operation import FromRow

# Amounts are sent as text, because a client would read a JSON number as floating point.
Dollars = Annotated[Decimal, PlainSerializer(lambda amount: f"{amount.normalize() + 0:f}", return_type=str)]
Limit = Annotated[Dollars, Field(ge=0, le=1_000_000, decimal_places=12)]
Price = Annotated[Dollars, Field(ge=0, le=10_000, decimal_places=6)]
Tokens = Annotated[int, Field(ge=1, le=4_000_000)]


class NewBudget(Arguments):
    daily_count_limit: Count = Field(description="Paid evaluations a UTC day.")
    spend_limit_usd: OrNone[Limit] = Field(
        None,
        description="US dollars a calendar month. `none` is no money limit; left out, it stays as it is.",
    )


class CountUse(BaseModel):
    day: date
    used: int = Field(description="Charged and held together.")
    charged: int = Field(description="Calls that a provider answered.")
    held: int = Field(description="Calls under way, and calls that may have been sent.")
    left: int


class MoneyUse(BaseModel):
    month: str
    charged_usd: Dollars = Field(description="The known costs.")
    held_usd: Dollars = Field(description="The most that the calls of unknown cost can have cost.")
    left_usd: Dollars | None
    unbounded_calls: int = Field(
        description="Calls with neither a known cost nor a price. In no amount above."
    )


class AllowanceView(BaseModel):
    period: str
    used: int
    limit: int | None
    left: int | None
    plan_revision: int
    resets_at: datetime


class BudgetView(BaseModel):
    configured: bool = Field(description="Until a budget is set, no paid call is made.")
    daily_count_limit: int | None
    spend_limit_usd: Dollars | None
    count: CountUse
    spend: MoneyUse
    breached_models: list[str] = Field(
        description="While there is one, a positive money limit allows no call."
    )
    allowance: AllowanceView | None = Field(description="Sampled jobs this month. Null if it cannot be read.")


class NewPrice(Arguments):
    model: Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=200)]
    input_usd_per_million: Price
    output_usd_per_million: Price
    max_input_tokens: Tokens = Field(description="Prompts are kept within this many bytes.")
    max_output_tokens: Tokens = Field(description="Reasoning counts against it.")


class PriceView(FromRow):
    model: str
    input_usd_per_million: Dollars
    output_usd_per_million: Dollars
    max_input_tokens: int
    max_output_tokens: int
    max_charge_usd: Dollars = Field(description="Reserved for each call.")
    breached_at: datetime | None


class CallView(FromRow):
    attempt_id: UUID
    model: str | None = Field(description="The model that the provider says answered.")
    input_tokens: int | None
    output_tokens: int | None
    cost_usd: Dollars | None = Field(description="Null when it is not known.")
    cost_source: Literal["provider", "price", "rejection", "admin"] | None = Field(
        description="Reported by the provider, worked out from the tokens and the project's price, "
        "nothing since the provider turned the request away, or settled by an admin."
    )
    request_digest: str = Field(description="SHA-256 of the request's body. Empty for an agent's own call.")
    request_bytes: int
    cut_characters: int
    redactions: int


class AttemptView(CallView):
    evaluator: EvaluatorRef | None = Field(description="Null for a replay's call.")
    replay_id: UUID | None
    purpose: Literal["judge", "customer", "simulation", "agent"] | None = Field(
        description="Of a replay's call."
    )
    subject_kind: SubjectKind | None
    subject_ref: str = Field(description="For a replay's call, its scene.")
    state: PaidAttempt.State
    origin: str
    requested_by: str
    admitted_at: datetime
    finished_at: datetime | None
    reserved_usd: Dollars | None
    code: str | None
    reason: str | None

    @classmethod
    def of(cls, attempt: PaidAttempt) -> Self:
        evaluator, kind = attempt.evaluator and attempt.evaluator.ref, attempt.subject_kind or None
        return cls.model_validate(vars(attempt) | {"evaluator": evaluator, "subject_kind": kind})


# The code by which a settlement chooses the calls that gave a verdict but reported no usage.
NO_USAGE = "no_usage_reported"


class Settlement(Arguments):
    cost_usd: Price = Field(description="What each call cost, not their total. 0 if they were not billed.")
    reason: Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=500)] = Field(
        description="How you know. It is kept in the audit log."
    )
    attempt_ids: list[UUID] | None = Field(
        None, min_length=1, max_length=1000, description="By default, every unresolved call that has ended."
    )
    code: str | None = Field(
        None,
        min_length=1,
        max_length=40,
        description=f"Only calls that ended with this code. `{NO_USAGE}` is for verdicts of unknown cost.",
    )


class Settled(BaseModel):
    settled: int
    released_usd: Dollars = Field(description="What these calls held.")
    charged_usd: Dollars = Field(description="What they are charged in all.")
    spend: MoneyUse


class PauseView(FromRow):
    code: str = Field(description="What the latest call failed with.")
    until: datetime
    message: str


class DayView(BaseModel):
    day: date
    evaluator: EvaluatorRef | None = Field(description="Null for the calls of replays.")
    charged: int
    held: int
    charged_usd: Dollars | None = Field(description="The known costs. Null when no charged call has one.")
    held_usd: Dollars
    unbounded: int = Field(description="Calls with neither a known cost nor a price.")


def _compilable(patterns: list[str]) -> list[str]:
    Redactor(patterns)
    return patterns


Pattern = Annotated[str, StringConstraints(min_length=1, max_length=2000)]


class Transfer(Arguments):
    allow: list[EvidenceClass] = Field(max_length=20, description="The classes of evidence that may leave.")
    redact: Annotated[list[Pattern], AfterValidator(_compilable)] = Field(
        [],
        max_length=50,
        description="RE2 patterns whose matches are removed first. Left out, they stay as they are.",
        json_schema_extra={"x-verbatim": True},
    )


class NewPolicy(Arguments):
    judge_transfer: Transfer


class TransferView(BaseModel):
    allow: list[EvidenceClass]
    redact: list[str]


class PolicyView(BaseModel):
    judge_transfer: TransferView
    revision: int

    @classmethod
    def of(cls, policy: ContentPolicy) -> Self:
        return cls(
            judge_transfer=TransferView(allow=policy.allow, redact=policy.redact), revision=policy.revision
        )
