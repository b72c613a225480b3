"""Prints text, tables, JSON and progress bars. Control characters in recorded text are always escaped."""

import json
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Annotated, Any

import typer

from replayproof.common.refusals import Refusal
from replayproof.common.text import escape_controls
from replayproof.common.wire import enum_word

AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON document and nothing else.")]
Project = Annotated[
    str | None, typer.Option(help="The project, if you are in several. A key must belong to it.")
]

LONGEST_CELL = 70
# The glossary's words for the API's fields that head a column.
_HEADINGS = {
    "subject_ref": "run or conversation",
    "subject_kind": "kind",
    "unmeasurable": "no verdict",
    "origin": "key or person",
}


def refusal_exit_code(refusal: Refusal) -> int:
    return {"evidence_missing": 3, "interrupted": 130}.get(refusal.code, 2)


def printable(text: str) -> str:
    return escape_controls(text, keep="\n")


def say(text: str = "") -> None:
    print(printable(text), flush=True)


def warn(text: str) -> None:
    print(printable(text), file=sys.stderr, flush=True)


def print_warnings(warnings: Iterable[str]) -> None:
    for warning in warnings:
        warn(f"Warning: {warning}")


def print_json(document: Any) -> None:
    say(json.dumps(document, ensure_ascii=False, indent=2))


def report(document: Any, text: str, as_json: bool) -> None:
    if as_json:
        print_json(document)
    else:
        say(text)


def report_failure(failure: Refusal, as_json: bool) -> None:
    if as_json:
        print_json({"error": {"code": failure.code, "message": failure.message}})
    else:
        warn(f"Error ({failure.code}): {failure.message}")


@contextmanager
def added_to_refusals(advice: str) -> Iterator[None]:
    try:
        yield
    except Refusal as failure:
        raise Refusal(failure.code, f"{failure.message} {advice}") from None


def short_name(choice: str) -> str:
    return enum_word(choice) or choice


def table(headings: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
    """Aligns rows in columns. Ids are never cut or wrapped, because people copy them."""
    from rich.cells import cell_len, set_cell_size

    lines = [[_HEADINGS.get(heading, heading).replace("_", " ").upper() for heading in headings]]
    lines += [[_cell(value, heading) for value, heading in zip(row, headings, strict=True)] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("  ".join(map(set_cell_size, line, widths)).rstrip() for line in lines)


def outline(value: Mapping[str, Any], indent: str = "") -> str:
    return "\n".join(_outline_lines(value, indent))


def _outline_lines(value: Mapping[str, Any], indent: str) -> Iterator[str]:
    for name, item in value.items():
        if isinstance(item, list) and any(isinstance(each, dict) or " " in str(each) for each in item):
            item = {str(number): each for number, each in enumerate(item, 1)}
        if isinstance(item, dict) and item:
            yield f"{indent}{name}:"
            yield from _outline_lines(item, indent + "  ")
        else:
            yield f"{indent}{name}: " + _word(item).removesuffix("\n").replace("\n", f"\n{indent}  | ")


def _word(value: Any) -> str:
    if value is None:
        return "-"
    if isinstance(value, list | dict):
        return ", ".join(map(_word, value)) or "none"
    return short_name(value) if isinstance(value, str) else json.dumps(value)


def _cell(value: Any, heading: str) -> str:
    text = printable(" ".join(_word(value).split()))
    if len(text) > LONGEST_CELL and heading in ("input", "text"):
        return text[: LONGEST_CELL - 1] + "…"
    return text


@contextmanager
def progress_bar(label: str, wanted: bool = True) -> Iterator[Callable[[int, int | None], None]]:
    """Yields a function that takes the amount done and the total. The bar shows only on a terminal."""
    if not (wanted and sys.stderr.isatty()):
        yield lambda done, total: None
        return
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(label, total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)
