"""Compares the senders' and the provider's records with the database."""

from collections import Counter
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from decimal import Decimal

from benchmarks.faults.judge import USD_A_CALL
from benchmarks.faults.records import Records
from benchmarks.faults.stored import Ledger, Stored


@dataclass(frozen=True)
class Check:
    name: str
    examined: int
    violations: list[str]

    @property
    def passed(self) -> bool:
        """One that examined nothing has shown nothing."""
        return self.examined > 0 and not self.violations


def check_all(records: Records, stored: Stored) -> list[Check]:
    return [
        _spans(records, stored),
        Check(
            "acknowledged labels stored once", len(records.labels), differences(records.labels, stored.labels)
        ),
        Check("no second result", len(stored.results), repeats(stored.results)),
        Check("no second paid call", len(records.calls), repeats(records.calls)),
        _ledgers(records, stored),
        _work(records, stored),
        check_answers(records),
    ]


def report(checks: Iterable[Check]) -> bool:
    passed = True
    for check in checks:
        verdict = "ok" if check.passed else f"FAILED, violations: {len(check.violations):,}"
        print(f"  {check.name:<52}{check.examined:>7,} examined  {verdict}", flush=True)
        for violation in check.violations[:5]:
            print(f"      {violation}")
        passed &= check.passed
    return passed


def repeats(found: Iterable[Hashable]) -> list[str]:
    return [f"{each} occurs {times} times" for each, times in Counter(found).items() if times > 1]


def differences(expected: Iterable[Hashable], found: Iterable[Hashable]) -> list[str]:
    wanted, present = Counter(set(expected)), Counter(found)
    return [f"{each} is missing" for each in wanted - present] + [
        f"{each} is one too many" for each in present - wanted
    ]


def check_answers(records: Records) -> Check:
    wrong = [
        f"{route} answered {status}" + (" without Retry-After" if status in (429, 503) else "")
        for route, status, has_retry_after in records.answers
        if status >= 400 and not (status in (429, 503) and has_retry_after)
    ]
    return Check(
        "no error but 429 or 503 with Retry-After", len(records.answers) - records.statuses[0], wrong
    )


def _spans(records: Records, stored: Stored) -> Check:
    sent = Counter(run for run, _ in set(records.spans))
    miscounted = [
        f"run {run} counts {stored.span_counts.get(run)} of {spans} spans"
        for run, spans in sent.items()
        if stored.span_counts.get(run) != spans
    ]
    violations = differences(records.spans, stored.spans) + miscounted
    return Check("acknowledged spans stored once", len(records.spans), violations)


def _ledgers(records: Records, stored: Stored) -> Check:
    answered = [each.work for each in stored.attempts if each.state == "answered"]
    lost = [each for each in stored.attempts if each.state == "lost"]
    booked, called = {*answered, *(each.work for each in lost)}, set(records.calls)
    violations = [f"the call for {work} is in no ledger" for work in called - booked]
    violations += [f"{work} is charged, but the provider had no call" for work in set(answered) - called]
    violations += [f"{work} is charged, but has no result" for work in set(answered) - set(stored.results)]
    held_usd = sum((each.reserved_usd for each in lost), Decimal(0))
    expected = Ledger(len(answered), len(lost), len(answered) * Decimal(USD_A_CALL), held_usd)
    if stored.ledger != expected:
        violations.append(f"the days sum to {stored.ledger}, and the attempts to {expected}")
    if stored.allowance_used != len(records.sampled):
        violations.append(
            f"{len(records.sampled)} sampled subjects used {stored.allowance_used} of the allowance"
        )
    violations += [
        f"backfill {name} accounts for {ended} of {total}"
        for name, (total, ended) in stored.backfills.items()
        if total != ended
    ]
    violations += differences(records.backfills, list(stored.backfills))
    return Check(
        "ledgers add up", len(stored.attempts) + stored.allowance_used + len(stored.backfills), violations
    )


def _work(records: Records, stored: Stored) -> Check:
    """A call that may have been paid for is never made again, so its subject ends without a result."""
    lost = {each.work for each in stored.attempts if each.state == "lost"}
    wanted = records.sampled | records.backfilled
    violations = [f"{number} {name} still open" for name, number in stored.open_work.items()]
    violations += differences(wanted, {*stored.results, *lost})
    return Check("all work finished unaided", len(wanted), violations)
