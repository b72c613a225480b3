import pytest

from evals.models import EvaluatorVersion
from portal.core.models import Membership
from portal.core.registry.invoke import confirm, preview
from portal.core.registry.operation import OPERATIONS
from tests.support.requests import rule
from tests.support.rivals import at_once

pytestmark = pytest.mark.django_db(transaction=True)

CREATE = OPERATIONS["create_evaluator"]


def race(team, tokens, idempotency_key=None):
    return at_once(lambda token: confirm(CREATE, team.operator, rule(), token, idempotency_key), tokens)


def previews(team, count):
    return [preview(CREATE, team.operator, rule()).confirm_token for _ in range(count)]


def test_one_token_sent_by_many_applies_once(team):
    assert [receipt.version for receipt in race(team, previews(team, 1) * 6)] == [1] * 6
    assert EvaluatorVersion.of(team.project).count() == 1


def test_of_rival_previews_one_wins(team):
    assert race(team, previews(team, 6)).count("state_changed") == 5
    assert EvaluatorVersion.of(team.project).count() == 1


def test_rivals_with_one_idempotency_key_share_a_receipt(team):
    assert [receipt.version for receipt in race(team, previews(team, 6), "once")] == [1] * 6


def test_two_admins_removed_together_leave_one(team):
    remove = OPERATIONS["remove_member"]
    team.do("set_member_role", email="viewer@support.example", role="admin")
    bodies = [{"email": f"{name}@support.example"} for name in ("admin", "viewer")]
    requests = [(body, preview(remove, team.operator, body).confirm_token) for body in bodies]
    assert at_once(lambda each: confirm(remove, team.operator, *each), requests).count("state_changed") == 1
    assert Membership.of(team.project).filter(role="admin").count() == 1
