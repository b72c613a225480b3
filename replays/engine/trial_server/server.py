"""One trial's HTTP and WebSocket server.

Each trial runs its own uvicorn server in a thread, on a free loopback port. An address has the form
`/<token>/<service>/<path>`, and the token is random, so an agent cannot reach another trial's services.

The services are ordinary blocking functions, and may wait for minutes on the customer or on a model. So the
event loop only reads and writes, and each request is answered in another thread. An exception in a service
makes the trial invalid.

When the trial ends, the services still get the requests that the agent has already sent, but nothing more
is sent back. A request that cannot be read may have been a tool call, so it makes the trial invalid.
"""

import asyncio
import secrets
import select
import socket
import threading
import time
from collections.abc import Callable, Coroutine, Iterator
from concurrent.futures import CancelledError, Future
from contextlib import closing, contextmanager, suppress
from functools import partial
from queue import SimpleQueue
from typing import Any, Self, cast
from weakref import WeakValueDictionary

import uvicorn
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send
from starlette.websockets import WebSocket
from uvicorn.protocols.http.h11_impl import H11Protocol

from replays.engine.trial_server.http import (
    MAX_BODY_BYTES,
    MAX_WEBSOCKET_MESSAGE_BYTES,
    AgentRequest,
    AgentWebSocket,
    BadRequest,
    Service,
    ServiceResponse,
    WebSocketHandler,
    error_response,
)
from replays.engine.trial_server.log import Fault, TrialLog

# The SDKs never retry a request, so the server must not close an idle connection during a trial.
_KEEP_ALIVE_SECONDS = 365 * 86_400
# How long the end of a trial waits for requests that are being answered, so that they reach its log.
# Only a thread that waits for a model outlasts this, and it ends when that call does.
_LAST_REQUESTS_SECONDS = 0.25
# How long it goes on reading, which matters only if a process outlives the agent and keeps sending.
_LAST_READS_SECONDS = 2.0
# The event loop needs this many turns to accept a connection and pass its request to the application.
_TURNS_TO_ACCEPT = 5


class TrialServer:
    """A context manager. `services` maps the name in an address to the function that answers it."""

    def __init__(self, log: TrialLog) -> None:
        self.services: dict[str, Service] = {}
        self._log = log
        self._token = secrets.token_hex(16)
        # asyncio turns off Nagle's algorithm only if the protocol is named. With it, a call takes 40 ms.
        self._listener = socket.socket(socket.AF_INET, socket.SOCK_STREAM, socket.IPPROTO_TCP)
        self._listener.bind(("127.0.0.1", 0))
        self._listener.listen(128)
        self._request_threads = _RequestThreads()
        self.port: int = self._listener.getsockname()[1]
        self.url = f"http://127.0.0.1:{self.port}/{self._token}"

    def __enter__(self) -> Self:
        # The socket already listens, so the agent can start while the server does.
        self._uvicorn = _EmbeddedUvicorn(self._application, self._note_unread)
        self._thread = threading.Thread(target=self._serve, daemon=True)
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._uvicorn.stop()
        self._thread.join()
        self._request_threads.close()

    def _serve(self) -> None:
        with self._listener, self._reporting_errors():
            self._uvicorn.run([self._listener])

    @contextmanager
    def _reporting_errors(self, connection: asyncio.Transport | None = None) -> Iterator[None]:
        """After any error the connection is closed, so that the agent does not wait for an answer."""
        try:
            yield
        except Exception as error:
            if not isinstance(error, ConnectionAbortedError | ClientDisconnect):
                self._log.spoil_by_error(error)
            if connection:
                self._uvicorn.call_soon(connection.close)

    # These run on the event loop, and must not block.

    def _note_unread(self, reason: str) -> None:
        fault = Fault.of_unread_request(reason)
        self._log.spoil(fault)
        self._log.invalidate(fault)

    async def _application(self, scope: Scope, receive: Receive, send: Send) -> None:
        _, token, name, path = [*scope["raw_path"].decode("latin-1").split("/", 3), "", "", ""][:4]
        is_ours = secrets.compare_digest(token.encode(), self._token.encode())
        service = self.services.get(name, _not_found) if is_ours else _not_found
        request = AgentRequest(
            method=scope.get("method", "GET"),
            path=path.strip("/"),
            query=scope["query_string"].decode("latin-1"),
            headers={key.decode("latin-1"): value.decode("latin-1") for key, value in scope["headers"]},
            is_websocket=scope["type"] == "websocket",
            connection=self._uvicorn.connections.get(scope["client"]),
        )
        with self._reporting_errors(request.connection):
            if request.is_websocket:
                await self._read_websocket(service, request, WebSocket(scope, receive, send))
            else:
                await self._read_http(service, request, Request(scope, receive), send)

    async def _read_http(
        self, service: Service, request: AgentRequest, incoming: Request, send: Send
    ) -> None:
        # The body is read before anything else is awaited. uvicorn discards it once the agent has
        # disconnected, and a tool call counts even if the agent did not wait for its answer.
        if service is not _not_found:
            body = bytearray()
            async for chunk in incoming.stream():
                body += chunk
                if len(body) > MAX_BODY_BYTES:
                    self._note_unread(f"It was over {MAX_BODY_BYTES // 2**20} MiB. Send less in one request.")
                    service = _too_large
                    break
            request.body = bytes(body)
        self._answer_in_thread(request, partial(self._answer_http, service, request, incoming, send))
        # This ends when the response is complete or the agent has gone. uvicorn notices the latter only
        # while it is asked to receive.
        while (await incoming.receive())["type"] != "http.disconnect":
            pass

    async def _read_websocket(self, service: Service, request: AgentRequest, websocket: WebSocket) -> None:
        await websocket.receive()
        texts: SimpleQueue[str | None] = SimpleQueue()
        messages = cast(Iterator[str], iter(texts.get, None))
        self._answer_in_thread(
            request, partial(self._answer_websocket, service, request, websocket, messages)
        )
        try:
            while (message := await websocket.receive())["type"] != "websocket.disconnect":
                if message.get("text") is not None:
                    texts.put(message["text"])
        finally:
            texts.put(None)

    def _answer_in_thread(self, request: AgentRequest, answer: Callable[[], None]) -> None:
        self._request_threads.submit(self._reporting_errors(request.connection)(answer))

    # These run in the request's own thread.

    def _call_service(self, service: Service, request: AgentRequest) -> ServiceResponse | WebSocketHandler:
        try:
            return service(request)
        except BadRequest as bad:
            return error_response(400, "bad_request", str(bad))
        except Exception as error:
            fault = self._log.spoil_by_error(error)
            return error_response(500, fault.code, fault.message)

    def _answer_http(self, service: Service, request: AgentRequest, incoming: Request, send: Send) -> None:
        response = self._call_service(service, request)
        if not isinstance(response, ServiceResponse):
            response = error_response(400, "bad_request", "Open this address as a WebSocket.")
        if isinstance(response.body, bytes):
            whole = Response(response.body, response.status, response.headers)
            self._uvicorn.wait_for(whole, incoming.scope, incoming.receive, send)
            return
        write = partial(self._uvicorn.wait_for, send)
        headers = [
            (key.encode("latin-1"), value.encode("latin-1")) for key, value in response.headers.items()
        ]
        with closing(response.body) as chunks:
            write({"type": "http.response.start", "status": response.status, "headers": headers})
            for chunk in chunks:
                if request.is_disconnected():
                    return
                write({"type": "http.response.body", "body": chunk, "more_body": True})
        write({"type": "http.response.body"})

    def _answer_websocket(
        self, service: Service, request: AgentRequest, websocket: WebSocket, messages: Iterator[str]
    ) -> None:
        def send(text: str) -> None:
            with suppress(ConnectionAbortedError):
                self._uvicorn.submit(websocket.send_text, text)

        answer = self._call_service(service, request)
        if isinstance(answer, ServiceResponse):
            denial = Response(answer.body, answer.status, answer.headers)
            self._uvicorn.wait_for(websocket.send_denial_response, denial)
        else:
            self._uvicorn.wait_for(websocket.accept)
            answer(AgentWebSocket(send, messages))


def _not_found(_: AgentRequest) -> ServiceResponse:
    return error_response(404, "not_found", "Use the address that the trial put in the environment.")


def _too_large(_: AgentRequest) -> ServiceResponse:
    return error_response(413, "too_large", f"Send at most {MAX_BODY_BYTES // 2**20} MiB.")


class _RequestThreads:
    """A pool of daemon threads that grows whenever all of them are busy, so that no request waits for one.

    ThreadPoolExecutor joins its threads when Python exits, so a provider that hangs would hold the command.
    """

    def __init__(self) -> None:
        self._threads: list[threading.Thread] = []
        self._jobs: SimpleQueue[Callable[[], None] | None] = SimpleQueue()
        self._idle = threading.Semaphore(0)

    def submit(self, job: Callable[[], None]) -> None:
        if not self._idle.acquire(blocking=False):
            thread = threading.Thread(target=self._work, daemon=True)
            thread.start()
            self._threads.append(thread)
        self._jobs.put(job)

    def close(self) -> None:
        for _ in self._threads:
            self._jobs.put(None)
        deadline = time.monotonic() + _LAST_REQUESTS_SECONDS
        for thread in self._threads:
            thread.join(max(deadline - time.monotonic(), 0))

    def _work(self) -> None:
        while job := self._jobs.get():
            job()
            self._idle.release()


class _EmbeddedUvicorn(uvicorn.Server):
    """uvicorn for a thread other than the main one, where it installs no signal handlers.

    Its own main loop and graceful shutdown would add up to 0.2 seconds to each trial, and would wait for
    open requests. This one stops at once.
    """

    def __init__(
        self,
        application: Callable[[Scope, Receive, Send], Coroutine[Any, Any, None]],
        note_unread: Callable[[str], None],
    ) -> None:
        # By the client's address. ASGI gives an application no way to drop a connection.
        connections = self.connections = WeakValueDictionary[Any, asyncio.Transport]()

        # uvicorn's other parser, httptools, drops the body of a request that offers an upgrade to HTTP/2.
        class TrackedProtocol(H11Protocol):
            def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
                connections[transport.get_extra_info("peername")] = transport
                super().connection_made(transport)

            def connection_lost(self, exc: Exception | None) -> None:
                if self.cycle and not self.cycle.more_body and self.conn.trailing_data[0]:
                    note_unread("It waited behind another on its connection. Turn off HTTP pipelining.")
                super().connection_lost(exc)

            def _unsupported_upgrade_warning(self) -> None:
                """Declining the offer is normal, and uvicorn's warning would be printed for each call."""

        config = uvicorn.Config(
            application,
            interface="asgi3",
            http=TrackedProtocol,
            # Some Slack clients send a whole message in the query string.
            h11_max_incomplete_event_size=2**20,
            ws="wsproto",
            ws_max_size=MAX_WEBSOCKET_MESSAGE_BYTES,
            ws_ping_interval=None,
            ws_per_message_deflate=False,
            lifespan="off",
            # `log_level` and `access_log` stay unset too, because they change the whole process's loggers.
            log_config=None,
            proxy_headers=False,
            timeout_keep_alive=_KEEP_ALIVE_SECONDS,
            # Otherwise uvicorn reads WEB_CONCURRENCY.
            workers=1,
        )
        super().__init__(config)
        self._loop = asyncio.new_event_loop()
        self._stop_requested = asyncio.Event()
        self._lock = threading.Lock()

    def run(self, sockets: list[socket.socket] | None = None) -> None:
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.run(self.serve(sockets))

    def call_soon(self, function: Callable[[], object]) -> None:
        """Calls the function on the event loop, unless that has closed."""
        with suppress(RuntimeError):
            self._loop.call_soon_threadsafe(function)

    def submit(self, function: Callable[..., Any], *arguments: Any) -> Future[None]:
        """Starts an async function on the event loop. Raises ConnectionAbortedError once the server stops."""
        # The lock keeps work from reaching a loop that has stopped, where it would never finish.
        with self._lock:
            if self.should_exit:
                raise ConnectionAbortedError
            return asyncio.run_coroutine_threadsafe(function(*arguments), self._loop)

    def wait_for(self, function: Callable[..., Any], *arguments: Any) -> None:
        try:
            self.submit(function, *arguments).result()
        except (CancelledError, OSError):
            raise ConnectionAbortedError from None

    def stop(self) -> None:
        with self._lock:
            self.should_exit = True
        self.call_soon(self._stop_requested.set)

    async def main_loop(self) -> None:
        await self._stop_requested.wait()

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        await self._read_what_was_sent(sockets or [])
        for server in self.servers:
            server.close()
        for connection in list(self.connections.values()):
            connection.abort()
        # The sockets close on the loop's next turn, and then the requests' tasks return.
        await asyncio.sleep(0)
        if tasks := asyncio.all_tasks() - {asyncio.current_task()}:
            await asyncio.wait(tasks, timeout=_LAST_REQUESTS_SECONDS)

    async def _read_what_was_sent(self, listeners: list[socket.socket]) -> None:
        """On a busy machine, a call that the agent did not wait for can be unread when the agent has gone."""
        deadline = time.monotonic() + _LAST_READS_SECONDS
        while time.monotonic() < deadline:
            for _ in range(_TURNS_TO_ACCEPT):
                await asyncio.sleep(0)
            connections = [each for each in self.connections.values() if not each.is_closing()]
            unread = select.poll()
            for each in (*listeners, *(connection.get_extra_info("socket") for connection in connections)):
                unread.register(each, select.POLLIN)
            if not unread.poll(0):
                return
