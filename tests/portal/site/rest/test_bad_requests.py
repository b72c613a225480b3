import pytest
from django.db import OperationalError

from portal.core.registry.operation import OPERATIONS
from portal.site.openapi import path_fields
from tests.support.requests import WRITES, call, examples, rule, token_of
from tests.support.team import refusal

ROUTE = "/evaluation/evaluators"
ODD_TEXTS = ["", " ", "a\0b", "x" * 3000, "9" * 30, "²", "%'\"\\{}\n😀", "0001-01-01T00:00:00+23:00"]
ODD_VALUES = [*ODD_TEXTS, "\ud800", None, True, -1, 10**30, 1e308, [], [[None]], {"\0": 1}, {"a": {}}]


def message(response):
    assert refusal(response) == (400, "invalid_argument")
    return response.json()["error"]["message"]


def test_every_operation_names_an_unknown_field(team):
    api = team.session()
    for name, arguments in examples(team).items():
        assert message(call(api, name, arguments | {"colour": "red"})).startswith("colour: "), name


@pytest.mark.slow
def test_no_value_in_any_field_fails_the_server(team):
    api = team.session()
    for name, arguments in examples(team).items():
        operation = OPERATIONS[name]
        for key, field in operation.input.model_fields.items():
            in_body = name in WRITES and key not in path_fields(operation)
            for value in ODD_VALUES if in_body else ODD_TEXTS:
                odd = arguments | {field.alias or key: value}
                answer = call(api, name, odd)
                if name in WRITES and answer.status_code == 200:
                    answer = call(api, name, odd, confirm_token=token_of(answer))
                assert answer.status_code < 500, (name, key, value)
                assert answer.status_code == 200 or answer.json()["error"]["message"], (name, key, value)


@pytest.mark.parametrize(
    "body, says",
    [
        (
            {"evaluator": {"evaluator_id": "a", "verison": 1}},
            "evaluator.verison: There is no such field. Did",
        ),
        ({"evaluator": "a"}, "evaluator: Give a JSON object."),
        ({}, "evaluator: Field required."),
        ({"filter": {"status": "fine"}}, "filter.status: "),
        ({"filter": {"from": 2026}}, "filter.from: Give an RFC 3339 time"),
    ],
)
def test_a_wrong_field_is_named(team, body, says):
    assert says in message(team.api.send("/evaluation/backfills", body))


@pytest.mark.parametrize(
    "query, says",
    [
        ({"limit": 0}, "limit: "),
        ({"limit": [1, 2]}, "limit: Give it only once."),
        ({"from": "2026-01-01T00:00:00"}, "from: Give an RFC 3339 time"),
        ({"from": "2026"}, "from: Give an RFC 3339 time"),
        ({"from": "2026-02-01T00:00:00Z", "to": "2026-01-01T00:00:00Z"}, "from: It is later"),
        ({"q": "a\0"}, "q: Text cannot hold a NUL"),
    ],
)
def test_a_wrong_parameter_is_named(team, query, says):
    assert message(team.api.get("/runs", **query)).startswith(says)


def test_a_body_that_contradicts_the_url_is_refused(team):
    one, other = team.new_key().key_id, team.new_key().key_id
    answer = team.session().send(f"/keys/{one}", {"key_id": str(other)}, method="DELETE")
    assert message(answer).startswith("key_id: ")


def test_a_token_in_the_body_is_pointed_to_the_url(team):
    assert "?confirm_token=" in message(team.api.send(ROUTE, rule(confirm_token="abc")))


@pytest.mark.parametrize(
    "body",
    [b"{", b"[]", b"\xff", b'{"a": NaN}', b'{"a": "\\ud800"}', b'{"a":' * 9999, b'{"a": %s}' % (b"9" * 9999)],
    ids=lambda body: repr(body[:12]),
)
def test_a_body_that_is_no_json_object_is_refused(team, body):
    assert refusal(team.api.client.post(f"/api/v1{ROUTE}", body, "application/json")) == (400, "invalid_json")


def test_an_oversized_body_is_refused(team):
    assert refusal(team.api.send(ROUTE, {"description": "x" * 2**21})) == (413, "too_large")


def test_a_wrong_method_names_the_right_ones(team):
    answer = team.api.send(ROUTE, method="PATCH")
    assert refusal(answer) == (405, "method_not_allowed")
    assert answer["Allow"] == "GET, POST"
    assert "GET or POST" in answer.json()["error"]["message"]


@pytest.mark.parametrize(
    "route, says",
    [
        (f"{ROUTE}/task_completion", f"GET /api/v1{ROUTE}/{{evaluator_id}}/versions"),
        (f"{ROUTE}/task_completion/1", f"GET /api/v1{ROUTE}/{{evaluator_id}}/versions/{{version}}"),
        ("/runs/", "GET /api/v1/runs"),
        ("/nowhere", "/api/v1/docs"),
        ("/", "/api/v1/docs"),
    ],
)
def test_an_unknown_route_names_those_near_it(team, route, says):
    answer = team.api.get(route)
    assert refusal(answer) == (404, "not_found")
    assert says in answer.json()["error"]["message"]


def test_a_database_fault_asks_for_a_retry(team, monkeypatch):
    def fail(*arguments, **options):
        raise OperationalError

    monkeypatch.setattr("portal.runs.queries.filter_runs", fail)
    answer = team.api.get("/runs")
    assert (refusal(answer), answer["Retry-After"]) == ((503, "unavailable"), "2")
