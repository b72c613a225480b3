"""Read a config's JSON text into a pydantic model, or say where and why it is invalid."""

import json
import math
import re
from collections import Counter
from collections.abc import Collection, Iterable
from difflib import SequenceMatcher
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from evals.scoring.text import clip, quote

MAX_LISTED_NAMES = 12


class InvalidConfig(Exception):
    def __init__(self, place: str, cause: str) -> None:
        super().__init__(place, cause)
        self.place = place
        self.cause = cause
        self.message = f"{place or 'config_json'}: {cause}"

    def __str__(self) -> str:
        return self.message


def unknown_name(noun: str, given: str, valid: Collection[str]) -> str:
    cause = f"{quote(given)} is not a known {noun}. Did you mean {nearest_name(given, valid)}?"
    return f"{cause} Choose from {', '.join(valid)}." if len(valid) <= MAX_LISTED_NAMES else cause


def nearest_name(given: str, valid: Collection[str]) -> str:
    typed = given[:100].lower()

    def likeness(name: str) -> float:
        # Favour a name that ends with what was typed, so that "completed" finds AGENT_RUN_STATUS_COMPLETED.
        return SequenceMatcher(None, typed, name.lower()).ratio() + name.lower().endswith(typed) / 4

    return max(valid, key=likeness)


MAX_CHARACTERS = 65_536
MAX_DEPTH = 16
MAX_ITEMS = 50
MAX_NUMBER = 1e30

_UNSTORABLE = re.compile(r"[\x00\ud800-\udfff]")
_TOO_DEEP = f"is nested more than {MAX_DEPTH} levels deep."
_CAUSES = {
    "missing": "is required.",
    "model_type": "must be a JSON object.",
    "dict_type": "must be a JSON object.",
    "list_type": "must be a list.",
    "string_type": "must be text.",
    "int_type": "must be a whole number.",
    "float_type": "must be a number.",
    "string_too_short": "must not be empty.",
    "string_too_long": "is longer than {max_length} characters.",
    "too_long": "has {actual_length} entries; the limit is {max_length}.",
    "greater_than_equal": "must be at least {ge:,.15g}.",
    "less_than_equal": "must be at most {le:,.15g}.",
    "value_error": "{error}",
}


class ConfigModel(BaseModel):
    """The base of every config's model. It answers an unknown key with the nearest known one."""

    model_config = ConfigDict(strict=True, frozen=True)

    @model_validator(mode="before")
    @classmethod
    def _check_keys(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        for key in data:
            if key not in cls.model_fields:
                raise ValueError(unknown_name("key", key, cls.model_fields))
        # Generated clients write null for a key that they leave out.
        return {key: value for key, value in data.items() if value is not None}


Model = TypeVar("Model", bound=ConfigModel)


def read_config(model: type[Model], config_json: str) -> Model:
    try:
        return model.model_validate(_parse(config_json))
    except ValidationError as invalid:
        error = invalid.errors()[0]
        template = _CAUSES.get(error["type"])
        cause = template.format(**error.get("ctx", {})) if template else f"{error['msg']}."
        raise InvalidConfig(_place(error["loc"]), cause) from None


class _Pairs(list[tuple[str, Any]]):
    """A JSON object as it was written, so that a repeated key can be reported with its place."""


def _parse(text: str) -> Any:
    if len(text) > MAX_CHARACTERS:
        raise InvalidConfig("", f"is longer than {MAX_CHARACTERS:,} characters.")
    try:
        parsed = json.loads(text.removeprefix("\ufeff"), object_pairs_hook=_Pairs)
    except json.JSONDecodeError as error:
        cause = f"is not valid JSON at line {error.lineno}, column {error.colno} ({error.msg})."
        raise InvalidConfig("", cause) from None
    except RecursionError:
        raise InvalidConfig("", _TOO_DEEP) from None
    except ValueError:
        raise InvalidConfig("", "holds a number with too many digits.") from None
    return _checked(parsed, ())


def _checked(value: Any, path: tuple[str | int, ...]) -> Any:
    """Turn parsed pairs into dicts, and refuse repeated keys and values that the database cannot store."""
    if len(path) > MAX_DEPTH:
        raise InvalidConfig(_place(path), _TOO_DEEP)
    if isinstance(value, _Pairs):
        for key, count in Counter(key for key, _ in value).items():
            _checked(key, path)
            if count > 1:
                raise InvalidConfig(_place((*path, key)), "is given more than once.")
        return {key: _checked(item, (*path, key)) for key, item in value}
    if isinstance(value, list):
        return [_checked(item, (*path, index)) for index, item in enumerate(value)]
    if isinstance(value, str) and _UNSTORABLE.search(value):
        raise InvalidConfig(_place(path), "holds a NUL or a lone surrogate, which cannot be stored.")
    if isinstance(value, int | float) and (abs(value) > MAX_NUMBER or math.isnan(value)):
        raise InvalidConfig(_place(path), f"must be a finite number within ±{MAX_NUMBER:g}.")
    return value


def _place(path: Iterable[str | int]) -> str:
    parts = (f"[{part}]" if isinstance(part, int) else f".{clip(part, 40)}" for part in path)
    return "".join(parts).removeprefix(".")
