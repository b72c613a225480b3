"""A tool call is the registry's `invoke`, with one more scope and an answer of bounded size."""

from collections.abc import Mapping
from typing import Any

from pydantic_core import from_json, to_json

from portal.core.actors import Actor
from portal.core.pagination import Paged
from portal.core.registry.invoke import Preview, authorise, invoke
from portal.core.registry.operation import OPERATIONS, Operation, Read
from portal.core.scopes import Scope
from portal.site.mcp.offer import DESCRIPTIONS
from portal.site.mcp.pieces import MOST_BYTES, first_piece, later_piece, size
from portal.site.mcp.schemas import steering
from replayproof.common.refusals import Refusal, did_you_mean


def authorise_tool(operation: Operation[Any, Any], actor: Actor) -> None:
    # More scopes would not help the wrong kind of caller, so that refusal comes first.
    if actor.kind in operation.actor_kinds:
        actor.require([*operation.scopes, Scope.MCP_READ if isinstance(operation, Read) else Scope.MCP_WRITE])
    authorise(operation, actor)


def call_tool(name: str, actor: Actor, given: Mapping[str, Any]) -> dict[str, Any]:
    operation = _offered(name)
    authorise_tool(operation, actor)
    steered = {field: given.get(field) for field in steering(operation)}
    for field, value in steered.items():
        if not isinstance(value, str | None):
            raise Refusal("invalid_argument", f"{field}: Give it as text.")
    arguments = {field: value for field, value in given.items() if field not in steered}
    if isinstance(operation, Read):
        answer = _read(operation, actor, arguments)
    else:
        done = invoke(operation, actor, arguments, steered["confirm_token"], steered["idempotency_key"])
        answer = _plain({"preview" if isinstance(done, Preview) else "receipt": done})
    if not steered["part"]:
        return first_piece(answer)
    try:
        return later_piece(answer, steered["part"])
    except Refusal:
        # The preview's `part` was left in the confirmation. An error would hide that the write was applied.
        if "receipt" in answer:
            return first_piece(answer)
        raise


def _offered(name: str) -> Operation[Any, Any]:
    if name in DESCRIPTIONS:
        return OPERATIONS[name]
    hint = did_you_mean(name, DESCRIPTIONS) or " List the tools to see their names."
    if name in OPERATIONS:
        hint = " That operation is in the portal, the REST API and the command line."
    raise Refusal("not_found", f"There is no such tool.{hint}", 404)


def _read(operation: Read[Any, Any], actor: Actor, arguments: dict[str, Any]) -> dict[str, Any]:
    """A page that is too long is read again with fewer rows, so that its cursor skips none."""
    answer = _plain(invoke(operation, actor, arguments))
    if issubclass(operation.input, Paged):
        while size(answer) > MOST_BYTES and (rows := _rows(answer)) > 1:
            fewer = max(1, min(rows * MOST_BYTES // size(answer), rows * 3 // 4))
            answer = _plain(invoke(operation, actor, arguments | {"limit": fewer}))
            if _rows(answer) >= rows:
                break
    return answer


def _rows(page: dict[str, Any]) -> int:
    return next((len(value) for value in page.values() if isinstance(value, list)), 0)


def _plain(answer: Any) -> dict[str, Any]:
    """Exactly what REST would send."""
    plain: dict[str, Any] = from_json(to_json(answer))
    return plain
