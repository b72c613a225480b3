"""Arize Phoenix, by the fastest path that its API offers for each job."""

import json
import subprocess
from collections import defaultdict
from collections.abc import Callable
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

import httpx

from benchmarks.versus.browser import new_browser
from benchmarks.versus.checks import require, wait_until
from benchmarks.versus.product import Counts, Product
from benchmarks.versus.rules import Rule, SpanRow
from benchmarks.versus.workload import PROJECT

# The launcher switches off outbound features by name, so it suits only the version it was checked against.
VERSION = "20.26.1"
LAUNCHER = Path(__file__).parents[1] / "phoenix_up.sh"
# One INSERT holds all that is queued, and falls back to a row at a time past the limit on parameters.
ANNOTATIONS_A_REQUEST = 2000


def is_installed(venv: Path) -> bool:
    return any(venv.glob(f"lib/*/site-packages/arize_phoenix-{VERSION}.dist-info"))


class Phoenix(Product):
    sqlite_file = "phoenix.db"

    def __init__(self, folder: Path, database_url: str | None, venv: Path) -> None:
        super().__init__(folder, database_url)
        self.venv, self.data = venv, folder / "data"

    def launch(self) -> subprocess.Popen[bytes]:
        command = ["bash", str(LAUNCHER), str(self.venv), str(self.port), str(self.data)]
        if self.database_url:
            # SQLAlchemy takes a socket's folder only from the query.
            url = urlsplit(self.database_url)
            socket_folder = unquote(url.netloc.partition("@")[2])
            command.append(f"postgresql://{url.username}@{url.path}?host={socket_folder}")
        with (self.folder / "log").open("w") as log:
            return subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, start_new_session=True
            )

    def first_page(self) -> httpx.Response:
        return self.client.get("/projects")

    def counts(self) -> Counts:
        project = self._project("traceCount recordCount")
        return Counts(project["traceCount"], project["recordCount"]) if project else Counts(0, 0)

    def finish_indexing(self) -> None:
        """Phoenix has no text index. Its other indexes are written with the spans."""

    def prepare_scoring(self, name: str, rule: Rule, since: datetime) -> Callable[[], None]:
        return partial(self._score, name, rule, since)

    def stored_verdicts(self, name: str) -> dict[str, float]:
        verdicts: dict[str, float] = {}
        query: dict[str, Any] = {"identifier": name, "limit": 10_000}
        while True:
            page = self._annotations(**query)
            verdicts |= {each["trace_id"]: each["result"]["score"] for each in page["data"]}
            if not page["next_cursor"]:
                return verdicts
            query["cursor"] = page["next_cursor"]

    def list_pages(self) -> dict[str, str]:
        """The Spans tab opens on root spans, so it too has a row for each run."""
        project = f"/projects/{self._project('id')['id']}"
        return {"Spans tab": f"{project}/spans", "Traces tab": f"{project}/traces"}

    def list_request(self, page: str, question: str) -> Callable[[], httpx.Response]:
        with new_browser({}) as browser:
            query = browser.query_for_rows(self.url + page, question)
        return partial(self.client.post, "/graphql", json=query)

    def _score(self, name: str, rule: Rule, since: datetime) -> None:
        """Phoenix has no rules that run on stored traces: a client fetches, decides and writes back."""
        runs: dict[str, list[SpanRow]] = defaultdict(list)
        for span in self._spans(rule, since):
            runs[span["context.trace_id"]].append(span)
        named = {"name": name, "identifier": name, "annotator_kind": "CODE"}
        annotations = [
            {**named, "trace_id": trace_id, "result": {"score": float(rule.holds(spans))}}
            for trace_id, spans in runs.items()
            if any(span["parent_id"] is None for span in spans)
        ]
        for first in range(0, len(annotations), ANNOTATIONS_A_REQUEST):
            self._store(name, annotations[first : first + ANNOTATIONS_A_REQUEST])

    def _store(self, name: str, annotations: list[dict[str, Any]]) -> None:
        """Through the queue, which inserts in bulk; `sync=true` inserts a row at a time."""
        self.client.post("/v1/trace_annotations", json={"data": annotations}).raise_for_status()
        last = annotations[-1]["trace_id"]
        wait_until(lambda: self._annotations(identifier=name, trace_ids=last)["data"], "the results")

    def _spans(self, rule: Rule, since: datetime) -> list[SpanRow]:
        """The request behind the client library's `get_spans_dataframe`, less the cost of its pandas."""
        columns = ("context.trace_id", "parent_id", *rule.columns)
        query = {"select": {key: {"key": key} for key in columns}, "filter": {"condition": rule.condition}}
        answer = self.client.post(
            "/v1/spans",
            params={"project_name": PROJECT},
            headers={"Accept": "application/json"},
            json={"queries": [query], "start_time": since.isoformat(), "limit": 10**9},
        )
        # A multipart answer of one part: boundary, header, empty line, table. Columns are numbered: 1_name.
        table = json.loads(answer.raise_for_status().content.split(b"\r\n")[3])
        return [{key.partition("_")[2]: value for key, value in row.items()} for row in table["data"]]

    def _annotations(self, **query: Any) -> Any:
        answer = self.client.get(f"/v1/projects/{PROJECT}/trace_annotations", params=query)
        return answer.raise_for_status().json()

    def _project(self, fields: str) -> Any:
        query = f'{{ getProjectByName(name: "{PROJECT}") {{ {fields} }} }}'
        answer = self.client.post("/graphql", json={"query": query}).raise_for_status().json()
        require("errors" not in answer, f"Phoenix answered {answer.get('errors')}")
        return answer["data"]["getProjectByName"]
