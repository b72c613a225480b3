from tests.replays.engine.importer.conftest import here, model  # noqa: F401
