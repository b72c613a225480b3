import logging
from dataclasses import replace

import pytest

from tests.evals.budgets.helpers import EVALUATE, ask, listed
from tests.portal.traces.spans import run_id
from tests.support.judge_setup import evaluation
from tests.support.provider import Answer, completion, error_in_200, http_error, level
from tests.support.requests import everything_stored

KEY = "sk-quince-0123456789"


@pytest.mark.parametrize(
    "echo",
    [
        level("yes", model=f"served for {KEY}"),
        level("yes", model="m" * 190 + KEY),
        level(KEY),
        completion(KEY),
        http_error(401, message=f"Incorrect key {KEY}", type=KEY),
        error_in_200(KEY, message=KEY),
        Answer(wire=[f"{KEY}\r\n\r\n".encode()]),
    ],
)
def test_an_echoed_key_is_shown_and_stored_nowhere(ready, provider, settings, caplog, echo):
    caplog.set_level(logging.INFO)
    settings.GATEWAY, provider.answer = replace(settings.GATEWAY, api_key=KEY), echo
    seen = [ready.api.preview(EVALUATE, evaluation()), ask(ready).content, listed(ready, "attempts")]
    assert provider.headers[0]["Authorization"] == f"Bearer {KEY}"
    page = ready.browser().get(ready.api.read(f"/runs/{run_id(1)}")["proof_url"])
    assert page.status_code == 200
    assert "quince" not in str([*seen, page.content, everything_stored(ready.project), caplog.text])
