"""Reads a YAML file that people edit, so that a mistake gets its file, line and cause."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator
from pydantic_core import PydanticCustomError
from ruamel.yaml import YAML
from ruamel.yaml.constructor import RoundTripConstructor
from ruamel.yaml.error import YAMLError
from ruamel.yaml.scalarbool import ScalarBoolean

from evals.scoring.config import unknown_name
from replayproof.common.refusals import Refusal
from replays.engine.stored import read_text, refuse_newer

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


class Section(BaseModel):
    model_config = ConfigDict(strict=True, frozen=True)

    @model_validator(mode="before")
    @classmethod
    def _check_keys(cls, data: Any) -> Any:
        for key in data if isinstance(data, dict) else ():
            if key not in cls.model_fields:
                context = {"cause": unknown_name("key", key, cls.model_fields), "key": key}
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
