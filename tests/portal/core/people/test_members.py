import pytest
from django.utils import timezone

from portal.core.models import Invitation
from portal.core.registry.operation import OPERATIONS
from tests.support.requests import FOR_PEOPLE, READS, call, examples, rule
from tests.support.team import refusal

ADMIN, VIEWER = "admin@support.example", "viewer@support.example"
GUEST = {"email": "Guest@Example.com", "role": "viewer"}


@pytest.mark.slow
@pytest.mark.parametrize("role", ["viewer", "reviewer"])
def test_other_roles_read_but_neither_configure_nor_administer(team, role):
    api = team.session(role)
    for name, arguments in examples(team).items():
        allowed = name in READS and not {"project:admin", "traces:erase"} & set(OPERATIONS[name].scopes)
        allowed |= role == "reviewer" and name in FOR_PEOPLE and "scores:write" in OPERATIONS[name].scopes
        assert call(api, name, arguments).status_code == (200 if allowed else 403), name


def test_the_last_admin_stays(team):
    api, step_down = team.session(), {"email": ADMIN, "role": "viewer"}
    assert refusal(api.send("/members", step_down, method="PUT")) == (409, "last_admin")
    assert refusal(api.send("/members/remove", {"email": ADMIN})) == (409, "last_admin")
    api.write("/members", {"email": VIEWER, "role": "admin"}, method="PUT")
    assert api.write("/members", step_down, method="PUT")["role"] == "viewer"


def test_a_token_does_not_outlive_the_role(team):
    api = team.session()
    token = api.preview("/evaluation/evaluators", rule())["confirm_token"]
    team.do("set_member_role", email=VIEWER, role="admin")
    team.do("set_member_role", email=ADMIN, role="viewer")
    assert refusal(api.send("/evaluation/evaluators", rule(), token=token)) == (403, "scope_missing")


def test_a_removed_admin_loses_access_and_their_invitations(team):
    api = team.session()
    api.write("/invitations", GUEST)
    team.do("set_member_role", email=VIEWER, role="admin")
    team.do("remove_member", email=ADMIN)
    assert refusal(api.get("/runs")) == (404, "not_found")
    assert team.session("viewer").read("/invitations")["invitations"] == []


def test_a_new_invitation_replaces_the_last_and_can_be_withdrawn(team):
    api = team.session()
    api.write("/invitations", GUEST)
    second = api.write("/invitations", GUEST)
    (listed,) = api.read("/invitations")["invitations"]
    assert (listed["invitation_id"], listed["email"]) == (second["invitation_id"], "guest@example.com")
    api.write(f"/invitations/{listed['invitation_id']}", method="DELETE")
    assert api.read("/invitations")["invitations"] == []


def test_an_expired_invitation_is_not_listed(team):
    team.do("create_invitation", **GUEST)
    Invitation.of(team.project).update(expires_at=timezone.now())
    assert team.session().read("/invitations")["invitations"] == []


def test_a_member_is_not_invited_again(team):
    answer = team.session().send("/invitations", {"email": VIEWER.upper(), "role": "admin"})
    assert refusal(answer) == (409, "already_member")
