import pytest

from portal.runs.erasure import selection


@pytest.fixture(autouse=True)
def patient_previews(monkeypatch):
    monkeypatch.setattr(selection, "COUNTING_SECONDS", 3600)
