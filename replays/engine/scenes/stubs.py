"""Hand-written answers to tool calls that a scene did not record."""

import hashlib
import json
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from difflib import get_close_matches
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from evals.scoring.config import unknown_name
from evals.scoring.tool_calls.checks import is_subset
from replays.engine.yaml_files import YamlSection, dump_yaml

# An argument that is longer than this as JSON is left out of a suggested stub.
LONGEST_ARGUMENT = 200
MOST_ARGUMENTS = 20


class StubCall(YamlSection):
    tool: Annotated[str, Field(min_length=1)]
    # A subset: the call may have more, at any depth.
    arguments: dict[str, Any] = {}

    def fits(self, tool: str, arguments: Any) -> bool:
        return tool == self.tool and is_subset(self.arguments, arguments)


class Stub(StubCall):
    # A stub cannot make a tool pure, since a call that it does not fit would then run the real body.
    effect: Literal["read", "write"] | None = None
    # The stub applies only once such a call has succeeded in the trial, so that a lookup can show a write.
    after: StubCall | None = None
    result: Any = None
    error: Annotated[str, Field(min_length=1)] | None = None

    @model_validator(mode="after")
    def _check_answer(self) -> Self:
        # `result: null` is an answer, so what counts is whether the key is there.
        if ("result" in self.model_fields_set) == (self.error is not None):
            raise ValueError("needs exactly one of result and error.")
        try:
            json.dumps(
                [self.arguments, self.result, self.error], allow_nan=False, ensure_ascii=False
            ).encode()
        except ValueError:
            raise ValueError("must hold only JSON values, which .nan and .inf are not.") from None
        return self

    def hides(self, later: "Stub") -> bool:
        return self.fits(later.tool, later.arguments) and self.after in (None, later.after)


def stub_effects(stubs: Iterable[Stub]) -> dict[str, Literal["read", "write"]]:
    """The effect that the stubs give each tool. If they disagree, it is a write."""
    effects: dict[str, Literal["read", "write"]] = {}
    for stub in stubs:
        if stub.effect and effects.get(stub.tool) != "write":
            effects[stub.tool] = stub.effect
    return effects


def stub_digests(stubs: Iterable[Stub]) -> dict[str, str]:
    """For each tool a digest of its stubs in order, which tells whether two trials had the same ones."""
    by_tool = defaultdict(list)
    for stub in stubs:
        by_tool[stub.tool].append(stub.model_dump())
    return {
        tool: hashlib.sha256(json.dumps(own, sort_keys=True).encode()).hexdigest()[:16]
        for tool, own in by_tool.items()
    }


def stub_warnings(stubs: Sequence[Stub], effects: Mapping[str, str]) -> Iterator[str]:
    """Stubs that do not do what they say. `effects` are those that are stated elsewhere, and so win."""
    for index, stub in enumerate(stubs):
        if stub.effect and (effect := effects.get(stub.tool, stub.effect)) != stub.effect:
            yield f"stubs[{index}]: {stub.tool} stays {effect}, as `tools` says. Change its effect there."
        for earlier in (number for number in range(index) if stubs[number].hides(stub)):
            yield f"stubs[{index}]: is never used, since stubs[{earlier}] fits first. Move it above that one."
            break


def misspelt_names(stubs: Sequence[Stub], tools: Mapping[str, Collection[str]]) -> Iterator[str]:
    """Names that would keep a stub from ever answering. `tools` has the known arguments of each tool."""
    # An `effect` says that the tool is meant to be a new one.
    declared = [*tools, *(name for name in stub_effects(stubs) if name not in tools)]
    known = list(dict.fromkeys([*declared, *(stub.tool for stub in stubs)]))
    for index, stub in enumerate(stubs):
        if stub.tool not in declared and _is_near(stub.tool, declared):
            yield f"stubs[{index}].tool: {unknown_name('tool', stub.tool, declared)}"
        if tools and stub.after and stub.after.tool not in known:
            yield f"stubs[{index}].after.tool: {unknown_name('tool', stub.after.tool, known)}"
        for place, call in (("arguments", stub), ("after.arguments", stub.after)):
            names = tools.get(call.tool, ()) if call else ()
            for name in call.arguments if call else ():
                if name not in names and _is_near(name, names):
                    yield f"stubs[{index}].{place}: {unknown_name('argument', name, names)}"


def _is_near(name: str, known: Collection[str]) -> bool:
    return bool(get_close_matches(name.lower(), [each.lower() for each in known], 1, 0.85))


def suggested_stub(tool: str, effect: str, arguments: Mapping[str, Any], examples: Sequence[Any]) -> str:
    """Two lines of YAML that answer this call with an empty value of the type that `examples` have."""
    short = [item for item in arguments.items() if len(json.dumps(item[1])) <= LONGEST_ARGUMENT]
    # Another call's answer would pass for this one's, so only the type is taken.
    result: Any = next((type(each)() for each in examples), [])
    stub = {"tool": tool, "effect": effect, "arguments": dict(short[:MOST_ARGUMENTS]), "result": result}
    return dump_yaml(
        {"stubs": [{key: value for key, value in stub.items() if value or key == "result"}]}
    ).strip()
