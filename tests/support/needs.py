import os

import pytest

# Set for each test by tests/conftest.py.
in_quick_pass = False


def need(found, what):
    """Skips a test whose program is not installed. In CI that would hide a failure, so there it is one."""
    if in_quick_pass:
        pytest.fail(f"`make test` must work without {what}. Mark this test `@pytest.mark.slow`.")
    if found:
        return found
    if os.environ.get("CI"):
        pytest.fail(f"{what} is not installed.")
    return pytest.skip(f"{what} is not installed.")
