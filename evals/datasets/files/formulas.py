"""Keeps a spreadsheet from running a cell, in a way that can be undone when the file comes back."""

import re

# A spreadsheet that splits on ; or tabs ignores our quotes, so a cell can also start after those.
_START = r"(?:^|(?<=[;\t\r\n]))"
# A later line such as "- too slow", with nothing in it that could call a function or a program.
_PLAIN_BULLET = r"(?<=\n) *[-+] [\w ,.:?'\u2019-]*(?:[\r\n]|\Z)"
# Text that has its own apostrophe gets another, so that taking one away always restores it.
_FORMULA = r"""(?=(?:[^\S\t\r\n]|["'])*[=+\-@＝＋－＠])"""

_UNSAFE = re.compile(f"{_START}(?!{_PLAIN_BULLET}){_FORMULA}")
_GUARDED = re.compile(f"{_START}'{_FORMULA}")


def guard(text: str) -> str:
    return _UNSAFE.sub("'", text)


def unguard(text: str) -> str:
    return _GUARDED.sub("", text)
