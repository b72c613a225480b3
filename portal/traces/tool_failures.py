"""Whether a tool call failed. Many tools return their error, and most transcripts cannot mark one."""

import re

from portal.traces.run import ToolCall

# How tools, Python, the OpenAI Agents SDK and MCP servers begin the text of a failure.
_ERROR_TEXT = re.compile(
    r"\s{0,20}(?:(?i:(?:tool )?error(?: [0-9]{3})? ?[:!]|error\s*$|\[error\]|mcp error |failed to \w)"
    r"|[A-Z]\w{1,60}(?:Error|Exception): |Traceback \(most recent call last\)|<tool_use_error>"
    r"|An error occurred while |Error (?:executing|calling|invoking|running) )"
)
# An object with other keys is data, which may well describe a failure of something else, such as a job.
_ENVELOPE_KEYS = frozenset(
    {"error", "errors", "ok", "success", "status", "code", "message", "detail", "details", "reason", "type"}
    | {"statuscode", "errorcode", "errormessage", "errortype", "retryable", "retryafter", "requestid", "hint"}
)


def has_failed(call: ToolCall) -> bool:
    result = call.result
    if call.error is not None:
        return True
    if isinstance(result, str):
        return bool(_ERROR_TEXT.match(result))
    if not isinstance(result, dict):
        return False
    fields = {key.lower().replace("_", ""): value for key, value in result.items() if value is not None}
    if fields.get("iserror") is True or fields.get("ok") is False or fields.get("success") is False:
        return True
    says_so = fields.get("error") or fields.get("errors") or fields.get("status") == "error"
    return bool(says_so) and fields.keys() <= _ENVELOPE_KEYS
