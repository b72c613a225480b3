"""The Responses API lets a request stand on earlier responses, by their ids."""

from dataclasses import dataclass
from typing import Any

from replays.engine.answers.asking import Api, Document, ModelRequest, objects, read_model_request
from replays.engine.answers.writing import RECORDED_ID_MARK
from replays.engine.world.server import BadRequest


@dataclass(frozen=True, slots=True)
class _StoredResponse:
    items: list[Any]
    # At most this many are read again by a request that continues it. None is unknown.
    tokens: int | None


class ResponseHistory:
    def __init__(self) -> None:
        self._responses: dict[str, _StoredResponse] = {}
        self._items: dict[str, Document] = {}

    def read(self, api: Api, body: Document) -> ModelRequest:
        given = body.get("messages") if api == "chat" else body.get("input", [])
        if api == "responses" and isinstance(given, str):
            given = [{"role": "user", "content": given}]
        if not isinstance(given, list):
            raise BadRequest(f"`{'messages' if api == 'chat' else 'input'}` must be a list.")
        earlier = self._responses.get(_previous_response_id(body))
        items = [*(earlier.items if earlier else ()), *map(self._resolved, given)]
        return read_model_request(api, body, items)

    def remember(self, asked: ModelRequest, response: Document, tokens: int | None) -> None:
        output = objects(response.get("output"))
        self._responses[str(response.get("id"))] = _StoredResponse([*asked.items, *output], tokens)
        self._items |= {str(item.get("id")): item for item in output}

    def for_provider(self, asked: ModelRequest) -> Document:
        """The request with recorded answers written out, since the provider has never seen their ids."""
        body, items = dict(asked.body), objects(asked.body.get("input"))
        if RECORDED_ID_MARK in _previous_response_id(body) and _previous_response_id(body) in self._responses:
            del body["previous_response_id"]
            items = asked.items
        elif not any(map(_has_recorded_id, items)):
            return body
        body["input"] = [
            {key: value for key, value in self._resolved(item).items() if key != "id"}
            if _has_recorded_id(item)
            else item
            for item in items
        ]
        return body

    def tokens_behind(self, body: Document) -> int | None:
        """A bound on the input that the provider holds and the request only names. None if there is none."""
        named = (item for item in objects(body.get("input")) if _is_reference(item))
        if body.get("conversation") or body.get("prompt") or any(named):
            return None
        if not _previous_response_id(body):
            return 0
        earlier = self._responses.get(_previous_response_id(body))
        return earlier.tokens if earlier else None

    def _resolved(self, item: Any) -> Any:
        return self._items.get(str(item.get("id")), item) if _is_reference(item) else item


def _previous_response_id(body: Document) -> str:
    return str(body.get("previous_response_id") or "")


def _is_reference(item: Any) -> bool:
    return isinstance(item, dict) and (item.get("type") == "item_reference" or item.keys() == {"id"})


def _has_recorded_id(item: Any) -> bool:
    return isinstance(item, dict) and RECORDED_ID_MARK in str(item.get("id"))
