"""The Responses API lets a request stand on earlier responses, by their ids."""

from dataclasses import dataclass
from typing import Any

from replays.engine.answers.asking import Api, Asked, Document, objects, read_asked
from replays.engine.answers.writing import OURS
from replays.engine.world.server import BadRequest


@dataclass(frozen=True, slots=True)
class _Earlier:
    items: list[Any]
    # At most this many are read again by a request that continues it. None is unknown.
    tokens: int | None


class History:
    def __init__(self) -> None:
        self._responses: dict[str, _Earlier] = {}
        self._items: dict[str, Document] = {}

    def read(self, api: Api, body: Document) -> Asked:
        given = body.get("messages") if api == "chat" else body.get("input", [])
        if api == "responses" and isinstance(given, str):
            given = [{"role": "user", "content": given}]
        if not isinstance(given, list):
            raise BadRequest(f"`{'messages' if api == 'chat' else 'input'}` must be a list.")
        earlier = self._responses.get(_previous(body))
        items = [*(earlier.items if earlier else ()), *map(self._resolved, given)]
        return read_asked(api, body, items)

    def remember(self, asked: Asked, response: Document, tokens: int | None) -> None:
        output = objects(response.get("output"))
        self._responses[str(response.get("id"))] = _Earlier([*asked.items, *output], tokens)
        self._items |= {str(item.get("id")): item for item in output}

    def for_provider(self, asked: Asked) -> Document:
        """The request with recorded answers written out, since the provider has never seen their ids."""
        body, items = dict(asked.body), objects(asked.body.get("input"))
        if OURS in _previous(body) and _previous(body) in self._responses:
            del body["previous_response_id"]
            items = asked.items
        elif not any(map(_is_ours, items)):
            return body
        body["input"] = [
            {key: value for key, value in self._resolved(item).items() if key != "id"}
            if _is_ours(item)
            else item
            for item in items
        ]
        return body

    def tokens_behind(self, body: Document) -> int | None:
        """A bound on the input that the provider holds and the request only names. None if there is none."""
        named = (item for item in objects(body.get("input")) if _is_reference(item))
        if body.get("conversation") or body.get("prompt") or any(named):
            return None
        if not _previous(body):
            return 0
        earlier = self._responses.get(_previous(body))
        return earlier.tokens if earlier else None

    def _resolved(self, item: Any) -> Any:
        return self._items.get(str(item.get("id")), item) if _is_reference(item) else item


def _previous(body: Document) -> str:
    return str(body.get("previous_response_id") or "")


def _is_reference(item: Any) -> bool:
    return isinstance(item, dict) and (item.get("type") == "item_reference" or item.keys() == {"id"})


def _is_ours(item: Any) -> bool:
    return isinstance(item, dict) and OURS in str(item.get("id"))
