import pytest
from slack_sdk.errors import SlackApiError

CUSTOMER = "U07DANA0001"


def error_of(call, **arguments):
    with pytest.raises(SlackApiError) as raised:
        call(**arguments)
    assert raised.value.response.status_code == 200
    return raised.value.response["error"]


def section(text):
    return {"type": "section", "text": {"type": "mrkdwn", "text": text}}
