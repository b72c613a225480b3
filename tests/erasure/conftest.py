import pytest

from portal.runs.erasure import choosing
from portal.runs.models import TallyNote


@pytest.fixture(autouse=True)
def no_earlier_notes(db):
    """Emptying the tables after a test fires triggers, whose notes name that test's conversations."""
    TallyNote.across_projects.all().delete()


@pytest.fixture(autouse=True)
def patient_previews(monkeypatch):
    monkeypatch.setattr(choosing, "COUNTING_SECONDS", 3600)
