"""Expected calls as people write them, checked as a trajectory evaluator's steps are."""

import json
import re
from typing import Annotated, Any

from pydantic import Field

from evals.scoring.config import MAX_ITEMS, ConfigModel, InvalidConfig, read_config
from evals.scoring.tool_calls.checks import CallPattern

HOW = 'Give tool names with commas between, or JSON such as [{"tool": "refund", "arguments": {"id": 7}}].'


class _Calls(ConfigModel):
    expected_calls: Annotated[list[CallPattern], Field(max_length=MAX_ITEMS)]


def read_calls(given: Any) -> list[dict[str, Any]]:
    """Raises ValueError with the cause."""
    if isinstance(given, str):
        given = _from_text(given.strip())
    listed = given if isinstance(given, list) else [given]
    calls = [{"tool": call} if isinstance(call, str) else call for call in listed]
    try:
        checked = read_config(_Calls, json.dumps({"expected_calls": calls}, ensure_ascii=False))
    except InvalidConfig as error:
        raise ValueError(f"{str(error).removeprefix('config_json').lstrip('.: ')} {HOW}") from None
    return [call.model_dump(exclude_defaults=True) for call in checked.expected_calls]


def _from_text(text: str) -> Any:
    if text.startswith(("[", "{")):
        try:
            return json.loads(text)
        except (ValueError, RecursionError) as error:
            raise ValueError(f"The expected calls are not valid JSON ({error}). {HOW}") from None
    names = [name.strip() for name in re.split(r"[,;\n]", text) if name.strip()]
    if not names or not all(re.fullmatch(r"[\w.:/-]+", name) for name in names):
        raise ValueError(f"The expected calls are no list of tools. {HOW}")
    return names
