import pytest

from tests.datasets.shelf import Shelf


@pytest.fixture
def shelf(team):
    return Shelf(team.api)
