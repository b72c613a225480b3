from typing import Annotated, Self

from pydantic import AfterValidator, BaseModel, Field, StringConstraints

from evals.models import ContentPolicy
from evals.scoring.judge.config import EvidenceClass
from evals.scoring.judge.redaction import Redactor
from portal.core.registry.arguments import Arguments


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
