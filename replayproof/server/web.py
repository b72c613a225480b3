"""Runs Django and the MCP endpoint under uvicorn."""

import gc
import signal
import socket
import threading
from collections.abc import Callable
from typing import Any

import uvicorn
from a2wsgi import WSGIMiddleware

from replayproof.common.refusals import Refusal

# A request that waits for a judge holds its thread.
THREADS = 32
LAST_STEP_SECONDS = 30
KEEP_ALIVE_SECONDS = 75


class WebServer:
    """Binds its port when it is created, so that a busy port is reported before anything else starts."""

    def __init__(self, host: str, port: int) -> None:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        try:
            self.socket = socket.create_server((host, port), family=family, backlog=2048)
        except OSError as error:
            message = (
                f"Cannot listen on {host}, port {port}: {error.strerror}. "
                "Stop what uses it, or give another --port (with make, PORT=8001)."
            )
            raise Refusal("port_unavailable", message) from None
        # Without this, each answer on a kept-alive connection waits 40 ms between its headers and its body.
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.name = f"[{host}]" if ":" in host else host
        self.url = f"http://{self.name}:{self.socket.getsockname()[1]}"
        self.stopping = threading.Event()

    def run(self, announce: Callable[[], None]) -> None:
        """Serves until Ctrl-C or SIGTERM. `announce` runs beside it, and should end on `stopping`."""
        from django import db
        from django.conf import settings
        from django.urls import resolve

        from portal.site.logs import log_uncaught
        from portal.site.mcp.asgi import McpApp
        from portal.site.overload import AdmissionControl
        from portal.site.wsgi import application

        log_uncaught()
        # Imports the views now, and not in the first request.
        resolve("/healthz")
        # Without this, the collector would scan all of Django's objects over and over.
        gc.freeze()
        db.connections.close_all()
        settings.ALLOWED_HOSTS.append(self.name)
        # Django as WSGI in threads serves about three times the requests that it does as ASGI.
        django = WSGIMiddleware(application, workers=THREADS)  # type: ignore[arg-type]
        app: Any = AdmissionControl(McpApp(django, django.executor), THREADS)
        if settings.METRICS_TOKEN:
            from portal.site.metrics import MetricsMiddleware

            app = MetricsMiddleware(app)
        config = uvicorn.Config(
            app,
            lifespan="off",
            ws="none",
            log_config=None,
            access_log=False,
            server_header=False,
            # Longer than clients and proxies keep an idle connection, or closing it could cross a request.
            timeout_keep_alive=KEEP_ALIVE_SECONDS,
            timeout_graceful_shutdown=5,
        )
        server = uvicorn.Server(config)
        # uvicorn raises the signal again once it has stopped, which would skip the workers' shutdown.
        for stop in (signal.SIGINT, signal.SIGTERM):
            signal.signal(stop, server.handle_exit)
        announcer = threading.Thread(target=announce, daemon=True)
        announcer.start()
        server.run([self.socket])
        self.stopping.set()
        # At exit Python removes temporary folders, even one that a thread is still filling.
        announcer.join(LAST_STEP_SECONDS)
