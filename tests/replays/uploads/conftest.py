from tests.replays.engine.importer.conftest import here  # noqa: F401
from tests.replays.suites.conftest import use_key  # noqa: F401
