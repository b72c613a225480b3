import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
# The fuzzer needs Atheris, which is installed by hand.
MODULES = [
    ".".join(path.relative_to(ROOT).with_suffix("").parts)
    for path in sorted((ROOT / "benchmarks").rglob("*.py"))
    if path.stem not in ("__init__", "fuzzing")
]


@pytest.mark.slow
def test_every_benchmark_loads_without_the_tests_django_settings():
    code = f"import {', '.join(MODULES)}"
    done = subprocess.run([sys.executable, "-c", code], cwd=ROOT, env={}, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    assert "benchmarks.faults.__main__" in MODULES
