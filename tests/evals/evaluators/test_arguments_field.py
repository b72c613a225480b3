import pytest
from django.forms import ValidationError

from evals.evaluators.forms import ArgumentsField


@pytest.mark.parametrize(("typed", "cause"), [("id = A\nid = B", "named twice"), ("id =", "An empty one")])
def test_a_line_that_would_be_lost_or_misread_is_refused(typed, cause):
    with pytest.raises(ValidationError, match=cause):
        ArgumentsField().clean(typed)


def test_an_empty_value_is_written_in_quotes():
    assert ArgumentsField().clean('id = ""\namount = 7') == {"id": "", "amount": 7}
