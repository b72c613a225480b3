import pytest

from tests.replays.engine.importer.conftest import here  # noqa: F401
from tests.replays.executions.replayer import Replayer
from tests.support.team import Team


@pytest.fixture
def replayer(transactional_db, here, settings, tmp_path):  # noqa: F811
    """Trials ask models from threads of their own, which see only what is committed."""
    settings.AGENTS_FILE = tmp_path / "agents.yaml"
    return Replayer(Team("support"), here, settings.AGENTS_FILE)
