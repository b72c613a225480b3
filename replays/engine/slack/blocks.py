"""The words that a person reads in Block Kit blocks and in attachments."""

from typing import Any

_READ = ("pretext", "title", "text", "value", "fields", "elements", "rows", "blocks")
# Their elements are runs of one paragraph.
_INLINE = ("rich_text_section", "rich_text_quote", "rich_text_preformatted")


def text_in(part: Any) -> str:
    if isinstance(part, str):
        return part
    if isinstance(part, list):
        return "\n".join(filter(None, map(text_in, part)))
    if not isinstance(part, dict):
        return ""
    match part:
        case {"type": "actions" | "context_actions" | "input"}:
            # The customer only writes, so controls say nothing to them.
            return ""
        case {"type": kind, "elements": list(runs)} if kind in _INLINE:
            return "".join(map(text_in, runs))
        case {"type": "link", "url": str(url)}:
            return f"{label} ({url})" if (label := text_in(part.get("text"))) else url
        case {"type": "emoji", "name": str(name)}:
            return f":{name}:"
        case {"type": "user", "user_id": str(user)}:
            return f"<@{user}>"
        case {"type": "channel", "channel_id": str(channel)}:
            return f"<#{channel}>"
    return text_in([part.get(key) for key in _READ])
