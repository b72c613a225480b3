import pytest

from portal.gateway.config import OPENROUTER_URL, Gateway, gateway_from

URL, KEY = "REPLAYPROOF_JUDGE_BASE_URL", "REPLAYPROOF_JUDGE_API_KEY"
TIMEOUT = "REPLAYPROOF_JUDGE_TIMEOUT_SECONDS"


def test_blank_variables_set_up_no_judge():
    assert gateway_from({URL: " ", "OPENROUTER_API_KEY": "", "REPLAYPROOF_JUDGE_MODEL": "m"}) is None


def test_an_openrouter_key_is_enough_and_is_not_shown():
    gateway = gateway_from({"OPENROUTER_API_KEY": "secret\n", "REPLAYPROOF_JUDGE_MODEL": "m"})
    assert gateway == Gateway(OPENROUTER_URL, "secret", "m", 120)
    assert gateway.is_openrouter
    assert "secret" not in repr(gateway)


@pytest.mark.parametrize(
    "url", ["http://localhost:8080/v1/", "https://openrouter.ai.example/v1", "http://openrouter.ai/api/v1"]
)
def test_the_openrouter_key_goes_to_no_other_address(url):
    environ = {URL: url, "OPENROUTER_API_KEY": "secret"}
    assert gateway_from(environ).api_key is None
    assert gateway_from(environ | {KEY: "own", TIMEOUT: "240"}) == Gateway(url.rstrip("/"), "own", None, 240)


def test_the_host_has_its_port_and_no_userinfo():
    gateway = Gateway("https://me:secret@notopenrouter.ai:8443/v1", None, None, 1)
    assert (gateway.host, gateway.is_openrouter) == ("notopenrouter.ai:8443", False)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *[(URL, url) for url in ("secret", "ftp://secret", "http://h:secret/v1", "http://secret:99999")],
        *[(URL, url) for url in ("http://h/v1?key=secret", "http://me:secret@h/v1", "http:///secret")],
        (URL, "http://secret/v1/chat/completions"),
        *[(KEY, key) for key in ("secret\nmore", "secret more", "secreté")],
        *[(TIMEOUT, seconds) for seconds in ("secret", "0", "241", "nan")],
        ("REPLAYPROOF_JUDGE_MODEL", "secret" * 50),
    ],
)
def test_a_bad_value_is_named_and_not_quoted(name, value):
    with pytest.raises(ValueError, match=f"^{name}") as refused:
        gateway_from({URL: "http://localhost/v1", name: value})
    assert "secret" not in str(refused.value)


def test_a_key_without_its_address_does_not_fall_back_to_openrouter():
    with pytest.raises(ValueError, match=URL):
        gateway_from({KEY: "own", "OPENROUTER_API_KEY": "other"})
