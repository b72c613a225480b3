"""Make the list of a `writes` check from the writes of production, or of the trials that a user accepts."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from evals.scoring.patterns import MARK
from evals.scoring.tool_calls.loose_match import decoded, name_words
from portal.traces.run import Run
from replays.engine.importer.secrets import find_secrets
from replays.engine.scenes.production import Definition
from replays.engine.scenes.scene import Check, SceneTool, writes_in
from replays.engine.scenes.write_arguments import ids_in, is_fresh, may_vary
from replays.engine.scenes.writes import MAX_ALLOWED_WRITES, AllowedWrite, MadeWrite, WriteTally

SAME_WRITES = "same_writes"
# A longer text is not copied into scene.yaml, which people read and whose size a portal limits.
LONGEST_VALUE = 4000
MOST_IDS = 20


def writes_check(
    runs: Sequence[Run], tools: Sequence[SceneTool], definitions: Mapping[str, Definition]
) -> Check | None:
    """None if the traces do not show all of production's writes, since a good agent could then fail."""
    writes = writes_in(runs, tools)
    harmless = {tool.name for tool in tools if tool.effect != "write"}
    hidden = any(gap.code == "redacted" for run in runs for gap in run.missing)
    if any(run.tool_names is None or set(run.unrecorded_calls or ()) - harmless for run in runs):
        return None
    if not all(_has_arguments(write, definitions.get(write.tool), hidden) for write in writes):
        return None
    allowed: list[AllowedWrite] = []
    tally = extend_to_fit(allowed, writes, definitions)
    if len(allowed) > MAX_ALLOWED_WRITES:
        return None
    entries = [as_written(each) | {"at_most": tally.counts[index]} for index, each in enumerate(allowed)]
    return Check.model_validate({"name": SAME_WRITES, "writes": entries})


def _has_arguments(write: MadeWrite, definition: Definition | None, hidden: bool) -> bool:
    if write.arguments not in (None, ""):
        return isinstance(decoded(write.arguments), dict)
    # A tool that takes no arguments often has none recorded.
    schema = definition.parameters if definition else None
    return not schema.get("properties") if isinstance(schema, dict) else not hidden


def extend_to_fit(
    allowed: list[AllowedWrite], writes: Iterable[MadeWrite], definitions: Mapping[str, Definition]
) -> WriteTally:
    """Count the writes, and add an entry to `allowed` for each that fits none. It stops past the limit."""
    tally = WriteTally(allowed)
    for write in writes:
        if len(allowed) <= MAX_ALLOWED_WRITES and not tally.count(write):
            allowed.append(entry_for(write, definitions.get(write.tool)))
            tally.counts[len(allowed) - 1] = 1
    return tally


def as_written(allowed: AllowedWrite) -> dict[str, Any]:
    return allowed.model_dump(exclude_defaults=True)


def entry_for(write: MadeWrite, definition: Definition | None) -> AllowedWrite:
    choices = set(_names_with_choices(definition.parameters if definition else None))
    ignore: dict[str, None] = {}
    texts = []

    def compared(value: Any) -> Any:
        value = decoded(value)
        if isinstance(value, list):
            return list(map(compared, value))
        if not isinstance(value, dict):
            return value
        for name, item in value.items():
            item = decoded(item)
            if name in write.ignored or is_fresh(name) or _stays_out(name, item):
                ignore[name] = None
            elif name not in choices and may_vary(name, item):
                ignore[name] = None
                texts.append(item)
        return {name: compared(item) for name, item in value.items() if name not in ignore}

    given = decoded(write.arguments)
    given = given if isinstance(given, dict) else {}
    arguments = compared({name: value for name, value in given.items() if name not in write.defaults})
    about = [] if _has_target(arguments) else ids_in(texts)[:MOST_IDS]
    return AllowedWrite(tool=write.tool, arguments=arguments, ignore=list(ignore), about=about)


def _has_target(arguments: dict[str, Any]) -> bool:
    return bool(ids_in(arguments)) or any(name_words(name) & {"id", "ids"} for name in arguments)


def _stays_out(name: str, value: Any) -> bool:
    if isinstance(value, list):
        return any(_stays_out(name, each) for each in value)
    if isinstance(value, dict):
        return False
    text = json.dumps(value, ensure_ascii=False)
    return len(text) > LONGEST_VALUE or MARK in text or bool(find_secrets({name: value}))


def _names_with_choices(schema: Any, whole: Any = None) -> Iterator[str]:
    """The arguments whose schema lists their values. A `reason` that is one of three is not free text."""
    whole = whole or schema
    if isinstance(schema, dict):
        properties = schema.get("properties")
        for name, shape in properties.items() if isinstance(properties, dict) else ():
            if _lists_values(shape, whole):
                yield name
    for part in schema.values() if isinstance(schema, dict) else schema if isinstance(schema, list) else ():
        yield from _names_with_choices(part, whole)


def _lists_values(shape: Any, whole: Any) -> bool:
    if not isinstance(shape, dict):
        return False
    if isinstance(link := shape.get("$ref"), str):
        for key in link.split("/")[1:]:
            whole = whole.get(key) if isinstance(whole, dict) else None
        return isinstance(whole, dict) and "enum" in whole
    options = [part for key in ("anyOf", "oneOf", "allOf") if isinstance(part := shape.get(key), list)]
    inner = [shape.get("items"), *(each for part in options for each in part)]
    return "enum" in shape or "const" in shape or any(_lists_values(each, whole) for each in inner)
