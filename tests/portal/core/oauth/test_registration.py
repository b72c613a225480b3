from allauth.idp.oidc import models as oidc
from django.test import Client

from portal.core.oauth import clients
from portal.core.oauth.cli_sessions import ensure_client
from portal.core.tasks import delete_expired_records
from replayproof.common.wire import LOGIN_CLIENT_ID
from tests.portal.core.oauth.flow import CALLBACK, Agent, error, post, register
from tests.support.pages import words


def test_discovery_names_the_public_address_and_only_s256(client, settings):
    settings.PUBLIC_URL = public = "https://proof.example"
    for path in ("", "/mcp"):
        resource = client.get(f"/.well-known/oauth-protected-resource{path}").json()
        assert (resource["resource"], resource["authorization_servers"]) == (f"{public}/mcp", [public])
        assert not {"limits:write", "project:admin", "person"} & set(resource["scopes_supported"])
    server = client.get("/.well-known/oauth-authorization-server").json()
    assert (server["issuer"], server["code_challenge_methods_supported"]) == (public, ["S256"])
    assert {value for name, value in server.items() if name.endswith("_endpoint")} == {
        f"{public}/oauth/{name}" for name in ("authorize", "token", "register", "revoke")
    }


def test_each_kind_of_callback_connects(team):
    for callback in (
        "http://localhost:6274/oauth/callback",
        "http://[::1]:8123/",
        "http://127.0.0.1",
        "https://Agent.example:8443/back?tenant=a%20b&code=theirs",
        "https://agent.example/back;v=1?flag",
        "cursor://anysphere.cursor-mcp/oauth/callback",
        "com.example.app:/callback",
    ):
        assert Agent(callback).connect(team.browser()).refused() is None, callback


def test_a_callback_that_could_leak_the_code_is_refused(db):
    for callback in (
        "http://agent.example/back",
        "http://127.0.0.1.agent.example/",
        "http://127.0.0.1@agent.example/",
        "https://agent.example\\@other.example/",
        "https://*.agent.example/",
        "https://agent.example/#part",
        "https://agent.example/\r\nSet-Cookie: a=b",
        "https://agent.example:99999/",
        "https://аgent.example/",
        "https:///back",
        "https://agent.example/" + "a" * 500,
        "javascript://%0Aalert(1)",
        "file:///etc/hosts",
        "/back",
        "",
        7,
    ):
        assert error(register(redirect_uris=[callback])) == (400, "invalid_redirect_uri"), callback
    for callbacks in ([], [CALLBACK] * 11, CALLBACK, None):
        assert error(register(redirect_uris=callbacks)) == (400, "invalid_redirect_uri")
    assert not oidc.Client.objects.exists()


def test_bad_metadata_is_refused(db):
    for answer in (
        register(scope="mcp:read person"),
        register(scope="project:admin"),
        register(grant_types=["client_credentials"]),
        register(client_name=["a"]),
        register(client_name="a" * clients.MAX_REGISTRATION_BYTES),
        *(post("/oauth/register", body, "application/json") for body in (b"", b"[]", b"\xff", b"[" * 9000)),
    ):
        assert error(answer) == (400, "invalid_client_metadata")
    assert not oidc.Client.objects.exists()


def test_a_client_cannot_pose_as_the_command_line(team):
    ensure_client()
    device = oidc.Client.GrantType.DEVICE_CODE
    wishes = {
        "client_id": LOGIN_CLIENT_ID,
        "grant_types": ["authorization_code", device],
        "skip_consent": True,
    }
    agent = Agent(client_name="Replayproof command line", **wishes)
    assert agent.client_id != LOGIN_CLIENT_ID
    assert error(post("/api/auth/device", {"client_id": agent.client_id})) == (400, "invalid_client")
    assert "invalid_client" in words(team.browser().get(agent.consent_page(client_id=LOGIN_CLIENT_ID)), 400)
    assert "invalid_scope" in words(team.browser().get(agent.consent_page(scope="person")), 400)
    assert error(agent.approve(team.browser()).redeem(client_id=LOGIN_CLIENT_ID)) == (400, "invalid_client")
    agent.redeem()
    assert agent.refresh(scope="person").json()["scope"] == agent.tokens["scope"]
    assert "person" not in agent.tokens["scope"]
    assert agent.api.client.get("/api/auth/whoami").json()["kind"] == "agent"
    assert agent.api.client.post("/api/auth/logout").json()["error"]["code"] == "human_session_required"
    assert agent.refused("submit_annotation") == "human_session_required"


def test_a_name_is_short_and_printable(db):
    assert register(client_name="A\0\u202e\n b" + "c" * 99).json()["client_name"] == "A b" + "c" * 57
    assert register(client_name=None).json()["client_name"] == "Unnamed"


def test_registrations_are_bounded_and_only_unused_ones_are_forgotten(clock, agent, monkeypatch, settings):
    monkeypatch.setattr(clients, "MAX_UNUSED", 2)
    settings.ACCOUNT_RATE_LIMITS = {"agent_registration": "4/m/ip"}
    made = []
    for _ in range(4):
        made.append(Agent().client_id)
        oidc.Client.objects.filter(id=made[-1]).update(created_at=clock.now)
        clock.advance(seconds=1)
    refused = register()
    assert (error(refused), refused["Retry-After"]) == ((429, "temporarily_unavailable"), "60")
    assert set(oidc.Client.objects.values_list("id", flat=True)) == {agent.client_id, *made[2:]}
    clock.advance(days=8)
    delete_expired_records()
    assert oidc.Client.objects.get().id == agent.client_id


def test_a_web_page_may_call_the_endpoints_but_not_read_the_consent_page(team):
    assert Client().options("/oauth/token")["Access-Control-Allow-Origin"] == "*"
    page = team.browser().get(Agent().consent_page())
    assert "Access-Control-Allow-Origin" not in page
    assert "frame-ancestors 'none'" in page["Content-Security-Policy"]
