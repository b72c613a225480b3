"""Escapes CSV cells with an apostrophe, so that a spreadsheet does not run them as formulas."""

import re

# A spreadsheet that splits on ; or tabs ignores our quotes, so a cell can also start after those.
_START = r"(?:^|(?<=[;\t\r\n]))"
# A later line such as "- too slow" is left alone if nothing in it could call a function or a program.
_PLAIN_BULLET = r"(?<=\n) *[-+] [\w ,.:?'\u2019-]*(?:[\r\n]|\Z)"
_SIGN = r"[=+\-@＝＋－＠]"
_FORMULA = rf'(?=(?:[^\S\t\r\n]|")*{_SIGN})'
# Text that has its own apostrophe gets another, so that taking one away always restores it.
_FORMULA_OR_ESCAPED = rf"""(?=(?:[^\S\t\r\n]|["'])*{_SIGN})"""

_UNSAFE = re.compile(f"{_START}(?!{_PLAIN_BULLET}){_FORMULA}")
_UNSAFE_OR_ESCAPED = re.compile(f"{_START}(?!{_PLAIN_BULLET}){_FORMULA_OR_ESCAPED}")
_ESCAPED = re.compile(f"{_START}'{_FORMULA_OR_ESCAPED}")


def escape_cell_one_way(text: str) -> str:
    """Escape a cell of a file that is never imported again."""
    return _UNSAFE.sub("'", text)


def escape_cell(text: str) -> str:
    """Escape a cell so that `unescape_cell` restores it exactly."""
    return _UNSAFE_OR_ESCAPED.sub("'", text)


def unescape_cell(text: str) -> str:
    return _ESCAPED.sub("", text)
