from tests.importing.conftest import here, model  # noqa: F401
