"""The product's settings on a throwaway folder. TEST_DATABASE=postgresql puts the tests on PostgreSQL."""

import atexit
import os
import shutil
import tempfile
from pathlib import Path

from tests.support.postgres import ON_POSTGRESQL, database_url

# A developer's own portal must never be touched.
for name in [name for name in os.environ if name.startswith(("REPLAYPROOF_", "OPENROUTER_"))]:
    del os.environ[name]

SCRATCH = Path(tempfile.mkdtemp(prefix="replayproof-tests-"))
atexit.register(shutil.rmtree, SCRATCH, ignore_errors=True)
os.environ["REPLAYPROOF_HOME"] = str(SCRATCH / "home")
if ON_POSTGRESQL:
    os.environ["REPLAYPROOF_DATABASE_URL"] = database_url(SCRATCH, "postgres")

from portal.site.settings import *  # noqa: E402, F403
from portal.site.settings import DATABASES  # noqa: E402

if not ON_POSTGRESQL:
    # On disk as in production, so that threads meet real locks.
    DATABASES["default"]["TEST"] = {"NAME": str(SCRATCH / "tests.sqlite3")}
PASSWORD_HASHERS = ["django.contrib.auth.hashers.MD5PasswordHasher"]
# Each test client would otherwise scan every static file.
WHITENOISE_AUTOREFRESH = True
