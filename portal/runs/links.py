from urllib.parse import quote, urlencode

from django.urls import reverse

from portal.core.models import Project


def run_path(project: Project, run_id: str) -> str:
    return f"{reverse('admin:runs', args=[project.slug])}{quote(run_id, safe='')}/"


def conversation_path(project: Project, conversation_id: str) -> str:
    # In the query, because a session id may hold slashes and dots that a browser would tidy out of a path.
    return f"{reverse('admin:conversation', args=[project.slug])}?{urlencode({'id': conversation_id})}"
