"""Keeps a spreadsheet from running a cell."""

import re

# A spreadsheet that splits on ; or tabs ignores our quotes, so a cell can also start after those.
_START = r"(?:^|(?<=[;\t\r\n]))"
# A later line such as "- too slow", with nothing in it that could call a function or a program.
_PLAIN_BULLET = r"(?<=\n) *[-+] [\w ,.:?'\u2019-]*(?:[\r\n]|\Z)"
_SIGN = r"[=+\-@＝＋－＠]"
_FORMULA = rf'(?=(?:[^\S\t\r\n]|")*{_SIGN})'
# Text that has its own apostrophe gets another, so that taking one away always restores it.
_FORMULA_OR_GUARDED = rf"""(?=(?:[^\S\t\r\n]|["'])*{_SIGN})"""

_UNSAFE = re.compile(f"{_START}(?!{_PLAIN_BULLET}){_FORMULA}")
_UNSAFE_OR_GUARDED = re.compile(f"{_START}(?!{_PLAIN_BULLET}){_FORMULA_OR_GUARDED}")
_GUARDED = re.compile(f"{_START}'{_FORMULA_OR_GUARDED}")


def escape_cell_one_way(text: str) -> str:
    """For a file that is never read back."""
    return _UNSAFE.sub("'", text)


def escape_cell(text: str) -> str:
    """`unguard` undoes it."""
    return _UNSAFE_OR_GUARDED.sub("'", text)


def unescape_cell(text: str) -> str:
    return _GUARDED.sub("", text)
