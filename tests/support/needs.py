import os

import pytest


def need(found, what):
    """Skips a test whose program is not installed. In CI that would hide a failure, so there it is one."""
    if found:
        return found
    if os.environ.get("CI"):
        pytest.fail(f"{what} is not installed.")
    return pytest.skip(f"{what} is not installed.")
