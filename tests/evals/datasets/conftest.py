import pytest

from tests.evals.datasets.support import DatasetClient


@pytest.fixture
def shelf(team):
    return DatasetClient(team.api)
