from tests.replays.engine.importer.conftest import here  # noqa: F401
