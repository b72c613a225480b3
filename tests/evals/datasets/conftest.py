import pytest

from tests.evals.datasets.support import DatasetClient


@pytest.fixture
def dataset(team):
    return DatasetClient(team.api)
