from contextlib import ExitStack, closing

import pytest

from replays.engine.model_proxy.upstream import Upstream
from tests.replays.engine.model_proxy.proxy_setup import AnyPathProvider, ProxyTrial
from tests.support.provider import completion


@pytest.fixture
def provider():
    with AnyPathProvider(completion("Live.")) as scripted:
        yield scripted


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
