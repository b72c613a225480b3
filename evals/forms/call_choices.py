"""The recorded tools, arguments and values that evals/call_choices.html offers in a form."""

from collections.abc import Iterator
from itertools import islice
from typing import Any

from evals.forms.values import write_value
from evals.scoring.text import MAX_QUOTED
from evals.scoring.tool_calls.vocabulary import Term, Vocabulary
from evals.vocabulary import project_vocabulary
from portal.core.actors import Actor
from portal.runs.filters import MOST_SUGGESTED, recent_tools

MOST_ARGUMENTS = 40
MOST_VALUES = 30

# By tool and argument, the values as a person would type them.
CallChoices = dict[str, dict[str, list[str]]]


def call_choices(actor: Actor, vocabulary: Vocabulary | None = None) -> CallChoices:
    """Of the project's newest runs, unless a vocabulary is given."""
    choices: CallChoices = {name: {} for name in recent_tools(actor.project)}
    most = MOST_VALUES if actor.reads_traces else 0
    for tool in (vocabulary or project_vocabulary(actor.project)).tools[:MOST_SUGGESTED]:
        choices[tool.name] = {
            argument.name: sorted(islice(_typed(argument), most))
            for argument in islice(tool.parts.values(), MOST_ARGUMENTS)
            # A line of the field can hold no other name.
            if argument.name.isprintable() and "=" not in argument.name
        }
    return dict(sorted(choices.items()))


def _typed(argument: Term) -> Iterator[str]:
    return (text for text in map(write_value, _values(argument)) if len(text) <= MAX_QUOTED)


def _values(argument: Term) -> Iterator[Any]:
    yield from argument.values.values()
    for part in argument.parts.values():
        yield from ({part.name: value} for value in _values(part))
