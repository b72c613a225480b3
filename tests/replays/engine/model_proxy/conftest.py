import os
from contextlib import ExitStack, closing

import httpx
import pytest

from replays.engine.model_proxy.providers import without_withheld
from replays.engine.model_proxy.upstream import Upstream
from tests.replays.engine.model_proxy.proxy_setup import ProxyTrial
from tests.support.model_apis import ScriptedModel
from tests.support.provider import completion

_PROVIDERS = ("OPENAI_", "OPENROUTER_", "AZURE_", "ANTHROPIC_", "GOOGLE_", "GEMINI_", "AWS_", "LANGSMITH_")


@pytest.fixture
def provider():
    with ScriptedModel(completion("Live.")) as scripted:
        yield scripted


@pytest.fixture(autouse=True)
def no_real_provider(monkeypatch):
    for name in os.environ:
        if name.startswith(_PROVIDERS):
            monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE"):
        monkeypatch.setenv(name, os.devnull)


@pytest.fixture
def begin(provider):
    """Starts a trial whose upstream is the scripted provider."""
    with ExitStack() as stack:
        upstream = stack.enter_context(closing(Upstream.from_environ({"OPENAI_BASE_URL": provider.url})))

        def start(mode="recorded", production=None, upstream=upstream, **options):
            trial = ProxyTrial(upstream, mode, production, **options)
            stack.enter_context(trial.server)
            return trial

        yield start


class _ToLoopback(httpx.HTTPTransport):
    """Brings a call for any address to the scripted provider, and notes where it was going."""

    def __init__(self, provider):
        super().__init__(verify=False)
        self._port, self.urls = httpx.URL(provider.root).port, []

    def handle_request(self, request):
        self.urls.append(str(request.url))
        request.url = request.url.copy_with(scheme="http", host="127.0.0.1", port=self._port)
        return super().handle_request(request)


@pytest.fixture
def as_agent(begin, provider, monkeypatch):
    """Starts a trial for a user with `environ`, and gives this process the environment of its agent."""
    with ExitStack() as stack:

        def start(mode, environ, production=None, **options):
            upstream, transport = stack.enter_context(closing(Upstream(environ))), _ToLoopback(provider)
            upstream._client = httpx.Client(transport=transport, trust_env=False)
            trial = begin(mode, production, upstream, **options)
            trial.urls = transport.urls
            for name, value in (without_withheld(environ) | trial.proxy.environment).items():
                monkeypatch.setenv(name, value)
            return trial

        yield start
