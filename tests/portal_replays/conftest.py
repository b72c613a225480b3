import pytest

from tests.importing.conftest import here  # noqa: F401
from tests.portal_replays.studio import Studio
from tests.support.team import Team


@pytest.fixture
def studio(transactional_db, here, settings, tmp_path):  # noqa: F811
    """Trials ask models from threads of their own, which see only what is committed."""
    settings.AGENTS_FILE = tmp_path / "agents.yaml"
    return Studio(Team("support"), here, settings.AGENTS_FILE)
