"""allauth keeps a device code in the cache with no lock. Only PostgreSQL lets two requests overlap there."""

import pytest
from allauth.idp.oidc.models import Token

from tests.cli.test_sessions import new_code, redeem
from tests.support.rivals import at_once


@pytest.mark.django_db(transaction=True)
def test_polls_that_arrive_together_redeem_a_code_once(team, settings):
    settings.IDP_OIDC_DEVICE_CODE_INTERVAL = 0
    code = new_code()
    team.browser().post(code["verification_uri_complete"], {"action": "confirm"})
    answers = at_once(redeem, [code] * 6)
    assert sorted(each.get("error", "") for each in answers) == ["", *["invalid_grant"] * 5]
    assert Token.objects.count() == 1
