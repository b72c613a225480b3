"""The trial's server alone, with small services and plain clients."""

import logging
import signal
import socket
import threading
import time
from contextlib import ExitStack, closing
from http.client import HTTPConnection, IncompleteRead
from urllib.parse import urlsplit

import psutil
import pytest
from websockets.exceptions import ConnectionClosed, InvalidStatus
from websockets.sync.client import connect

from replays.engine.trial_server import server as server_module
from replays.engine.trial_server.http import MAX_WEBSOCKET_MESSAGE_BYTES, ServiceResponse, json_response
from replays.engine.trial_server.log import TrialLog
from replays.engine.trial_server.server import TrialServer


def echo(request):
    return json_response([request.method, request.path, request.query, len(request.body)])


def echo_socket(app):
    for text in app.messages:
        app.send(text)


@pytest.fixture(autouse=True)
def nothing_is_logged(caplog):
    yield
    assert [record.getMessage() for record in caplog.get_records("call")] == []


@pytest.fixture
def log():
    return TrialLog()


@pytest.fixture
def server(log):
    with TrialServer(log) as server:
        server.services = {"echo": echo, "socket": lambda _: echo_socket}
        yield server


def send(server, path, body=b"", token=None):
    """Sends a request, and leaves the response unread."""
    address = urlsplit(server.url)
    connection = HTTPConnection(address.netloc, timeout=30)
    connection.request("POST", f"{token or address.path}/{path}", body)
    return connection


def post(*request, **options):
    with closing(send(*request, **options)) as connection:
        response = connection.getresponse()
        return response.status, response.read()


def open_socket(server, path="socket"):
    return connect(f"ws{server.url.removeprefix('http')}/{path}", proxy=None, max_size=None)


def eventually(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


def test_a_service_gets_the_path_as_it_was_sent_and_a_chunked_body(server):
    assert post(server, "echo/a%2Fb/?c=%20", iter([b"12", b"3"])) == (200, b'["POST", "a%2Fb", "c=%20", 3]')


def test_another_trials_token_reaches_nothing(server):
    with TrialServer(TrialLog()) as other:
        assert post(server, "echo", token=urlsplit(other.url).path)[0] == 404
    with pytest.raises(InvalidStatus, match="404"):
        open_socket(server, "missing")


def test_a_body_past_the_limit_reaches_no_service_and_spoils_the_trial(server, log, monkeypatch):
    monkeypatch.setattr(server_module, "MAX_BODY_BYTES", 2**20)
    assert post(server, "echo", bytes(2**20))[0] == 200
    assert log.fault is None
    assert post(server, "echo", bytes(2**20 + 1))[0] == 413
    assert log.fault.code == "request_not_read"
    assert post(server, "echo", iter([bytes(2**20)] * 8))[0] == 413


def test_a_websocket_message_past_the_limit_closes_the_socket(server, log):
    assert post(server, "socket")[0] == 400
    with open_socket(server) as app:
        app.send("x" * MAX_WEBSOCKET_MESSAGE_BYTES)
        assert len(app.recv(30)) == MAX_WEBSOCKET_MESSAGE_BYTES
        with pytest.raises(ConnectionClosed):
            app.send("x" * (MAX_WEBSOCKET_MESSAGE_BYTES + 1))
            app.recv(30)
    assert log.fault is None


@pytest.mark.parametrize("size", [1, 300_000])
def test_a_request_is_served_though_the_agent_left_at_once(server, size):
    received = []

    def note(request):
        eventually(request.is_disconnected)
        received.append(len(request.body))
        return ServiceResponse()

    server.services["note"] = note
    for _ in range(50):
        send(server, "note", bytes(size)).close()
    eventually(lambda: received == [size] * 50)


def test_an_offer_to_upgrade_to_http_2_does_not_lose_the_body(server):
    address = urlsplit(server.url)
    with closing(HTTPConnection(address.netloc, timeout=30)) as connection:
        for _ in range(2):
            offer = {"Connection": "Upgrade, HTTP2-Settings", "Upgrade": "h2c", "HTTP2-Settings": ""}
            connection.request("POST", f"{address.path}/echo", b"123", offer)
            assert connection.getresponse().read() == b'["POST", "", "", 3]'


@pytest.mark.parametrize("size", [1, 300_000])
def test_a_request_that_is_still_unread_when_the_trial_ends_is_served(log, size):
    received, is_held = [], threading.Event()
    with TrialServer(log) as server:
        server.services = {"note": lambda request: json_response(received.append(len(request.body)))}
        post(server, "missing")
        # The event loop gets no turn until the server is told to stop, as on a busy machine.
        uvicorn = server._uvicorn
        uvicorn.call_soon(lambda: is_held.set() or eventually(lambda: uvicorn.should_exit))
        assert is_held.wait(30)
        send(server, "note", bytes(size)).close()
    eventually(lambda: received == [size])


def test_a_pipelined_request_that_is_never_read_spoils_the_trial(server, log):
    released = threading.Event()
    server.services["hang"] = lambda _: json_response(released.wait(30))
    address = urlsplit(server.url)
    with socket.create_connection((address.hostname, address.port)) as connection:
        connection.sendall(f"GET {address.path}/hang HTTP/1.1\r\nHost: a\r\n\r\n".encode() * 2)
    eventually(lambda: log.fault)
    released.set()
    assert log.fault.code == "request_not_read"


def test_waiting_requests_do_not_hold_up_others(server):
    together = threading.Barrier(100, timeout=30)
    server.services["wait"] = lambda _: json_response(together.wait())
    with ExitStack() as stack:
        waiting = [stack.enter_context(closing(send(server, "wait"))) for _ in range(100)]
        assert sorted(int(each.getresponse().read()) for each in waiting) == list(range(100))


def test_a_response_is_not_held_back_by_nagles_algorithm(server):
    option = (socket.IPPROTO_TCP, socket.TCP_NODELAY)
    server.services["option"] = lambda request: json_response(
        bool(request.connection.get_extra_info("socket").getsockopt(*option))
    )
    assert post(server, "option") == (200, b"true")


def test_an_error_in_a_service_spoils_the_trial(server, log):
    server.services["broken"] = lambda _: 1 / 0
    assert post(server, "broken")[0] == 500
    assert log.fault.code == "harness_error"
    assert "ZeroDivisionError" in log.of_kind("harness_error")[0]["traceback"]


@pytest.mark.parametrize(("error", "code"), [(KeyError, "harness_error"), (ConnectionAbortedError, None)])
def test_a_stream_that_raises_is_never_taken_for_a_whole_one(server, log, error, code):
    def chunks():
        yield b"half"
        raise error

    server.services["stream"] = lambda _: ServiceResponse(chunks())
    with pytest.raises(IncompleteRead):
        post(server, "stream")
    assert (log.fault and log.fault.code) == code


def test_an_error_in_a_websocket_handler_spoils_the_trial(server, log):
    server.services["socket"] = lambda _: lambda app: 1 / 0
    with open_socket(server) as app, pytest.raises(ConnectionClosed):
        app.recv(30)
    assert log.fault.code == "harness_error"


def test_a_server_that_cannot_start_spoils_the_trial(log, monkeypatch):
    monkeypatch.setattr(server_module._EmbeddedUvicorn, "startup", lambda *_, **__: 1 / 0)
    with TrialServer(log):
        eventually(lambda: log.fault)


def test_the_end_of_a_trial_drops_every_connection_and_leaves_nothing_behind(log):
    def endless():
        try:
            while True:
                yield bytes(2**16)
        finally:
            stream_closed.set()

    threads, files = set(threading.enumerate()), psutil.Process().num_fds()
    started, released, stream_closed = threading.Event(), threading.Event(), threading.Event()
    with ExitStack() as clients:
        with TrialServer(log) as server:
            server.services = {
                "hang": lambda _: json_response(started.set() or released.wait(30)),
                "stream": lambda _: ServiceResponse(endless()),
                "socket": lambda _: echo_socket,
                "echo": echo,
            }
            hanging, streaming, idle = (
                clients.enter_context(closing(send(server, name))) for name in ("hang", "stream", "echo")
            )
            app = clients.enter_context(open_socket(server))
            clients.enter_context(streaming.getresponse())
            idle.getresponse().read()
            assert started.wait(30)
        with pytest.raises(ConnectionError):
            hanging.getresponse()
        with pytest.raises(ConnectionClosed):
            app.recv(30)
        assert idle.sock.recv(1) == b""
        with pytest.raises(ConnectionRefusedError):
            send(server, "echo")
    released.set()
    eventually(lambda: set(threading.enumerate()) <= threads)
    assert (stream_closed.is_set(), log.fault) == (True, None)
    assert psutil.Process().num_fds() <= files


def test_signal_handlers_and_loggers_are_left_alone(monkeypatch):
    def state():
        loggers = map(logging.getLogger, (None, "uvicorn", "uvicorn.error", "uvicorn.access"))
        handlers = [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)]
        return handlers, [(each.level, each.propagate, list(each.handlers)) for each in loggers]

    monkeypatch.setenv("WEB_CONCURRENCY", "many")
    before = state()
    with TrialServer(TrialLog()) as server:
        assert post(server, "missing")[0] == 404
        assert state() == before
