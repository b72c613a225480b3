from portal.core.models import Project
from portal.runs.models import TOOL_SEPARATOR, StoredRun

RECENT_RUNS = 500
MOST_SUGGESTED = 200


def recent_tools(project: Project) -> list[str]:
    """Tool names to offer where one is typed."""
    recent = StoredRun.production(project).order_by("-occurred_at", "-pk")[:RECENT_RUNS]
    lists = filter(None, recent.values_list("tool_list", flat=True))
    return sorted(set("".join(lists).split(TOOL_SEPARATOR)) - {""})[:MOST_SUGGESTED]
