"""Which of a gate's `never` conditions could not fire on a candidate, and why."""

from collections.abc import Sequence
from functools import partial

from evals.evaluators.vocabulary import project_vocabulary
from evals.gates.sources import Unit, sources
from evals.scoring.gates.definition import WriteRule
from evals.scoring.tool_calls.vocabulary import Unseen, Vocabulary, unobserved
from portal.core.models import Project
from portal.runs.filters import called_tool
from portal.runs.models import TOOL_SEPARATOR, StoredRun
from portal.runs.storage import load_spans
from portal.traces.model_exchanges import tool_definitions

RUNS_READ_FOR_DEFINITIONS = 10
RUNS_READ_FOR_NAMES = 5000


def unseen_prohibitions(
    project: Project, conditions: Sequence[WriteRule], units: Sequence[Unit]
) -> dict[str, Unseen]:
    """By each condition's key."""
    own = _candidate_vocabulary(units) if any(not each.unseen for each in conditions) else Vocabulary()
    found = _not_recorded(project, conditions, units, own)
    for each in conditions:
        if copy := own.called_copy(each.pattern, partial(_was_recorded, project, units)):
            found.setdefault(each.key, copy)
        ended = (unit for unit in units if unit.conduct.ran_to_its_end)
        unwrapped = {
            name for unit in ended if not each.tests or unit.case in each.tests for name in unit.unwrapped
        }
        if doubt := unobserved(each.pattern, unwrapped):
            found[each.key] = doubt
    return found


def _was_recorded(project: Project, units: Sequence[Unit], tool: str) -> bool:
    if any(call.tool == tool and not call.is_new for unit in units for call in unit.calls or ()):
        return True
    suites = Vocabulary()
    sources.add_suites(project, {unit.run.replay_id for unit in units if unit.run}, suites)
    return suites.has_tool(tool) or StoredRun.production(project).filter(called_tool(tool)).exists()


def _not_recorded(
    project: Project, conditions: Sequence[WriteRule], units: Sequence[Unit], own: Vocabulary
) -> dict[str, Unseen]:
    patterns = {each.key: each.pattern for each in conditions if not each.unseen}
    # What the candidate itself shows needs no search of the project.
    patterns = {key: each for key, each in patterns.items() if own.unseen(each) or own.lacks_calls_for(each)}
    if not patterns:
        return {}
    recorded = project_vocabulary(project, patterns.values())
    sources.add_suites(project, {unit.run.replay_id for unit in units if unit.run}, recorded)
    for pattern in patterns.values():
        if (unseen := recorded.unseen(pattern, own)) and unseen.replaced and unseen.kind == "tool":
            _add_contemporaries(project, pattern.tool, units, recorded)
    return {key: unseen for key, each in patterns.items() if (unseen := recorded.unseen(each, own))}


def quotes_traces(unseen: Unseen) -> bool:
    """Whether its nearest is trace text. Values are, and so may be the keys inside one."""
    return unseen.kind == "value" or len(unseen.path) > 1


def _candidate_vocabulary(units: Sequence[Unit]) -> Vocabulary:
    own = Vocabulary()
    for unit in units:
        own.add_tools([*unit.tools, *((unit.run.tool_names or ()) if unit.run else ())])
        for call in unit.calls or ():
            own.add_call(call.tool, call.arguments)
    recorded = [unit.run for unit in units if unit.run and not unit.erased and unit.trial is None]
    for spans in load_spans(recorded[-RUNS_READ_FOR_DEFINITIONS:]):
        for tool in tool_definitions(spans):
            own.add_definition(tool.name, tool.parameters, tool.description)
    return own


def _add_contemporaries(project: Project, tool: str, units: Sequence[Unit], recorded: Vocabulary) -> None:
    """A tool that was in use while this one was is not its new name, though no one run called both."""
    runs = StoredRun.of(project).order_by("-occurred_at")
    calling, groups = runs.filter(called_tool(tool)), []
    if last := calling.filter(replay_id=None).values_list("occurred_at", flat=True).first():
        groups.append(runs.filter(replay_id=None, occurred_at__lte=last))
    if replay_id := calling.exclude(replay_id=None).values_list("replay_id", flat=True).first():
        groups.append(runs.filter(replay_id=replay_id))
    own = {unit.run.pk for unit in units if unit.run}
    for group in groups:
        lists = (
            names for pk, names in group.values_list("pk", "tool_list")[:RUNS_READ_FOR_NAMES] if pk not in own
        )
        recorded.add_tools({tool, *"".join(filter(None, lists)).split(TOOL_SEPARATOR)} - {""})
