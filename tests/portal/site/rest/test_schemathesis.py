"""Every operation under schemathesis: no server error, and no answer outside the OpenAPI document.

FUZZ_DEPTH=20 draws twenty times as many requests, and FUZZ_SEED=2 draws other ones. With `-s` the test
prints its counts and a digest of what it sent, which is the same each time for one depth and seed.
"""

import json
import os
import re
import socket
import subprocess
import sys
import time
import uuid
from collections import Counter
from contextlib import contextmanager
from datetime import timedelta
from hashlib import sha256
from pathlib import Path
from random import Random
from types import SimpleNamespace
from urllib.parse import quote, urlencode, urlsplit

import httpx
import pytest
from django.db import OperationalError, transaction
from django.http import HttpResponse, JsonResponse
from django.test import Client

from annotations.queues import selection
from portal.core.registry.operation import OPERATIONS
from portal.site.openapi import path_fields, plain_route
from replays.engine.trial_server import log
from tests.support.clock import Clock
from tests.support.judge_setup import MODEL, evaluation, judge, open_for_judging, sampling
from tests.support.mixed_requests import Mixer
from tests.support.requests import FOR_PEOPLE, READS, WRITES, examples, price, rule, token_of
from tests.support.team import Api

DEPTH = int(os.environ.get("FUZZ_DEPTH", "1"))
SEED = int(os.environ.get("FUZZ_SEED", "1"))
STEERING = ("project_id", "confirm_token")
DRAW_SCRIPT = Path(__file__).parents[3] / "support" / "drawn_requests.py"

pytestmark = [pytest.mark.django_db, pytest.mark.slow]


class Checker:
    """Sends requests, and has schemathesis check each answer against the document."""

    def __init__(self, document):
        # Not at the top, where every run of the suite would pay for it.
        import schemathesis
        from schemathesis.specs.openapi import checks

        self.schema = schemathesis.openapi.from_dict(document)
        self.checks = [
            checks.status_code_conformance,
            checks.content_type_conformance,
            checks.response_headers_conformance,
            checks.response_schema_conformance,
        ]
        self.faults, self.statuses, self.digest = {}, Counter(), sha256()

    def send(self, client, name, arguments, steering=None, headers=None, body=None):
        operation, fields = OPERATIONS[name], dict(arguments)
        path = {
            key: quote(_text(fields.pop(key, "")), "", errors="surrogatepass")
            for key in path_fields(operation)
        }
        query = (fields if name in READS else {}) | (steering or {})
        query = urlencode({key: _text(value) for key, value in query.items()}, errors="surrogatepass")
        url = f"{plain_route(operation).format(**path)}?{query}"
        body = "" if name in READS else json.dumps(fields if body is None else body)
        request = f"{operation.method} {url[:600]} {headers or ''} {body[:1500]}"
        try:
            with savepoint():
                answer = client.generic(operation.method, url, body, "application/json", headers=headers)
        except Exception as error:
            self.faults.setdefault((name, type(error).__name__), f"{error!r:.300}\n    {request}")
            return None
        self.statuses[answer.status_code] += 1
        # Without the steering, since a token holds a nonce.
        self.digest.update(json.dumps([name, arguments, body, headers, answer.status_code]).encode())
        # A slash or a word in a drawn id can spell another route.
        match = answer.wsgi_request.resolver_match
        if match and match.route != _route_of(name):
            return None
        if problem := self.problem_with(name, answer):
            self.faults.setdefault((name, problem[:40]), f"{problem[:700]}\n    {request}")
        return answer

    def problem_with(self, name, answer, *, may_be_unavailable=False):
        if answer.status_code >= 500 and not may_be_unavailable:
            return f"{answer.status_code} {answer.text}"
        operation = OPERATIONS[name]
        case = self.schema[plain_route(operation)][operation.method].Case(
            path_parameters=dict.fromkeys(path_fields(operation), "x")
        )
        request = httpx.Request(operation.method, "http://testserver/")
        response = httpx.Response(
            answer.status_code, headers=dict(answer.headers), content=answer.content, request=request
        )
        response.elapsed = timedelta()
        try:
            case.validate_response(response, checks=self.checks)
        except BaseExceptionGroup as failures:
            return " ".join(str(each) for each in failures.exceptions)
        return None


def savepoint():
    block = transaction.atomic()
    # Django's mark for a test's own block, inside which the ledger's durable ones are allowed.
    block._from_testcase = True
    return block


def _text(value):
    return value if isinstance(value, str) else json.dumps(value)


def _route_of(name):
    return "api/v1" + re.sub(r"{(.*?)}", r"<\1>", OPERATIONS[name].route)


@pytest.fixture
def document(client):
    return client.get("/api/v1/openapi.json").json()


@pytest.fixture
def repeatable(monkeypatch):
    """The product's time, ids and samples, which would otherwise differ from one run to the next."""
    clock = Clock(monkeypatch)
    stopped = SimpleNamespace(time_ns=lambda: int(clock.now.timestamp()) * 10**9, monotonic=time.monotonic)
    monkeypatch.setattr(log, "time", stopped)
    monkeypatch.setattr(uuid, "os", SimpleNamespace(urandom=Random(SEED).randbytes))
    monkeypatch.setattr(selection, "random", SimpleNamespace(SystemRandom=lambda: Random(SEED)))


@pytest.fixture
def destinations(provider, monkeypatch):
    """Every address that Python looks up or connects to. Only the scripted judge's is let through."""
    asked, look_up, connect = set(), socket.getaddrinfo, socket.socket.connect

    def admitted(address):
        asked.add(address)
        if address != _address_of(provider):
            raise ConnectionRefusedError(f"The test set up no server at {address}.")
        return address

    monkeypatch.setattr(
        socket, "getaddrinfo", lambda *given, **more: look_up(*admitted(given[:2]), *given[2:], **more)
    )
    monkeypatch.setattr(socket.socket, "connect", lambda self, address: connect(self, admitted(address)))
    return asked


def _address_of(provider):
    url = urlsplit(provider.url)
    return url.hostname, url.port


def other_kinds(team):
    """Valid requests down the paths that an operation's one example does not take."""
    team.do("set_model_price", **price(MODEL))
    open_for_judging(team, usd="5")
    call = {"tool": "find_item", "arguments": {"name": "x"}}
    order = {
        "match": "in_order",
        "steps": [call | {"by_turn": 1}],
        "require_before": [{"first": call, "then": {"tool": "send_refund"}}],
    }
    trajectory = rule("calls") | {"kind": "EVALUATOR_KIND_TRAJECTORY", "config_json": json.dumps(order)}
    return {
        "create_evaluator": [judge("another"), trajectory],
        "evaluate_subject": [evaluation()],
        "upsert_eval_sampling_rule": [sampling()],
    }


@contextmanager
def drawn_requests(document, folder):
    """Each operation's name and requests, while the next operation's are being drawn."""
    (folder / "openapi.json").write_text(json.dumps(document))
    command = [sys.executable, "-P", DRAW_SCRIPT, "openapi.json", str(3 * DEPTH), str(SEED)]
    environment = {"PYTHONHASHSEED": "0", "HOME": str(folder)}
    with subprocess.Popen(command, cwd=folder, env=environment, stdout=subprocess.PIPE) as process:
        yield map(json.loads, process.stdout)
    assert process.returncode == 0


@contextmanager
def undone():
    with savepoint():
        yield
        transaction.set_rollback(True)


class Fuzzer:
    def __init__(self, team, checker):
        self.checker, self.examples = checker, examples(team)
        self.other_kinds = other_kinds(team)
        self.mixer = Mixer(self.examples)
        self.key, self.person = team.api.client, team.browser()
        self.attempts, self.read_or_applied = 0, Counter()

    def fuzz(self, name, cases):
        random = Random(f"{SEED}{name}")
        for example in [self.examples[name], *self.other_kinds.get(name, [])]:
            if not self.attempt(random, self.person, name, example):
                self.checker.faults[name, "example"] = f"A valid request is refused: {example}"
            self.vary(random, name, example, cases)

    def vary(self, random, name, example, cases):
        for number, case in enumerate(cases):
            client = self.person if name in FOR_PEOPLE else random.choice([self.key, self.person])
            if "project:admin" in OPERATIONS[name].scopes:
                client = self.person
            body, query = case.get("body", {}), dict(case["query"])
            steering = {key: query.pop(key) for key in STEERING if key in query}
            drawn = case["path"] | (query if name in READS else body if isinstance(body, dict) else {})
            headers = {key: str(value) for key, value in case["headers"].items() if key == "Idempotency-Key"}
            if number % 4 == 0:
                with undone():
                    anyone = random.choice([self.key, self.person])
                    self.checker.send(anyone, name, drawn, steering, headers, body)
            elif number % 4 == 1:
                real_ids = {key: example[key] for key in path_fields(OPERATIONS[name])}
                self.attempt(random, client, name, example | drawn | real_ids, headers)
            if number % 4 or DEPTH > 1:
                self.attempt(random, client, name, self.mixer.mix(random, example, drawn))

    def attempt(self, random, client, name, arguments, headers=None):
        """Takes a write through to its receipt, and then reads what it stored."""
        with undone():
            answer = self.checker.send(client, name, arguments, None, headers)
            if name in WRITES and _is_ok(answer):
                confirming = {"confirm_token": token_of(answer)}
                answer = self.checker.send(client, name, arguments, confirming, headers)
                if _is_ok(answer):
                    self.checker.send(client, name, arguments, confirming, headers)
                    self.read_back(random, name, arguments | answer.json()["structuredContent"]["receipt"])
        self.attempts += 1
        self.read_or_applied[name] += _is_ok(answer)
        return _is_ok(answer)

    def read_back(self, random, name, written):
        def nearness(read):
            return len(Path(os.path.commonpath([OPERATIONS[each].route for each in (read, name)])).parts)

        nearest = max(map(nearness, READS))
        reads = sorted(read for read in READS if nearness(read) == nearest or read == "list_audit_entries")
        for read in random.sample(reads, min(len(reads), DEPTH, 4)):
            arguments = {key: written.get(key, value) for key, value in self.examples[read].items()}
            self.checker.send(self.person, read, arguments)


def _is_ok(answer):
    return answer is not None and answer.status_code == 200


def test_no_request_gets_a_server_error_or_an_answer_outside_the_document(
    repeatable, team, document, provider, destinations, settings, tmp_path
):
    settings.REQUESTS_PER_MINUTE = 10**9
    with drawn_requests(document, tmp_path) as drawn:
        fuzzer = Fuzzer(team, Checker(document))
        for name, cases in drawn:
            fuzzer.fuzz(name, cases)
    statuses, reached = fuzzer.checker.statuses, fuzzer.read_or_applied
    applied = sum(reached[name] for name in WRITES)
    print(f"{statuses.total()} requests to {len(reached)} operations: {dict(sorted(statuses.items()))}")
    print(f"{applied} writes applied, {len(provider.requests)} judge calls")
    print(f"Digest: {fuzzer.checker.digest.hexdigest()[:16]}")
    faults = [f"{name}: {fault}" for (name, _), fault in fuzzer.checker.faults.items()]
    assert not faults, "\n".join(faults)
    assert [name for name in OPERATIONS if not reached[name]] == []
    # Beyond the one valid example that each operation starts with.
    assert reached.total() - len(OPERATIONS) > fuzzer.attempts / 5
    assert applied > 2 * len(WRITES)
    assert destinations == {_address_of(provider)}


def test_refusals_that_no_drawn_request_meets_are_in_the_document(team, document, settings, monkeypatch):
    def create(api=team.api, body=None, **options):
        return api.send("/evaluation/evaluators", body or rule(), **options)

    def busy(*arguments):
        raise OperationalError("database is locked")

    token = token_of(create())
    answers = [
        create(Api(Client())),
        create(team.session("viewer")),
        create(body=rule("another"), token=token),
        create(body=rule(value="x" * 3_000_000)),
    ]
    monkeypatch.setattr(OPERATIONS["create_evaluator"], "plan", busy)
    answers.append(create())
    settings.REQUESTS_PER_MINUTE = 1
    answers.append(create())
    assert [answer.status_code for answer in answers] == [401, 403, 409, 413, 503, 429]
    checker = Checker(document)
    for answer in answers:
        assert checker.problem_with("create_evaluator", answer, may_be_unavailable=True) is None


@pytest.mark.parametrize(
    ("answer", "problem"),
    [
        (JsonResponse({"keys": "none"}), "violates schema"),
        (JsonResponse({"error": {"code": "a", "message": "b"}}, status=418), "Undocumented status code"),
        (
            JsonResponse({"error": {"code": "a", "message": "b"}}, status=401),
            "Missing required response headers",
        ),
        (HttpResponse("<p>Gone</p>", status=404), "Undocumented Content-Type"),
        (HttpResponse(status=500), "500"),
    ],
)
def test_the_checks_can_fail(document, answer, problem):
    assert problem in Checker(document).problem_with("list_keys", answer)
