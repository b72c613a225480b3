import pytest

from portal.gateway.chat import request_body, send
from portal.gateway.config import Gateway
from tests.support.provider import ScriptedProvider

KEY = "sk-scripted-key"
SCHEMA = {"type": "object", "properties": {"level": {"enum": ["good", "bad"]}}}
MESSAGES = [{"role": "user", "content": "Grüße"}]


@pytest.fixture
def provider():
    with ScriptedProvider() as scripted:
        yield scripted


@pytest.fixture
def ask(provider):
    def ask(answer=None, *, url=provider.url, key=KEY, timeout=30):
        provider.answer = answer or provider.answer
        gateway = Gateway(url, key, None, timeout)
        return send(gateway, request_body(gateway, "judge", MESSAGES, SCHEMA, 50))

    return ask
