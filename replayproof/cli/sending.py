"""Writes whose command is its own confirmation: they only add what the user named."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import httpx

from replayproof.cli.client import call, connect


class Sender:
    def __init__(self, client: httpx.Client, project: str | None) -> None:
        self._client, self._query = client, {"project_id": project} if project else {}

    def preview(self, route: str, packed: str) -> dict[str, Any]:
        return self._post(route, packed, {}, "preview")

    def confirm(self, route: str, packed: str, preview: dict[str, Any]) -> dict[str, Any]:
        return self._post(route, packed, {"confirm_token": preview["confirm_token"]}, "receipt")

    def write(self, route: str, packed: str) -> dict[str, Any]:
        return self.confirm(route, packed, self.preview(route, packed))

    def _post(self, route: str, packed: str, query: dict[str, str], part: str) -> dict[str, Any]:
        body = {"packed": packed}
        answer = call(self._client, "POST", f"/api/v1{route}", json=body, params=self._query | query)
        return dict(answer["structuredContent"][part])


@contextmanager
def sender(project: str | None) -> Iterator[Sender]:
    with connect() as client:
        yield Sender(client, project)
