import pytest

from portal.runs.erasure import choosing


@pytest.fixture(autouse=True)
def patient_previews(monkeypatch):
    monkeypatch.setattr(choosing, "COUNTING_SECONDS", 3600)
