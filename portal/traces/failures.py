"""Recognises failures that a trace does not mark: a tool that returned an error, and an empty answer."""

import re
import unicodedata
from typing import Any

from portal.traces.run import ToolCall
from portal.traces.values import safe_value, structured

# How tools, Python, the OpenAI Agents SDK and MCP servers begin the text of a failure.
_ERROR_TEXT = re.compile(
    r"\s{0,20}(?:(?i:(?:tool )?error(?: [0-9]{3})? ?[:!]|error\s*$|\[error\]|mcp error |failed to \w)"
    r"|[A-Z]\w{1,60}(?:Error|Exception): |Traceback \(most recent call last\)|<tool_use_error>"
    r"|An error occurred while |Error (?:executing|calling|invoking|running) )"
)
# An object with only these keys is an error report. One with other keys is data, which may describe the
# failure of something else, such as a job.
_ENVELOPE_KEYS = frozenset(
    {"error", "errors", "ok", "success", "status", "code", "message", "detail", "details", "reason", "type"}
    | {"statuscode", "errorcode", "errormessage", "errortype", "retryable", "retryafter", "requestid", "hint"}
)


def has_failed(call: ToolCall) -> bool:
    """Whether a call failed. Many tools return their error as a result, which transcripts cannot mark."""
    return call.error is not None or is_failure(call.result)


def is_failure(result: Any) -> bool:
    if isinstance(result, str):
        return bool(_ERROR_TEXT.match(result))
    if not isinstance(result, dict):
        return False
    fields = {key.lower().replace("_", ""): value for key, value in result.items() if value is not None}
    if fields.get("iserror") is True or fields.get("ok") is False or fields.get("success") is False:
        return True
    says_so = fields.get("error") or fields.get("errors") or fields.get("status") == "error"
    return bool(says_so) and fields.keys() <= _ENVELOPE_KEYS


_NO_TEXT = re.compile(
    r"None|null|undefined|\[object \w+\]|<(?:coroutine|(?:async_)?generator) object [^\n]*>"
    r"|<think(?:ing)?>(?![\s\S]*?</think(?:ing)?>[\s\S])[\s\S]*"
)
# In a structured answer, these fields hold its words, and the next ones only describe them.
_WORDS_FIELD = re.compile(r"(?i)(?:final_?)?(?:answer|content|text|message|reply|response|output)(?:_?text)?")
_ABOUT_FIELD = re.compile(
    r"(?i)role|type|model|done|success|ok|status|confidence|score|language|usage|meta(?:data)?|timestamp"
    r"|created(?:_?at)?|(?:finish|stop|done)_?reason|(?:(?:session|conversation|thread|trace|run|request)_?)?id"
)


def is_blank(answer: str) -> bool:
    """Whether an answer is invisible, holds only reasoning, or is a printed placeholder such as "None"."""
    # The replacement for NUL, the blank Braille pattern and the Hangul fillers all show nothing.
    fillers = "\ufffd\u2800\u115f\u1160\u3164\uffa0"
    shows = any(unicodedata.category(each)[0] not in "CMZ" and each not in fillers for each in answer)
    return not shows or bool(_NO_TEXT.fullmatch(answer.strip()))


def is_empty_structure(answer: str, *, lists_count: bool = False) -> bool:
    """Whether an answer is JSON with nothing in it, such as [] or {"answer": "", "confidence": 0}."""
    text = answer.strip().strip("`").removeprefix("json").lstrip()
    # Accept the same structure as Python prints it.
    text = text.replace("'", '"').replace("None", "null").replace("False", "false").replace("True", "true")
    return text.startswith(("{", "[", '"')) and _holds_nothing(safe_value(structured(text)), lists_count)


def _holds_nothing(value: Any, lists_count: bool) -> bool:
    if value == []:
        return not lists_count
    if isinstance(value, dict) and any(map(_WORDS_FIELD.fullmatch, value)):
        # If the answer's words are empty, a default value or a label beside them does not make it an answer.
        value = [
            each
            for name, each in value.items()
            if _WORDS_FIELD.fullmatch(name) or (each and not _ABOUT_FIELD.fullmatch(name))
        ]
    if isinstance(value, dict | list):
        parts = value.values() if isinstance(value, dict) else value
        return all(_holds_nothing(each, lists_count) for each in parts)
    return value is None or (isinstance(value, str) and is_blank(value.strip().strip('"')))
