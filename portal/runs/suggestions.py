from portal.core.models import Project
from portal.runs.models import StoredRun

RECENT_RUNS = 500
MOST_SUGGESTED = 200


def recent_tools(project: Project) -> list[str]:
    """Tool names to offer where one is typed."""
    recent = StoredRun.production(project).order_by("-occurred_at", "-pk").only("tool_list")[:RECENT_RUNS]
    return sorted({name for row in recent for name in row.tool_names or () if name})[:MOST_SUGGESTED]
