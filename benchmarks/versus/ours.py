"""Replayproof, as `replayproof serve` runs it with default settings."""

import json
import math
import subprocess
from collections.abc import Callable
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any

import httpx

from benchmarks import many_runs
from benchmarks.versus.checks import require, wait_until
from benchmarks.versus.product import Counts, Product
from benchmarks.versus.rules import Rule
from benchmarks.versus.workload import PROJECT
from tests.support.portal import PASSWORD, Portal

LOGIN = "/accounts/login/"
RUN_LIST = f"/p/{PROJECT}/runs/"


class Replayproof(Product):
    sqlite_file = "replayproof.sqlite3"

    def __init__(self, folder: Path, database_url: str | None) -> None:
        super().__init__(folder, database_url)
        self.data = folder / "home"
        self.portal = Portal(folder, database_url)
        # Phoenix's launcher clears it too: an installed product starts from compiled code.
        self.portal.env.pop("PYTHONDONTWRITEBYTECODE", None)
        self.portal.add_project(PROJECT)
        self.client.headers["X-API-Key"] = self.portal.key
        self.signed_in = False

    def launch(self) -> subprocess.Popen[bytes]:
        self.portal.launch(self.portal.command, "serve", "--port", str(self.port))
        return self.portal.process

    def first_page(self) -> httpx.Response:
        """The run list. Only the first start, which is never timed, has to sign in."""
        if not self.signed_in:
            token = self.client.get(LOGIN).raise_for_status().cookies["csrftoken"]
            form = {"login": f"{PROJECT}@example.com", "password": PASSWORD, "csrfmiddlewaretoken": token}
            require(self.client.post(LOGIN, data=form).is_redirect, "Signing in failed.")
            self.signed_in = True
        return self.client.get(RUN_LIST)

    def counts(self) -> Counts:
        counts = self._read("/run-counts")
        return Counts(counts["runs"], counts["spans"])

    def finish_indexing(self) -> None:
        search = partial(self._read, "/runs", q="the", limit=1)
        wait_until(lambda: not search()["unindexed_runs"], "the search index")
        require(search()["runs"], "The search index finds nothing.")

    def prepare_scoring(self, name: str, rule: Rule, since: datetime) -> Callable[[], None]:
        evaluator = {"evaluator_id": name, "kind": rule.kind, "config_json": json.dumps(rule.config)}
        self._preview("/evaluation/evaluators", evaluator)()
        wanted = {"evaluator": {"evaluator_id": name, "version": 1}, "filter": {"from": since.isoformat()}}
        confirm = self._preview("/evaluation/backfills", wanted)

        def score() -> None:
            progress = partial(self._read, f"/evaluation/backfills/{confirm()['backfill_id']}")
            wait_until(lambda: self._is_done(progress()), "the backfill")

        return score

    def stored_verdicts(self, name: str) -> dict[str, float]:
        verdicts: dict[str, float] = {}
        query: dict[str, Any] = {"evaluator_id": name, "limit": 1000}
        while True:
            page = self._read("/evaluation/results", **query)
            verdicts |= {each["provenance"]["subject_ref"]: each["numeric_value"] for each in page["results"]}
            if not page["pagination"]["next_cursor"]:
                return verdicts
            query["cursor"] = page["pagination"]["next_cursor"]

    def list_pages(self) -> dict[str, str]:
        return {"Runs page": RUN_LIST}

    def list_request(self, page: str, question: str) -> Callable[[], httpx.Response]:
        return partial(self.client.get, page)

    def grow(self, runs: int) -> None:
        """Copies the stored runs until there are at least that many."""
        stored = self.counts().runs
        copies = math.ceil((runs - stored) / min(stored, many_runs.SEED_RUNS))
        many_runs.multiply(self.portal, (copies + 1) * many_runs.SEED_RUNS)
        require(self.counts().runs >= runs, f"Filling stopped short of {runs:,} runs.")

    @staticmethod
    def _is_done(backfill: dict[str, Any]) -> bool:
        require(not backfill["reused"], "The backfill reused earlier results.")
        return bool(backfill["status"] == "done")

    def _read(self, route: str, **query: Any) -> Any:
        return self.client.get(f"/api/v1{route}", params=query).raise_for_status().json()

    def _preview(self, route: str, body: dict[str, Any]) -> Callable[[], Any]:
        """Returns the confirming request, which gives the receipt."""

        def send(**query: str) -> Any:
            answer = self.client.post(f"/api/v1{route}", json=body, params=query)
            require(answer.is_success, f"{route} answered {answer.text}")
            return answer.json()["structuredContent"]

        token = send()["preview"]["confirm_token"]
        return lambda: send(confirm_token=token)["receipt"]
