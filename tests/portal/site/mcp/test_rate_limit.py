import pytest
from mcp import MCPError

from tests.portal.site.mcp.clients import AGENT_SCOPES, over_http, over_stdio, post, rest, turned_away

LIMIT = 10


def test_mcp_and_rest_share_a_keys_limit_and_the_bridge_outlives_the_portal(migrated_command):
    command = migrated_command
    command.env["REPLAYPROOF_REQUESTS_PER_MINUTE"] = str(LIMIT)
    key = command.add_project(scopes=AGENT_SCOPES).start().key
    # Connecting costs three requests: the bridge's own, and the client's two.
    with over_stdio(command, key, "legacy") as bridged, over_http(command, key, "legacy") as agent:
        assert [post(command, key).status_code for _ in range(LIMIT - 4)] == [200] * (LIMIT - 4)
        assert [rest(command, key, "GET", "/runs").status_code for _ in range(2)] == [200, 429]

        answer = post(command, key)
        assert turned_away(answer) == (429, "rate_limited") and 0 < int(answer.headers["Retry-After"]) <= 60
        with pytest.raises(MCPError, match=r"rate_limited: .*Send this again in \d+ s"):
            agent.call("list_runs")
        assert bridged.refusal("list_runs")["code"] == "rate_limited"

        command.stop()
        assert bridged.refusal("list_runs")["code"] == "unreachable"
