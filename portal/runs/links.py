"""The addresses of the proof pages of a run and of a conversation."""

from urllib.parse import quote, urlencode

from django.urls import reverse

from portal.core.models import Project


def run_path(project: Project, run_id: str) -> str:
    return f"{reverse('admin:runs', args=[project.slug])}{quote(run_id, safe='')}/"


def conversation_path(project: Project, conversation_id: str) -> str:
    # The id goes in the query: a session id may hold slashes and dots, which a browser would tidy in a path.
    return f"{reverse('admin:conversation', args=[project.slug])}?{urlencode({'id': conversation_id})}"
