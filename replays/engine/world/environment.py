"""What an agent under test may know of the environment that started it."""

import re
from collections.abc import Mapping

_OURS = (
    "REPLAYPROOF_API_KEY",
    "REPLAYPROOF_JUDGE_API_KEY",
    "REPLAYPROOF_PASSWORD",
    "REPLAYPROOF_DATABASE_URL",
)
# With these two, Bolt would also turn to OAuth and ignore the twin's token.
_SLACK_OAUTH = ("SLACK_CLIENT_ID", "SLACK_CLIENT_SECRET")
_SLACK_TOKEN = re.compile(r"\s*(xox[a-z][.-]|xapp-)")
# An exporter's headers hold the portal's key once more, and nothing is exported from a trial.
_EXPORTER_HEADERS = ("OTEL_EXPORTER_OTLP_HEADERS", "OTEL_EXPORTER_OTLP_TRACES_HEADERS")
_LOOPBACK = "127.0.0.1,localhost"


def without_secrets(environ: Mapping[str, str]) -> dict[str, str]:
    """What all trials share. A Slack token under any name is emptied, and filled in by each trial."""
    kept = {
        name: found[1] if (found := _SLACK_TOKEN.match(value)) else value
        for name, value in environ.items()
        if name not in (*_OURS, *_SLACK_OAUTH, *_EXPORTER_HEADERS) and "hooks.slack.com" not in value
    }
    for name in ("NO_PROXY", "no_proxy"):
        given = environ.get(name) or environ.get(name.swapcase())
        kept[name] = given if given == "*" else ",".join(filter(None, (given, _LOOPBACK)))
    # A trial's spans must not arrive among production's, and a hung agent's last words must not be lost.
    return kept | {"OTEL_SDK_DISABLED": "true", "PYTHONUNBUFFERED": "1"}


def with_dummy_tokens(shared: Mapping[str, str], twin: Mapping[str, str]) -> dict[str, str]:
    dummies = {
        name: twin["SLACK_APP_TOKEN" if found[1] == "xapp-" else "SLACK_BOT_TOKEN"]
        for name, value in shared.items()
        if (found := _SLACK_TOKEN.match(value))
    }
    return {**shared, **dummies, **twin}
