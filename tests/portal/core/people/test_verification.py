"""An admin invites an address that is not theirs, and uses the link themselves."""

from importlib import import_module
from urllib.parse import urlencode, urlsplit

import pytest
from allauth.account.models import EmailAddress
from allauth.mfa.totp.internal.auth import TOTP, generate_totp_secret
from django.apps import apps
from django.test import Client

from portal.core.actors import operator_actor
from portal.core.audit.log import audit
from portal.core.models import AuditEntry, Invitation, Membership, User
from portal.core.operator_commands import ensure_member, issue_sign_in_link, needs_password, verify_address
from portal.core.people.verification import describe_waiting_roles, is_verified, may_hold_role
from replayproof.common.refusals import Refusal
from replayproof.common.wire import LOGIN_CLIENT_ID
from tests.portal.core.oauth.flow import Agent
from tests.portal.core.people import test_single_sign_on
from tests.support.pages import words
from tests.support.portal import PASSWORD
from tests.support.requests import rubric

CEO, THEIRS = "ceo@example.com", "chosen by the inviter"
arrive, provider = test_single_sign_on.arrive, test_single_sign_on.provider


def link(team, role="reviewer"):
    return urlsplit(team.do("create_invitation", email=CEO, role=role).url).path


def signs_in(password):
    browser = Client()
    browser.post("/accounts/login/", {"login": CEO, "password": password})
    return browser.get("/p/support/").status_code == 200


def send(route, **fields):
    form = urlencode({"client_id": LOGIN_CLIENT_ID} | fields)
    return Client().post(f"/api/auth/{route}", form, "application/x-www-form-urlencoded")


def approved_code(browser):
    code = send("device").json()
    browser.post(code["verification_uri_complete"], {"action": "confirm"})
    return code["device_code"]


def redeem(code):
    return send("token", grant_type="urn:ietf:params:oauth:grant-type:device_code", device_code=code)


@pytest.fixture
def holder(team):
    browser = Client()
    browser.post(link(team), {"password": THEIRS, "again": THEIRS})
    return browser


@pytest.fixture
def ways_in(holder, provider):
    """Sets up every way into the account, and gives a function that lists those that still work."""
    arrive(holder, provider, "inviter@example.com", process="connect")
    token, unused = redeem(approved_code(holder)).json()["access_token"], approved_code(holder)
    agent, sign_in_link = (
        Agent().connect(holder, scopes=["mcp:read", "traces:read"]),
        issue_sign_in_link(CEO, ""),
    )
    TOTP.activate(User.objects.get(email=CEO), generate_totp_secret())

    def still_open():
        user = User.objects.get(email=CEO)
        ways = {
            "session": holder.get("/p/support/").status_code == 200,
            "password": user.check_password(THEIRS),
            "login": Client().get("/api/auth/whoami", headers={"X-API-Key": token}).status_code == 200,
            "approved code": redeem(unused).status_code == 200,
            "agent": agent.refused() is None,
            "link": Client().get(sign_in_link).status_code == 302,
            "second factor": user.authenticator_set.exists(),
            "single sign-on": user.socialaccount_set.filter(uid="inviter@example.com").exists(),
        }
        return [way for way, works in ways.items() if works]

    return still_open


def test_the_operator_s_role_goes_to_the_owner_alone(ways_in, outsiders):
    assert needs_password(CEO)
    ensure_member(outsiders.project, CEO, "admin", PASSWORD)
    assert ways_in() == []
    assert signs_in(PASSWORD) and not needs_password(CEO)


def test_single_sign_on_hands_the_account_to_the_owner_and_says_so(ways_in, team, provider):
    owner = Client()
    assert "password, second factor, other sessions" in words(arrive(owner, provider, CEO))
    assert ways_in() == []
    assert redeem(approved_code(owner)).status_code == 200
    assert AuditEntry.of(team.project).filter(summary__startswith="Verified their address").count() == 1


def test_a_holder_whom_the_operator_vouches_for_keeps_everything(ways_in, holder, outsiders):
    assert verify_address(CEO) and not verify_address(CEO)
    assert len(ways_in()) == 8
    assert holder.post(link(outsiders))["Location"] == "/p/other/"


def test_an_owner_who_connects_single_sign_on_stays_signed_in(holder, provider):
    assert "Your address is now verified" in words(arrive(holder, provider, CEO, process="connect"))
    assert holder.get("/p/support/").status_code == 200 and not signs_in(THEIRS)


def test_another_project_s_invitation_waits_for_the_owner(holder, outsiders, provider):
    address, owner = link(outsiders, "admin"), Client()
    assert "verify-address ceo@example.com" in words(holder.post(address))
    assert holder.get("/p/other/").status_code == 404
    owner.get(address)
    assert "By invitation only" in words(arrive(owner, provider, CEO, verified=False, then=address))
    assert "Join the project" in words(arrive(owner, provider, CEO, then=address))
    assert owner.post(address)["Location"] == "/p/other/"


@pytest.mark.parametrize("verified", [True, False])
def test_an_account_from_single_sign_on_is_as_verified_as_the_provider_says(
    team, outsiders, provider, verified
):
    address, browser = link(team), Client()
    browser.get(address)
    arrive(browser, provider, CEO, verified, then=address)
    assert browser.post(address)["Location"] == "/p/support/"
    assert may_hold_role(outsiders.project, User.objects.get(email=CEO)) == verified


def test_a_role_in_a_second_project_from_before_the_upgrade_cannot_grow(holder, team, outsiders):
    Membership(project=outsiders.project, user=User.objects.get(email=CEO), role="reviewer").save()
    queue = {"name": "Q", "rubric": {"rubric_id": "quality", "version": 1}, "adjudicators": [CEO]}
    for name, arguments in (
        ("set_member_role", {"email": CEO, "role": "admin"}),
        ("create_review_queue", queue),
    ):
        for each in (team, outsiders):
            each.do("create_rubric", **rubric())
        team.do(name, **arguments)
        with pytest.raises(Refusal, match="verify-address"):
            outsiders.do(name, **arguments)
    assert outsiders.do("set_member_role", email=CEO, role="viewer").address_verified is False


def test_such_a_role_waits_on_every_channel_until_the_address_is_verified(holder, outsiders):
    user = User.objects.get(email=CEO)
    Membership(project=outsiders.project, user=user, role="admin").save()
    verify_address(CEO)
    login = {"X-API-Key": redeem(approved_code(holder)).json()["access_token"]}
    agent = Agent().connect(holder, project="other", scopes=["mcp:read", "traces:read"])
    invited = urlsplit(outsiders.do("create_invitation", email="too@example.com", role="admin").url).path
    Invitation.of(outsiders.project).update(created_by=CEO)

    def requests():
        route = "/api/v1/runs?project_id=other"
        return [
            holder.get("/p/other/"),
            holder.get(route),
            Client().get(route, headers=login),
            Client().get("/api/auth/whoami", headers=agent.headers),
            Client().get(invited),
        ]

    EmailAddress.objects.filter(user=user).delete()
    assert [(each.status_code, "address_unverified" in each.text) for each in requests()] == [(403, True)] * 5
    assert holder.get("/p/support/").status_code == holder.get("/api/v1/runs").status_code == 200
    assert "admin, once your address is verified" in words(holder.get("/"))
    assert "Admin waiting" in words(outsiders.browser().get("/p/other/settings/people/"))
    assert f"verify-address {CEO}  # admin in other" in "".join(describe_waiting_roles())
    with pytest.raises(Refusal, match="only admin"):
        outsiders.do("remove_member", email="admin@other.example")
    verify_address(CEO)
    assert [each.status_code for each in requests()] == [200] * 5 and describe_waiting_roles() == []
    EmailAddress.objects.filter(user=user).delete()
    ensure_member(outsiders.project, CEO, "admin", PASSWORD)
    assert Client().get(invited).status_code == 404


def test_the_warning_comes_before_single_sign_on(holder, outsiders, provider):
    pages = (link(outsiders), "/accounts/3rdparty/")
    assert all("removes its password" in words(holder.get(each)) for each in pages)
    verify_address(CEO)
    assert not any("removes its password" in words(holder.get(each)) for each in pages)


def test_an_invitation_s_preview_is_the_same_for_any_address(holder, outsiders):
    browser, route = outsiders.browser(), "/api/v1/invitations"
    known, unknown = (
        browser.post(route, {"email": email, "role": "viewer"}, "application/json").json()
        for email in (CEO, "new@example.com")
    )
    effects = known["structuredContent"]["preview"]["details"]["effects"]
    assert effects == unknown["structuredContent"]["preview"]["details"]["effects"] and "waits" in effects[-1]


def test_a_used_link_leads_only_its_own_user_to_the_project(team):
    address, browser = link(team), Client()
    browser.post(address, {"password": THEIRS, "again": THEIRS})
    assert browser.get(address)["Location"] == "/p/support/"
    assert Client().get(address).status_code == team.browser().get(address).status_code == 404


def upgrade():
    # As the release left them.
    EmailAddress.objects.all().delete()
    User.objects.update(invited_to=None)
    import_module("portal.core.migrations.0006_verified_addresses").verify_operators_accounts(apps, None)
    return [(user.email, user.invited_to) for user in User.objects.all() if not is_verified(user)]


def test_the_upgrade_verifies_only_the_accounts_that_the_operator_made(holder, team, outsiders):
    invited = urlsplit(team.do("create_invitation", email="admin@other.example", role="viewer").url).path
    outsiders.browser().post(invited)
    ensure_member(outsiders.project, CEO, "admin", PASSWORD)
    assert upgrade() == [(CEO, team.project)]


@pytest.mark.parametrize("used_since", [False, True])
def test_the_upgrade_completes_a_reset_by_the_operator(holder, team, provider, used_since):
    arrive(holder, provider, "inviter@example.com", process="connect")
    user = User.objects.get(email=CEO)
    TOTP.activate(user, generate_totp_secret())
    # The release's reset.
    user.set_password(PASSWORD)
    user.save()
    audit(operator_actor(team.project), "change_sign_in", f"Replaced the password of {CEO}.")
    if used_since:
        arrive(Client(), provider, "inviter@example.com")
        assert upgrade() == [(CEO, team.project)]
        return
    assert upgrade() == [] and not user.socialaccount_set.exists()
    assert user.authenticator_set.exists()
    assert "It removed the single sign-on" in AuditEntry.of(team.project).last().summary
    arrive(Client(), provider, CEO)
    assert User.objects.get(email=CEO).check_password(PASSWORD)
