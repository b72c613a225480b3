"""A project with a person in each role and a key, for tests inside this process."""

import json
from functools import cached_property

from django.test import Client

from evals.backfills.tasks import score_batches
from evals.models import BackfillBatch
from portal.core.actors import operator_actor
from portal.core.keys.operations import CreateKey
from portal.core.operator_commands import ensure_member, ensure_project
from portal.core.registry.invoke import apply_at_once
from portal.core.registry.operation import OPERATIONS
from portal.core.scopes import KEY_SCOPES
from portal.runs.ingest import ingest
from portal.runs.models import UnindexedRun
from portal.runs.tasks import index_runs
from portal.traces.files import read_requests
from tests.portal.traces.expectations import HELPDESK_FILES
from tests.portal.traces.spans import request
from tests.support.portal import PASSWORD

# In every name and text that the examples store, so that a leak is easy to spot.
MARK = "zanzibar"


class Api:
    """Calls routes under /api/v1 with a key or a session."""

    def __init__(self, client):
        self.client = client

    def get(self, route, **query):
        return self.client.get(f"/api/v1{route}", query)

    def read(self, route, **query):
        return _ok(self.get(route, **query))

    def send(self, route, body=None, *, method="POST", token=None, headers=None):
        url = f"/api/v1{route}" + (f"?confirm_token={token}" if token else "")
        return self.client.generic(method, url, json.dumps(body or {}), "application/json", headers=headers)

    def preview(self, route, body=None, **options):
        return _ok(self.send(route, body, **options))["structuredContent"]["preview"]

    def confirm(self, route, body=None, **options):
        return self.send(route, body, token=self.preview(route, body, **options)["confirm_token"], **options)

    def write(self, route, body=None, **options):
        return _ok(self.confirm(route, body, **options))["structuredContent"]["receipt"]


class Browser(Client):
    """Follows a page from a POST to its preview or its answer, and not on to another page."""

    def post(self, *args, **options):
        answer = super().post(*args, **options)
        return self.get(answer["Location"]) if answer.status_code == 303 else answer


class Team:
    def __init__(self, slug):
        self.project, _ = ensure_project(slug)
        self.operator = operator_actor(self.project, "http://testserver")
        self.people = {
            role: ensure_member(self.project, f"{role}@{slug}.example", role, PASSWORD)[0]
            for role in ("admin", "reviewer", "viewer")
        }

    def browser(self, role="admin"):
        client = Browser()
        client.force_login(self.people[role])
        return client

    def session(self, role="admin"):
        return Api(self.browser(role))

    def new_key(self, *scopes):
        return apply_at_once(
            CreateKey(), self.operator, {"name": "Tests", "scopes": list(scopes or KEY_SCOPES)}
        )

    def api_with(self, *scopes):
        return Api(Client(headers={"Authorization": f"Bearer {self.new_key(*scopes).key}"}))

    @cached_property
    def api(self):
        """With every scope that a key can have."""
        return self.api_with()

    def do(self, operation, /, **arguments):
        return apply_at_once(OPERATIONS[operation], self.operator, arguments)

    def record(self, *spans):
        return ingest(self.operator, request(*spans))

    def record_file(self, path=HELPDESK_FILES[0]):
        for each in read_requests(path, lambda warning: None):
            ingest(self.operator, each)


def work():
    """Runs the workers' tasks here until none is left."""
    while UnindexedRun.across_projects.exists():
        index_runs()
    while BackfillBatch.objects.filter(finished_at=None).exists():
        score_batches(0)


def refusal(response):
    return response.status_code, response.json()["error"]["code"]


def _ok(response):
    assert response.status_code == 200, response.content
    return response.json()
