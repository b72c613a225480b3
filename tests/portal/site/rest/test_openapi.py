import re

import pytest

from portal.core.registry.operation import OPERATIONS

pytestmark = pytest.mark.django_db


def test_the_document_describes_every_operation(client):
    document = client.get("/api/v1/openapi.json").json()
    entries = [(path, entry) for path, methods in document["paths"].items() for entry in methods.values()]
    assert document["openapi"].startswith("3.1")
    assert sorted(entry["operationId"] for _, entry in entries) == sorted(OPERATIONS)
    for path, entry in entries:
        in_path = [each["name"] for each in entry["parameters"] if each["in"] == "path"]
        assert in_path == re.findall(r"{(.*?)}", path)
        assert entry["summary"] and entry["responses"].keys() >= {"200", "401", "404", "429", "503"}


def test_every_reference_resolves(client):
    answer = client.get("/api/v1/openapi.json")
    known = {f"#/components/schemas/{name}" for name in answer.json()["components"]["schemas"]}
    assert set() < set(re.findall(r'"\$ref": "(.*?)"', answer.text)) <= known


def test_the_docs_page_loads_nothing_from_elsewhere(client):
    sources = re.findall(r'(?:src|href)="(.*?)"', client.get("/api/v1/docs").text)
    assert sources and all(source.startswith("/static/") for source in sources)
