"""A careful client: it notes every answer, and repeats what failed, at the next server if there is one."""

import time
from collections.abc import Sequence
from itertools import count
from typing import Any
from uuid import uuid4

import httpx

from benchmarks.faults.machine import PERSON
from benchmarks.faults.records import Records
from tests.portal.traces.spans import request
from tests.support.portal import DIRECT, PASSWORD

PATIENCE_SECONDS = 180
PROTOBUF = {"Content-Type": "application/x-protobuf"}


class Client:
    def __init__(self, urls: Sequence[str], records: Records, key: str | None = None) -> None:
        self.urls, self.records, self.turns = urls, records, count()
        self.http = httpx.Client(headers={"X-API-Key": key} if key else {}, **DIRECT)

    def once(self, method: str, path: str, **options: Any) -> httpx.Response | None:
        url = self.urls[next(self.turns) % len(self.urls)]
        try:
            answer = self.http.request(method, url + path, **options)
        except httpx.TransportError:
            self.records.answers.append((f"{method} {path}", 0, False))
            return None
        self.records.answers.append((f"{method} {path}", answer.status_code, "Retry-After" in answer.headers))
        return answer

    def send(self, method: str, path: str, **options: Any) -> httpx.Response:
        """Sooner than Retry-After asks, so that every moment of a fault meets requests."""
        deadline = time.monotonic() + PATIENCE_SECONDS
        while time.monotonic() < deadline:
            answer = self.once(method, path, **options)
            if answer is None or answer.status_code == 429 or answer.is_server_error:
                time.sleep(0.25)
            elif answer.is_client_error:
                raise RuntimeError(f"{method} {path} answered {answer.status_code}: {answer.text[:300]}")
            else:
                return answer
        raise RuntimeError(f"{method} {path} did not succeed in {PATIENCE_SECONDS} s.")

    def write(self, method: str, route: str, body: dict[str, Any]) -> Any:
        path, options = f"/api/v1/{route}", {"json": body, "headers": {"Idempotency-Key": uuid4().hex}}
        token = self.send(method, path, **options).json()["structuredContent"]["preview"]["confirm_token"]
        confirmed = self.send(method, path, params={"confirm_token": token}, **options)
        return confirmed.json()["structuredContent"]["receipt"]

    def export(self, spans: Sequence[Any]) -> None:
        answer = self.send(
            "POST", "/v1/traces", content=request(*spans).SerializeToString(), headers=PROTOBUF
        )
        if answer.content:
            raise RuntimeError(f"Spans were rejected: {answer.content!r}")
        self.records.spans += [(span.trace_id.hex(), span.span_id.hex()) for span in spans]

    def sign_in(self) -> None:
        self.send("GET", "/accounts/login/")
        form = {"login": PERSON, "password": PASSWORD, "csrfmiddlewaretoken": self.http.cookies["csrftoken"]}
        self.send("POST", "/accounts/login/", data=form)
        self.http.headers["X-CSRFToken"] = self.http.cookies["csrftoken"]
