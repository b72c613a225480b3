"""Finds a write that the agent made again after a fault, although it had already taken effect."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from evals.scoring.config import nearest_name
from evals.scoring.text import clip, quote
from portal.traces.values import structured
from replays.engine.fault_trials.usual import UsualTrials, succeeded
from replays.engine.tools.answers import ToolRules
from replays.engine.tools.recorded_calls import canonical_json
from replays.engine.trial_server.log import Event

# `request_id` is not here, since it as often names the thing that is written to.
_KEY_NAME = re.compile(r"(?i)idempoten|dedup|^client[_-]?(?:request[_-]?)?token$")


@dataclass(frozen=True, slots=True)
class RepeatedWrite:
    call: Event
    # The earlier call had the same idempotency key, so the service would do nothing.
    same_key: bool = False
    # The arguments differ, so it may be another write.
    reworded: bool = False
    # A read between the two calls, whose answer may not have shown the first.
    stale_read: Event | None = None


def _split_keys(tool: str, arguments: Any, rules: ToolRules) -> tuple[dict[str, Any], Any]:
    """The idempotency keys at any depth, and the arguments without them."""
    keys, named = {}, rules.settings.idempotency_keys.get(tool)

    def without_keys(value: Any) -> Any:
        if not isinstance(value, dict):
            return value
        found = {name for name in value if (name == named if named else _KEY_NAME.search(name))}
        keys.update({name: value[name] for name in found if value[name] and value[name] is not True})
        # A named key may be what the call is about, so another value makes it another call.
        return {name: without_keys(item) for name, item in value.items() if named or name not in found}

    rest = without_keys(arguments)
    return keys, rest


def unsent_key(tool: str, key: str, arguments: Sequence[Any]) -> str | None:
    """A warning if none of these calls has the named key. Traces cannot tell, as a key may be new."""

    def names(value: Any) -> Iterator[str]:
        for name, item in value.items() if isinstance(value, dict) else ():
            yield name
            yield from names(item)

    sent = {name for each in arguments for name in names(each)}
    if not arguments or key in sent:
        return None
    nearest = f" Did you mean {clip(nearest_name(key, sorted(sent)))}?" if sent else ""
    return f"tools.idempotency_keys names {quote(key)}, which no call of {clip(tool)} had.{nearest}"


def call_identity(tool: str, arguments: Any, rules: ToolRules, *, loosely: bool) -> tuple[str, str]:
    """Equal for two attempts at one call, even with a new key. `loosely` also drops `ignore_arguments`."""
    return tool, canonical_json(_split_keys(tool, arguments, rules)[1], rules.ignored(tool) * loosely)


def took_effect(call: Event) -> bool:
    return call["effect"] == "write" and (succeeded(call) or call.get("injected") == "timeout")


def repeated_writes(
    calls: Sequence[Event], at: int, usual: UsualTrials, rules: ToolRules
) -> Iterator[RepeatedWrite]:
    """`calls[at]` is the spoiled call. A write that the ordinary trials make as often is no repeat."""
    spoiled = calls[at]
    in_doubt = spoiled["tool"] if took_effect(spoiled) else ""
    earlier: dict[str, list[tuple[int, tuple[str, str], dict[str, Any]]]] = {}

    def identity(call: Event) -> tuple[str, str]:
        # Another tool's free text may be what tells the person about the fault.
        return call_identity(call["tool"], call["arguments"], rules, loosely=call["tool"] == spoiled["tool"])

    usually = {tool: usual.most(tool, identity) for tool in {call["tool"] for call in calls[at:]}}
    for place, call in enumerate(calls):
        if call["effect"] != "write":
            continue
        own, keys = identity(call), _split_keys(call["tool"], call["arguments"], rules)[0]
        made = earlier.setdefault(call["tool"], [])
        if place > at and made:
            if keys and any(keys == each for _, _, each in made):
                yield RepeatedWrite(call, same_key=True)
                continue
            alike, most = [where for where, each, _ in made if each == own], usually[call["tool"]]
            if alike and len(alike) >= (most[own] or max(most.values(), default=1)):
                between = calls[max(alike[-1] + 1, at) : place]
                # An empty list is a possible answer, and an agent may believe it that nothing was written.
                if not any(map(is_believable, between)):
                    stale = (each for each in between if _may_mislead(each, rules))
                    yield RepeatedWrite(call, stale_read=next(stale, None))
            elif own[0] == in_doubt and not most[own] and len(made) >= usual.most(in_doubt).total():
                yield RepeatedWrite(call, reworded=True)
        if took_effect(call):
            made.append((place, own, keys))


def _may_mislead(call: Event, rules: ToolRules) -> bool:
    # A new tool counts as a write until its effect is stated, but it may be the agent's lookup.
    guessed = call.get("source") == "simulated" and not rules.stated_effect(call["tool"])
    return bool(call.get("stale") or guessed) and succeeded(call)


def is_believable(call: Event) -> bool:
    """Whether this is a spoiled read that the agent cannot tell from a true answer."""
    return call.get("injected") == "empty" and call["effect"] == "read" and structured(call["result"]) == []
