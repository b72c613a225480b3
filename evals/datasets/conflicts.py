"""An incoming case that may be another, or older, than the draft's. What happens is the caller's choice."""

import json
import operator
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import takewhile
from typing import Any

from evals.datasets.cases import EXPECTED, canonical, cases_counted
from evals.datasets.evidence import Traces
from evals.datasets.hiding import cases_with_hidden_labels
from evals.datasets.schemas import OnConflict
from evals.models import DraftCase
from evals.scoring.text import clip, first_few, quote, quote_around
from portal.core.actors import Actor
from portal.core.scopes import Scope
from portal.traces.fragments import read_spans
from portal.traces.summary import summarise
from replayproof.common.refusals import Refusal

INPUT_CONFLICT = "input_conflict"
MOST_IN_A_REFUSAL = 3
MOST_IN_A_PREVIEW = 100
HOW_TO_CHOOSE = "Set on_conflict to skip, replace or replace_keep_expected."


@dataclass(frozen=True)
class Turn:
    # None for an input that no run recorded.
    run_id: str | None
    input: str | None


@dataclass(frozen=True)
class Change:
    """To a case that the draft holds."""

    case: DraftCase
    stated: dict[str, Any]
    # Both are empty unless the input differs.
    before: list[Turn] = field(default_factory=list)
    after: list[Turn] = field(default_factory=list)
    # Whether the incoming case brings a recording.
    has_spans: bool = False
    # The row was exported before the case last changed.
    outdated: bool = False
    # Of a row with no input: further columns, one of which may be another case's input.
    possible_inputs: dict[str, Any] = field(default_factory=dict)

    @property
    def is_conflict(self) -> bool:
        return bool(self.after or self.outdated or self.possible_inputs)

    @property
    def overwrites(self) -> bool:
        return any(getattr(self.case, name) is not None for name in _changed(self.case, self.stated))

    def drops_input(self, choice: OnConflict | None) -> bool:
        return bool(self.after or (self.possible_inputs and choice == "replace"))

    def taken(self, choice: OnConflict | None) -> dict[str, Any]:
        """What an outdated row expects is the very thing that the case's own values are kept from."""
        keeps = self.outdated and choice == "replace_keep_expected"
        return {name: value for name, value in self.stated.items() if not (keeps and name in EXPECTED)}


def _changed(case: DraftCase, stated: dict[str, Any]) -> list[str]:
    return [n for n in EXPECTED if n in stated and canonical(stated[n]) != canonical(getattr(case, n))]


def unmatched_columns(case: DraftCase, stated: dict[str, Any], columns: dict[str, Any]) -> dict[str, Any]:
    """Those that leave it open whether a row with no input is this case, where that would do harm."""
    other = {
        n: value for n, value in columns.items() if canonical(value) != canonical(case.attributes.get(n))
    }
    # A case with no input may have it among its attributes.
    harms = _changed(case, stated) or (case.input is None and other.keys() & case.attributes.keys())
    # No two files number their rows with one run's id by chance.
    return other if harms and case.case_id not in case.run_revisions else {}


def turns_of(traces: Traces) -> list[Turn]:
    return [Turn(run_id, summarise(run_id, read_spans(spans)).input or None) for run_id, spans in traces]


def replaces_input(case: DraftCase, before: Sequence[Turn], after: Sequence[Turn]) -> bool:
    if len(after) < len(before) or not all(map(_is_same_turn, before, after)):
        return True
    # Further turns take nothing away, but what the case expects was written without them.
    return len(after) > len(before) and any(getattr(case, name) is not None for name in EXPECTED)


def _is_same_turn(old: Turn, new: Turn) -> bool:
    if old.run_id and new.run_id and old.run_id != new.run_id:
        return False
    # A recording may supply an input that was missing, such as from a root span that came late.
    return _trimmed(old.input) == _trimmed(new.input) or (old.input is None and new.run_id is not None)


def _trimmed(text: str | None) -> str:
    """As it comes back from a spreadsheet."""
    return (text or "").replace("\r\n", "\n").strip()


def choice_needed(actor: Actor, conflicts: Sequence[Change]) -> Refusal:
    inputs, outdated, unclear = (
        sum(bool(getattr(each, name)) for each in conflicts)
        for name in ("after", "outdated", "possible_inputs")
    )
    causes = {
        "The draft already holds {} with the same id and another input.": inputs,
        "The file is an export of {} that the draft has changed since.": outdated,
        "The file gives no input, so it may mean other cases than the draft's {} with the same id.": unclear,
    }
    sentences = [cause.format(cases_counted(count)) for cause, count in causes.items() if count]
    sentences += differences(actor, conflicts, None, MOST_IN_A_REFUSAL)
    if outdated:
        sentences.append("To lose nothing, export again and make your edits in that file.")
    if unclear:
        sentences.append("If a column holds the input, name it input.")
    if (inputs or unclear) and "subject_ref" not in conflicts[0].stated:
        sentences.append("If the file's rows are other cases, give them other ids, or remove its id column.")
    return Refusal(INPUT_CONFLICT, " ".join([*sentences, HOW_TO_CHOOSE]), 409)


def differences(
    actor: Actor, conflicts: Sequence[Change], choice: OnConflict | None, most: int = MOST_IN_A_PREVIEW
) -> Iterator[str]:
    """A sentence or two for each. They quote the draft only to someone who may list its cases."""
    shown, needed = conflicts[:most], {Scope.EVALS_READ, Scope.TRACES_READ}
    if needed <= actor.scopes:
        hidden = cases_with_hidden_labels(actor, [each.case for each in shown])
        for each in shown:
            parts = list(_about_input(each, choice))
            if choice in ("replace", "replace_keep_expected") or not each.after:
                parts += _about_the_rest(each, choice, each.case.case_id in hidden)
            yield f"Case {quote(each.case.case_id)}: {' '.join(parts)}"
    else:
        ids = ", ".join(quote(each.case.case_id) for each in shown)
        yield f"Ids: {ids}. Seeing how they differ needs evals:read and traces:read."
    if len(conflicts) > most:
        yield f"And {len(conflicts) - most:,} more."


def _about_input(change: Change, choice: OnConflict | None) -> Iterator[str]:
    before, after = change.before, change.after
    if change.outdated:
        yield "it changed after this row was exported."
    if columns := change.possible_inputs:
        held = "none" if change.case.input is None else quote(change.case.input)
        given = first_few([f"{clip(name)} {quote(_text(value))}" for name, value in columns.items()], 3)
        yield f"input {held}{' → none' * change.drops_input(choice)}, and the row has {given}."
    if len(before) != len(after):
        yield f"{len(before)} turn(s) → {len(after)}."
    for number, (old, new) in enumerate(zip(before, after, strict=False), 1):
        if not _is_same_turn(old, new):
            name = "input" if len(before) == len(after) == 1 else f"turn {number}"
            same_words = old.input == new.input
            yield f"{name} is another run." if same_words else f"{name} {_change(old.input, new.input)}."
            break


def _about_the_rest(change: Change, choice: OnConflict | None, label_hidden: bool) -> Iterator[str]:
    keeps, stated = not (choice == "replace" and change.drops_input(choice)), change.taken(choice)
    for name in EXPECTED:
        old, words = getattr(change.case, name), name.replace("_", " ").capitalize()
        new = stated.get(name, old if keeps else None)
        if name == "expected_label" and label_hidden:
            yield f"Its hidden label {'stays' if keeps and name not in stated else 'goes'}."
        elif old != new:
            yield f"{words} {_change(old, new)}."
        elif old is not None and choice:
            yield f"{words} kept: {quote(_text(old))}."
    if change.case.evidence_id and change.drops_input(choice) and not change.has_spans:
        yield "Its recorded spans go."


def _change(old: Any, new: Any) -> str:
    """Long texts are quoted where they begin to differ."""
    start = sum(1 for _ in takewhile(bool, map(operator.eq, _text(old), _text(new))))
    return " → ".join("none" if each is None else quote_around(_text(each), start) for each in (old, new))


def _text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
