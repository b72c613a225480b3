"""Admission control, in front of an app that answers only when it is told to."""

import asyncio

import httpx
import pytest
from google.rpc.status_pb2 import Status

from portal.site import overload
from portal.site.overload import TRACES_THREADS, AdmissionControl

PROTOBUF = {"Content-Type": "application/x-protobuf"}


class Server:
    def __init__(self):
        self.bodies, self.go = [], asyncio.Event()
        self.control = AdmissionControl(self.app, 32)
        self.http = httpx.AsyncClient(
            transport=httpx.ASGITransport(self.control), base_url="http://localhost"
        )

    async def app(self, scope, receive, send):
        body, more = b"", b"unread" not in scope["query_string"]
        while more:
            message = await receive()
            body, more = body + message["body"], message["more_body"]
        self.bodies.append(body)
        if b"slow" in scope["query_string"]:
            await self.go.wait()
        await send({"type": "http.response.start", "status": 200, "headers": []})
        await send({"type": "http.response.body", "body": b""})

    async def occupy(self, count, method, path, **options):
        tasks = [
            asyncio.create_task(self.http.request(method, f"{path}?slow", **options)) for _ in range(count)
        ]
        for _ in range(20):
            await asyncio.sleep(0)
        return tasks

    async def finish(self, tasks):
        self.go.set()
        return [answer.status_code for answer in await asyncio.gather(*tasks)]


def test_a_flood_of_traces_and_writes_leaves_threads_for_pages_and_health(monkeypatch):
    monkeypatch.setattr(overload, "MOST_WAITING", 3)

    async def story():
        server = Server()
        traces = await server.occupy(10, "POST", "/v1/traces")
        assert len(server.bodies) == TRACES_THREADS
        writes = await server.occupy(20, "POST", "/api/v1/anything")
        assert (await server.http.get("/p/support/")).status_code == 200
        pages = await server.occupy(10, "GET", "/p/support/")
        assert len(server.bodies) == 1 + 32 - overload.HEALTH_THREADS
        assert (await server.http.get("/healthz")).status_code == 200
        assert await server.finish(traces) == [200] * 7 + [503] * 3
        assert await server.finish(writes + pages) == [200] * 30

    asyncio.run(story())


@pytest.mark.parametrize(
    ("path", "says"),
    [
        ("/v1/traces", lambda answer: Status.FromString(answer.content).message.startswith("overloaded: ")),
        ("/api/v1/runs", lambda answer: answer.json()["error"]["code"] == "overloaded"),
        ("/mcp", lambda answer: answer.json()["error"]["data"]["code"] == "overloaded"),
        ("/p/support/", lambda answer: "<code>overloaded</code>" in answer.text),
    ],
    ids=["otlp", "rest", "mcp", "page"],
)
def test_a_request_that_waits_too_long_is_refused_in_its_own_form(monkeypatch, path, says):
    monkeypatch.setattr(overload, "LONGEST_WAIT_SECONDS", 0.01)

    async def story():
        server = Server()
        busy = await server.occupy(32, "POST", path)
        answer = await server.http.post(path, headers=PROTOBUF)
        assert (answer.status_code, answer.headers["Retry-After"], says(answer)) == (503, "2", True)
        await server.finish(busy)
        assert (await server.http.post(path)).status_code == 200

    asyncio.run(story())


def test_bodies_share_a_limit_and_give_their_room_back(monkeypatch):
    monkeypatch.setattr(overload, "MOST_HELD_BYTES", 250)

    async def story():
        server = Server()
        large = await server.occupy(3, "POST", "/v1/traces", content=b"x" * 100)
        assert await server.finish(large) == [200, 200, 503]
        assert (await server.http.post("/v1/traces", content=b"y" * 250)).status_code == 200
        assert server.bodies == [b"x" * 100, b"x" * 100, b"y" * 250]

    asyncio.run(story())


def test_a_stalled_sender_holds_no_thread_and_is_given_up(monkeypatch):
    async def stalls():
        yield b"half"
        await asyncio.Event().wait()

    async def story():
        server = Server()
        stalled = [(await server.occupy(1, "POST", "/v1/traces", content=stalls()))[0] for _ in range(8)]
        assert (await server.http.post("/v1/traces", content=b"whole")).status_code == 200
        monkeypatch.setattr(overload, "LONGEST_SILENCE_SECONDS", 0.01)
        assert (await server.http.post("/v1/traces", content=stalls())).status_code == 408
        assert (server.bodies, any(task.done() for task in stalled)) == ([b"whole"], False)

    asyncio.run(story())


def test_half_a_body_never_reaches_the_app():
    """Protobuf that is cut between two resources is valid, and would be stored."""
    messages = [{"type": "http.disconnect"}, {"type": "http.request", "body": b"half", "more_body": True}]
    scope = {"path": "/v1/traces", "method": "POST", "headers": [], "query_string": b""}
    server = Server()

    async def receive():
        return messages.pop()

    asyncio.run(server.control(scope, receive, None))
    assert (server.bodies, server.control.traces.held_bytes) == ([], 0)


def test_a_body_declared_too_large_is_left_unread_for_the_app_to_refuse():
    async def never():
        pytest.fail("It was read.")
        yield b""

    headers = {"Content-Length": str(2**40)}
    assert asyncio.run(Server().http.post("/v1/traces?unread", content=never(), headers=headers)).is_success
