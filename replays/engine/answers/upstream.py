"""The provider that the agent would have called without the trial."""

import threading
from collections.abc import Mapping
from typing import Self

import httpx

from portal.gateway.chat import ssl_context
from replays.engine.world.server import AgentRequest

OPENAI_URL = "https://api.openai.com/v1"
# The second is the older name, which LangChain and LiteLLM read.
URL_VARIABLES = ("OPENAI_BASE_URL", "OPENAI_API_BASE")

# As long as the openai client itself waits.
_TIMEOUT = httpx.Timeout(600, connect=10)
# A proxy set for the internet must not see what is meant for a model on this machine.
UNPROXIED = dict.fromkeys(["all://localhost", "all://127.0.0.1", "all://[::1]"])
_HOP_HEADERS = frozenset(
    {"host", "connection", "keep-alive", "content-length", "transfer-encoding", "accept-encoding"}
    | {"expect", "te", "trailer", "upgrade", "proxy-authorization", "proxy-connection"}
)


class Upstream:
    def __init__(self, base_url: str) -> None:
        self.base_url = base_url.rstrip("/")
        # The models for which this run has seen max_tokens refused.
        self.refusing_max_tokens: set[str] = set()
        self._client: httpx.Client | None = None
        self._lock = threading.Lock()

    @classmethod
    def from_environ(cls, environ: Mapping[str, str]) -> Self:
        return cls(next(filter(None, (environ.get(name, "").strip() for name in URL_VARIABLES)), OPENAI_URL))

    def send(self, request: AgentRequest, body: bytes) -> httpx.Response:
        """With the agent's own headers, and so its own key. The caller reads and closes the answer."""
        client = self._shared_client()
        url = f"{self.base_url}/{request.path}" + (f"?{request.query}" if request.query else "")
        headers = [
            (name.encode("latin-1"), value.encode("latin-1"))
            for name, value in request.headers.items()
            if name not in _HOP_HEADERS
        ]
        # Not built by the client, which would add the cookies of another trial's answers.
        outgoing = httpx.Request(
            request.method, url, headers=headers, content=body, extensions={"timeout": _TIMEOUT.as_dict()}
        )
        return client.send(outgoing, stream=True)

    def close(self) -> None:
        with self._lock:
            if self._client:
                self._client.close()

    def _shared_client(self) -> httpx.Client:
        # Loading certificates is slow, and a recorded run never needs them.
        with self._lock:
            if self._client is None:
                self._client = httpx.Client(
                    mounts=UNPROXIED, limits=httpx.Limits(max_connections=None), verify=ssl_context()
                )
            return self._client
