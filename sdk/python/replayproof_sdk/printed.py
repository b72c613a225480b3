"""Reads what `str()` made of a result, which is how the OpenAI Agents SDK and others record one."""

import ast
import re
from typing import Any

_STRING = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
# <Colour.RED: 'red'>
_ENUM_MEMBER = re.compile(rf"({_STRING})|<\w+\.\w+: ({_STRING}|[-\d.]+)>")
# Pydantic prints a model as `id=1 title='x'`.
_FIELD_GAP = re.compile(rf"({_STRING})|(?<!,) (?=\w+=)")


def read_printed(text: str) -> Any:
    """Literals, with `Name(field=...)` as a dictionary. Nothing is run; other text comes back as it is."""
    source = _ENUM_MEMBER.sub(lambda found: found[1] or found[2], text.strip())
    if re.match(r"\w+=", source):
        source = f"Model({_FIELD_GAP.sub(lambda found: found[1] or ', ', source)})"
    try:
        return ast.literal_eval(_CallsAsDictionaries().visit(ast.parse(source, mode="eval")))
    except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
        return text


class _CallsAsDictionaries(ast.NodeTransformer):
    def visit_Call(self, node: ast.Call) -> ast.expr:
        if node.args or not node.keywords:
            return node
        names: list[ast.expr | None] = [ast.Constant(keyword.arg) for keyword in node.keywords]
        return ast.Dict(names, [self.visit(keyword.value) for keyword in node.keywords])
