"""What the database holds, read with plain SQL."""

from dataclasses import dataclass
from decimal import Decimal
from typing import NamedTuple
from uuid import UUID

import zstandard

from benchmarks.faults.machine import Machine
from benchmarks.faults.records import Work
from portal.traces.fragments import read_spans

OPEN_WORK = {
    "jobs": "evals_job WHERE finished_at IS NULL",
    "backfill batches": "evals_backfillbatch WHERE finished_at IS NULL",
    "paid attempts": "evals_paidattempt WHERE state IN ('held', 'sending')",
    "runs to index": "runs_unindexedrun",
    "runs to sample": "runs_storedrun WHERE settled_batch IS NULL AND replay_id IS NULL",
    "rules behind": "evals_samplingrule WHERE seen_batch < (SELECT max(settled_batch) FROM runs_storedrun)",
    "replays": "replays_replay WHERE finished_at IS NULL",
}
_BY_EVALUATOR = "JOIN evals_evaluatorversion version ON version.id = own.evaluator_id"


class Attempt(NamedTuple):
    work: Work
    state: str
    reserved_usd: Decimal


class Ledger(NamedTuple):
    charged: int
    held: int
    charged_usd: Decimal
    held_usd: Decimal


@dataclass
class Stored:
    # From the fragments themselves.
    spans: list[tuple[str, str]]
    span_counts: dict[str, int]
    labels: list[tuple[str, str]]
    results: list[Work]
    attempts: list[Attempt]
    ledger: Ledger
    allowance_used: int
    # Each backfill's total, and the sum of its batches' outcomes.
    backfills: dict[str, tuple[int, int]]
    open_work: dict[str, int]


def open_work(machine: Machine) -> dict[str, int]:
    with machine.database() as database:
        counts = {
            name: database.execute(f"SELECT count(*) FROM {rows}").fetchone()[0]
            for name, rows in OPEN_WORK.items()
        }
    return {name: number for name, number in counts.items() if number}


def read_stored(machine: Machine) -> Stored:
    with machine.database() as database:

        def rows(query: str) -> list[tuple]:  # type: ignore[type-arg]
            return [tuple(row) for row in database.execute(query)]

        fragments = rows(
            "SELECT run.run_id, data FROM runs_storedfragment own "
            "JOIN runs_storedrun run ON run.id = own.run_id WHERE replay_id IS NULL"
        )
        attempts = rows(
            "SELECT version.evaluator_id, subject_ref, state, reserved_usd "
            f"FROM evals_paidattempt own {_BY_EVALUATOR}"
        )
        [days] = rows("SELECT sum(charged), sum(held), sum(charged_usd), sum(held_usd) FROM evals_paidday")
        charged, held, charged_usd, held_usd = (int(amount or 0) for amount in days)
        backfills = rows(
            "SELECT own.backfill_id, total, sum(scored + unmeasurable + refused) FROM evals_backfill own "
            "JOIN evals_backfillbatch batch ON batch.backfill_id = own.id GROUP BY own.backfill_id, total"
        )
        return Stored(
            spans=[
                (run, span.span_id)
                for run, data in fragments
                for span in read_spans(zstandard.decompress(data[1:]))
            ],
            span_counts=dict(rows("SELECT run_id, span_count FROM runs_storedrun WHERE replay_id IS NULL")),
            labels=rows(
                "SELECT subject_ref, comment FROM annotations_judgment own "
                "JOIN annotations_answer answer ON answer.judgment_id = own.id WHERE label = 'pass'"
            ),
            results=rows(f"SELECT version.evaluator_id, subject_ref FROM evals_result own {_BY_EVALUATOR}"),
            attempts=[Attempt((name, ref), state, _usd(held)) for name, ref, state, held in attempts],
            ledger=Ledger(charged, held, _usd(charged_usd), _usd(held_usd)),
            allowance_used=sum(used for (used,) in rows("SELECT used FROM evals_allowanceuse")),
            backfills={str(UUID(str(name))): (total, ended) for name, total, ended in backfills},
            open_work=open_work(machine),
        )


def _usd(trillionths: int) -> Decimal:
    return Decimal(trillionths) / 10**12
