"""Read and write the YAML files that people edit: scene.yaml, replayproof.yaml and agents.yaml.

A mistake is reported with its file, line and cause. Text is written so that every YAML parser reads it back
as the same text, and changing a file keeps its comments through ruamel.yaml's round trip.
"""

import io
import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator
from pydantic_core import PydanticCustomError
from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedMap, CommentedSeq
from ruamel.yaml.constructor import RoundTripConstructor
from ruamel.yaml.error import CommentMark, YAMLError
from ruamel.yaml.scalarbool import ScalarBoolean
from ruamel.yaml.scalarstring import DoubleQuotedScalarString, LiteralScalarString
from ruamel.yaml.tokens import CommentToken

from evals.scoring.config import unknown_name
from replayproof.common.refusals import Refusal
from replayproof.common.text import escape_controls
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

# YAML 1.1 parsers, PyYAML among them, read these as something other than text.
_KEYWORDS = {"y", "n", "yes", "no", "on", "off", "true", "false", "null"}
_NAME = re.compile(r"[\w.-]+")
_ONE_LINE_KEYS = {"effect", "op", "at_most"}


class _Constructor(RoundTripConstructor):
    """A date stays text, as it is in a tool's arguments."""


_Constructor.add_constructor("tag:yaml.org,2002:timestamp", lambda _, node: node.value)


def _ruamel() -> YAML:
    yaml = YAML()
    yaml.Constructor = _Constructor
    yaml.preserve_quotes = True
    # Folding a long line can change the spaces in it.
    yaml.width = 2**30
    yaml.indent(mapping=2, sequence=4, offset=2)
    return yaml


def load_yaml(text: str) -> Any:
    return _plain(_ruamel().load(text))


def _plain(tree: Any) -> Any:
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
    """A mapping in a YAML file. It converts no types, and an unknown key is an error with a suggestion."""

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
    """A parsed file that can name the line of any value. Its refusals have the code `code`."""

    def __init__(self, path: Path, code: str) -> None:
        self.path, self._code = path, code
        self.text = read_text(path)
        try:
            self._tree = _ruamel().load(self.text)
            self.data = {} if self._tree is None else _plain(self._tree)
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
        cause = template.format(**context) if template else error["msg"]
        raise self.mistake(place, cause if template or cause.endswith((".", "?")) else f"{cause}.")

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


def dump_yaml(data: dict[str, Any]) -> str:
    blocks = [_render(_styled({key: value})) for key, value in data.items()]
    return "".join(f"\n{block}" if block.count("\n") > 1 else block for block in blocks)


def update_yaml(text: str, data: dict[str, Any]) -> str:
    """Change a file's text so that it holds `data`, and keep the user's comments, quotes and order.

    Aliases can spoil an edit. The file is then written anew, and its comments move to the end.
    """
    if load_yaml(text) == data:
        return text
    old = re.sub("\r\n?", "\n", text).removesuffix("\n") + "\n"
    new = next((each for each in _round_trips(old, data) if _holds(each, data)), None) or dump_yaml(data)
    lost = Counter(_comments(old)) - Counter(_comments(new))
    new += "".join(f"{comment}\n" for comment in lost.elements())
    return new.replace("\n", "\r\n") if "\r\n" in text else new


def _holds(text: str, data: dict[str, Any]) -> bool:
    try:
        return bool(load_yaml(text) == data)
    except YAMLError:
        return False


def _round_trips(text: str, data: dict[str, Any]) -> Iterator[str]:
    """The edited text, first with the user's spacing on the lines that stay, and then with ruamel's own."""
    lines, root = _split(text), _ruamel().load(text)
    if root is None:
        yield f"{text.rstrip()}\n{dump_yaml(data)}".lstrip()
        return
    used = {n for token in _tokens(text) for n in _lines_of(text, token) if n >= root.lc.line}
    head, body, tail = lines[: min(used)], lines[min(used) : max(used) + 1], lines[max(used) + 1 :]
    with suppress(YAMLError):
        tree = _load_with_leading_comments(lines, used)
        before = _split(_render(tree))
        after = _split(_render(_merged(tree, data)))
        if len(before) == len(body):
            as_typed = dict(zip(before, body, strict=True))
            yield "".join([*head, *(as_typed.get(line, line) for line in after), *tail])
        yield "".join([*head, *after, *tail])


def _split(text: str) -> list[str]:
    """Each line with its ending. `splitlines` would also split at characters that YAML takes as text."""
    return re.findall(".*\n", text)


def _load_with_leading_comments(lines: list[str], used: set[int]) -> Any:
    """Load the `used` lines, and attach the comments and empty lines between them to the entry below.

    ruamel would attach them to the entry above, so a new last entry would land under the next heading.
    """
    numbers = sorted(used)
    tree = _ruamel().load("".join(lines[number] for number in numbers))
    for line, (parent, key) in _entries_by_line(tree).items():
        if line and (between := "".join(lines[numbers[line - 1] + 1 : numbers[line]])):
            comments = parent.ca.items.setdefault(key, [None] * 4)
            comments[1] = [CommentToken(between, CommentMark(0))]
    return tree


def _entries_by_line(node: Any) -> dict[int, tuple[Any, Any]]:
    """The outermost entry that begins on each line, as its mapping or list and its key or index."""
    found: dict[int, tuple[Any, Any]] = {}
    if isinstance(node, CommentedMap | CommentedSeq) and not node.fa.flow_style():
        for key, (line, *_) in (node.lc.data or {}).items():
            found |= _entries_by_line(node[key]) | {line: (node, key)}
    return found


def _tokens(text: str) -> list[Any]:
    """The scanner's tokens that take up room. Whatever lies between them is space or a comment."""
    return [token for token in _ruamel().scan(text) if token.end_mark.index > token.start_mark.index]


def _lines_of(text: str, token: Any) -> range:
    source = text[token.start_mark.index : token.end_mark.index]
    # The empty lines after a block of text belong to it only if it begins with |+ or >+.
    source = source.removesuffix("\n") if re.match(r"[|>]\d?\+", source) else source.rstrip()
    return range(token.start_mark.line, token.start_mark.line + source.count("\n") + 1)


def _comments(text: str) -> list[str]:
    between, end = [], 0
    for token in _tokens(text):
        between.append(text[end : token.start_mark.index])
        end = token.end_mark.index
        if getattr(token, "style", None) in ("|", ">"):
            between.append(text[token.start_mark.index : end].partition("\n")[0])
    return [comment.rstrip() for comment in re.findall("#.*", "\n".join([*between, text[end:]]))]


def _merged(node: Any, value: Any) -> Any:
    """The node changed to hold `value`. It is edited in place where possible, since it carries comments."""
    if _plain(node) == value:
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
            present = _plain(node[index:])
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
    """The value as ruamel's nodes. Text is quoted unless no parser could take it for anything else."""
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


def _render(tree: Any) -> str:
    stream = io.StringIO()
    _ruamel().dump(tree, stream)
    # ruamel leaves direction marks raw. `_styled` double-quotes them, so an escape means the same.
    return escape_controls(stream.getvalue(), keep="\n\t")
