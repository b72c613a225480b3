"""Reads a YAML file that people edit, so that a mistake gets its file, line and cause."""

import io
import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator
from pydantic_core import PydanticCustomError
from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedMap, CommentedSeq
from ruamel.yaml.constructor import RoundTripConstructor
from ruamel.yaml.error import YAMLError
from ruamel.yaml.scalarbool import ScalarBoolean
from ruamel.yaml.scalarstring import DoubleQuotedScalarString, LiteralScalarString

from evals.scoring.config import unknown_name
from replayproof.common.refusals import Refusal
from replays.engine.files import read_text, refuse_newer

Place = Sequence[str | int]

# Aliases can make a few lines stand for billions of values.
MAX_VALUES = 200_000

_CAUSES = {
    "missing": "is required.",
    "model_type": "must be a mapping of keys to values.",
    "dict_type": "must be a mapping of keys to values.",
    "list_type": "must be a list.",
    "string_type": "must be text. Put it in quotes.",
    "string_too_short": "must not be empty.",
    "too_short": "must not be empty.",
    "literal_error": "must be {expected}.",
    "value_error": "{error}",
}


class _Constructor(RoundTripConstructor):
    """A date stays text, as it is in a tool's arguments."""


_Constructor.add_constructor("tag:yaml.org,2002:timestamp", lambda _, node: node.value)


def new_yaml() -> YAML:
    yaml = YAML()
    yaml.Constructor = _Constructor
    yaml.preserve_quotes = True
    # Folding a long line can change the spaces in it.
    yaml.width = 2**30
    yaml.indent(mapping=2, sequence=4, offset=2)
    return yaml


def plain(tree: Any) -> Any:
    """The values alone, without the parser's subclasses."""
    left = MAX_VALUES

    def convert(value: Any) -> Any:
        nonlocal left
        if (left := left - 1) < 0:
            raise ValueError(f"it holds more than {MAX_VALUES:,} values")
        if isinstance(value, dict):
            return {str(key): convert(item) for key, item in value.items()}
        if isinstance(value, list):
            return [convert(item) for item in value]
        if isinstance(value, bool | ScalarBoolean):
            return bool(value)
        for kind in (int, float):
            if isinstance(value, kind):
                return kind(value)
        return None if value is None else str(value)

    return convert(tree)


class YamlSection(BaseModel):
    model_config = ConfigDict(strict=True, frozen=True)

    @classmethod
    def known_keys(cls) -> Collection[str]:
        return cls.model_fields

    @model_validator(mode="before")
    @classmethod
    def _check_keys(cls, data: Any) -> Any:
        for key in data if isinstance(data, dict) else ():
            if key not in cls.known_keys():
                context = {"cause": unknown_name("key", key, cls.known_keys()), "key": key}
                raise PydanticCustomError("unknown_key", "{cause}", context)
        return data


Model = TypeVar("Model", bound=BaseModel)


class YamlFile:
    def __init__(self, path: Path, code: str) -> None:
        self.path, self._code = path, code
        self.text = read_text(path)
        try:
            self._tree = new_yaml().load(self.text)
            self.data = {} if self._tree is None else plain(self._tree)
        except (YAMLError, ValueError, TypeError, RecursionError) as error:
            raise self._malformed(error) from None
        if not isinstance(self.data, dict):
            raise self.mistake((), _CAUSES["dict_type"])
        refuse_newer(self.data.get("version"), f"{path}:{self._line(['version'])}")

    def validated(self, model: type[Model]) -> Model:
        try:
            return model.model_validate(self.data)
        except ValidationError as invalid:
            error = invalid.errors()[0]
        context, template = error.get("ctx", {}), _CAUSES.get(error["type"])
        place = (*error["loc"], context["key"]) if error["type"] == "unknown_key" else error["loc"]
        cause = template.format(**context) if template else error["msg"].removesuffix(".") + "."
        raise self.mistake(place, cause)

    def mistake(self, place: Place, cause: str) -> Refusal:
        name = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in place)
        return Refusal(self._code, f"{self.path}:{self._line(place)}: {name[1:] or 'the file'}: {cause}")

    def _line(self, place: Place) -> int:
        node, line = self._tree, 0
        for part in place:
            try:
                line, node = node.lc.data[part][0], node[part]
            except (AttributeError, LookupError, TypeError):
                break
        return line + 1

    def _malformed(self, error: Exception) -> Refusal:
        found, began = getattr(error, "problem_mark", None), getattr(error, "context_mark", None)
        line = found.line if found else self.text.count("\n", 0, getattr(error, "position", 0))
        cause = getattr(error, "problem", None) or str(error).partition("\n")[0]
        cause = re.sub(r" with value .*", "", cause, flags=re.DOTALL)
        if began and began.line != line:
            cause += f", in what begins on line {began.line + 1}"
        advice = "Check the indentation, and put text that holds a colon in quotes."
        return Refusal(self._code, f"{self.path}:{line + 1}: is not valid YAML: {cause}. {advice}")


# MERGED: Writes YAML that every parser reads back the same, and changes a file without disturbing the rest.


# YAML 1.1 parsers, PyYAML among them, read these as something other than text.
_KEYWORDS = {"y", "n", "yes", "no", "on", "off", "true", "false", "null"}
_NAME = re.compile(r"[\w.-]+")
_DIRECTION = re.compile("[\u202a-\u202e\u2066-\u2069]")
# Mappings that read best on one line.
_ONE_LINE_KEYS = {"effect", "op"}


def dump_yaml(data: dict[str, Any]) -> str:
    """With an empty line before each block."""
    blocks = [_text(_styled({key: value})) for key, value in data.items()]
    return "".join(f"\n{block}" if block.count("\n") > 1 else block for block in blocks)


def update_yaml(text: str, data: dict[str, Any]) -> str:
    """The text changed to hold `data`. Top-level keys whose values stay keep their lines as they are."""
    new = _changed(text, data)
    # A comment whose entry is gone moves to the end.
    lost = _comments(text, unless_in=new)
    ending = "\r\n" if "\r\n" in new else "\n"
    return new + "".join(comment + ending for comment in lost)


def _comments(text: str, unless_in: str) -> Iterator[str]:
    """A # begins a comment if the document means the same without the rest of its line."""
    lines, remaining = text.split("\n"), unless_in.split("\n")
    for number, line in enumerate(lines):
        for found in re.finditer(r"(?<!\S)#", line):
            comment = line[found.start() :].rstrip()
            if any(each.rstrip().endswith(comment) for each in remaining):
                break
            without = "\n".join([*lines[:number], line[: found.start()], *lines[number + 1 :]])
            with suppress(YAMLError):
                if plain(new_yaml().load(without)) == plain(new_yaml().load(text)):
                    yield comment
                    break


def _changed(text: str, data: dict[str, Any]) -> str:
    tree = new_yaml().load(text)
    if tree is None:
        return f"{text.rstrip()}\n{dump_yaml(data)}".lstrip()
    before, old_blocks = plain(tree), _blocks(text, tree)
    whole = _text(_merged(tree, data))
    with suppress(YAMLError, LookupError, TypeError):
        ending = "\r\n" if "\r\n" in text else "\n"
        lines, new_lines = text.removesuffix(ending).split(ending), whole.split("\n")
        new_blocks = _blocks(whole, new_yaml().load(whole))
        for key in data:
            if key not in before:
                lines += new_lines[new_blocks[key]]
        for key, block in reversed(old_blocks.items()):
            if key not in data or data[key] != before[key]:
                lines[block] = _with_comments(lines[block], new_lines[new_blocks[key]]) if key in data else []
        spliced = ending.join(lines) + ending
        if plain(new_yaml().load(spliced)) == data:
            return spliced
    # Anchors and one-line documents cannot be changed a block at a time.
    return whole if plain(new_yaml().load(whole)) == data else dump_yaml(data)


def _blocks(text: str, tree: Any) -> dict[str, slice]:
    """Each top-level key's lines, without the comments that introduce the next."""
    lines = text.split("\n")
    starts = {str(key): place[0] for key, place in (tree.lc.data or {}).items()}
    blocks = {}
    for (key, start), end in zip(starts.items(), [*starts.values(), len(lines)][1:], strict=True):
        while end > start + 1 and (not lines[end - 1].strip() or lines[end - 1].startswith("#")):
            end -= 1
        blocks[key] = slice(start, end)
    return blocks


def _with_comments(old: list[str], new: list[str]) -> list[str]:
    """The parser hangs a comment on the entry above it, so it moves or goes with that entry."""
    new = [line for line in new if line in old or not line.startswith("#")]
    below = None
    for line in reversed(old):
        texts = [each.strip() for each in new]
        if line.strip() in texts:
            below = texts.index(line.strip()) if line.strip() else below
        elif not line.strip().startswith("#"):
            below = None if line.strip() else below
        elif below is not None:
            new.insert(below, line)
    return new


def _merged(node: Any, value: Any) -> Any:
    """Changes nodes in place where it can, since comments hang on them."""
    if plain(node) == value:
        return node
    if isinstance(node, dict) and isinstance(value, dict):
        keys = {str(key): key for key in node}
        for gone in keys.keys() - value.keys():
            del node[keys[gone]]
        for key, item in value.items():
            node[keys.get(key, key)] = _merged(node[keys[key]], item) if key in keys else _styled(item)
        return node
    if isinstance(node, list) and isinstance(value, list) and node and value:
        for index, item in enumerate(value):
            present = plain(node[index:])
            if item in present:
                for _ in range(present.index(item)):
                    del node[index]
            elif present and present[0] not in value:
                node[index] = _merged(node[index], item)
            else:
                node.insert(index, _styled(item))
        while len(node) > len(value):
            del node[len(node) - 1]
        return node
    return _styled(value)


def _styled(value: Any, one_line: bool = False) -> Any:
    if isinstance(value, dict):
        one_line = one_line or bool(_ONE_LINE_KEYS & value.keys())
        mapping = CommentedMap((_styled(k, True), _styled(v, one_line)) for k, v in value.items())
        if one_line:
            mapping.fa.set_flow_style()
        return mapping
    if isinstance(value, list):
        return CommentedSeq(_styled(item, one_line) for item in value)
    if not isinstance(value, str):
        return value
    if value[:1].isalpha() and value == value.strip() and value.lower() not in _KEYWORDS:
        if _NAME.fullmatch(value) or (
            value.isprintable() and not one_line and not re.search(r":( |$)| #", value)
        ):
            return value
        if "\n" in value and not one_line and value.replace("\n", "").isprintable() and " \n" not in value:
            return LiteralScalarString(value)
    return DoubleQuotedScalarString(value)


def _text(tree: Any) -> str:
    stream = io.StringIO()
    new_yaml().dump(tree, stream)
    # Such text is in double quotes, where an escape keeps it from reordering what a reader sees.
    return _DIRECTION.sub(lambda control: f"\\u{ord(control[0]):04x}", stream.getvalue())
