import httpx
import pytest

from replayproof.cli import account
from replayproof.common.refusals import Refusal

PENDING = 400, {"error": "authorization_pending"}


@pytest.fixture
def waits(monkeypatch):
    slept = []
    monkeypatch.setattr(account.time, "sleep", slept.append)
    return slept


def poll(*answers, expires_in=600):
    script = (httpx.Response(status, json=body) for status, body in answers)
    client = httpx.Client(transport=httpx.MockTransport(lambda request: next(script)))
    return account.await_token(client, {"device_code": "d", "interval": 2, "expires_in": expires_in})


def test_it_slows_down_when_told_and_when_the_portal_fails(waits):
    assert poll(PENDING, (400, {"error": "slow_down"}), (503, {}), (200, {"access_token": "t"})) == "t"
    assert waits == [2, 2, 7, 14]


@pytest.mark.parametrize("answers", [[PENDING, PENDING], [(400, {"error": "invalid_grant"})]])
def test_it_stops_when_the_code_expires(waits, answers):
    with pytest.raises(Refusal) as refused:
        poll(*answers, expires_in=4)
    assert refused.value.code == "login_expired"
