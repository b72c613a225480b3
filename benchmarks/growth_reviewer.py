"""A signed-in reviewer for `benchmarks.growth`, who sends what the pages send."""

import json
import time
from collections import Counter
from typing import Any
from uuid import uuid4

import httpx

from tests.support.portal import PASSWORD, Portal

PROJECT = "/p/support/"


class Reviewer:
    def __init__(self, portal: Portal, email: str, queue_id: str) -> None:
        self.client = httpx.Client(base_url=portal.url, trust_env=False, timeout=120)
        self.desk = f"{PROJECT}queues/{queue_id}/review/"
        # Every answer that was not a 2xx.
        self.failures: Counter[str] = Counter()
        self.held: list[str] = []
        self.client.get("/accounts/login/")
        signed_in = self._post("/accounts/login/", login=email, password=PASSWORD)
        assert signed_in.status_code == 302, signed_in.text

    def open(self, path: str) -> float:
        """Seconds until the page has arrived."""
        started = time.perf_counter()
        self._note(path, self.client.get(PROJECT + path))
        return time.perf_counter() - started

    def label(self) -> float:
        """Seconds until the label is stored and the next item has arrived."""
        if not self.held:
            self._step(action="fetch")
        assert self.held, f"The queue gave no item: {self.failures}"
        started = time.perf_counter()
        arguments = {"item_id": self.held[0], "answers": {"good": "pass"}}
        self._step(action="submit", arguments=arguments, key=str(uuid4()), have=self.held)
        return time.perf_counter() - started

    def _step(self, **step: Any) -> None:
        answer = self._post(self.desk, step=json.dumps(step))
        self._note("label", answer)
        if answer.is_success:
            self.held = answer.json()["held"]

    def _post(self, path: str, **form: str) -> httpx.Response:
        token = next(value for name, value in self.client.cookies.items() if "csrf" in name)
        return self.client.post(path, data=form | {"csrfmiddlewaretoken": token})

    def _note(self, what: str, answer: httpx.Response) -> None:
        if not answer.is_success:
            self.failures[f"{answer.status_code} from {what or 'the overview'}"] += 1
