from tests.replays.engine.importer.conftest import model  # noqa: F401
