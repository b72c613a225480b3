"""What the senders and the scripted provider wrote down, apart from the product and its database."""

from collections import Counter
from dataclasses import dataclass, field

# An evaluator's id and a run's id.
Work = tuple[str, str]


@dataclass
class Records:
    # Each acknowledged span's run id and span id.
    spans: list[tuple[str, str]] = field(default_factory=list)
    # Each acknowledged label's run id and comment, which no other label has.
    labels: list[tuple[str, str]] = field(default_factory=list)
    backfills: list[str] = field(default_factory=list)
    # What the rules and the acknowledged backfills must score.
    sampled: set[Work] = field(default_factory=set)
    backfilled: set[Work] = field(default_factory=set)
    calls: list[Work] = field(default_factory=list)
    # Each answer's route, status and whether it had Retry-After. The status is 0 if there was no answer.
    answers: list[tuple[str, int, bool]] = field(default_factory=list)

    @property
    def statuses(self) -> Counter[int]:
        return Counter(status for _, status, _ in self.answers)
