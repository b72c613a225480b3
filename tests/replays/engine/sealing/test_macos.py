"""Only our side of the macOS seal, against scripts that stand in for `sandbox-exec` and `log`."""

import sys
from contextlib import closing
from pathlib import Path

import pytest

from replays.engine.sealing import macos
from replays.engine.sealing.rules import NetworkRules
from replays.engine.settings import NetworkSettings
from replays.engine.trial_server.log import TrialLog

# It runs nothing, and logs the last word of the command as a denied address.
SANDBOX = r"""
import json, re, sys
tag = re.search(r'with message "(.*?)"', sys.argv[2])[1]
open("profiles", "a").write(sys.argv[2] + "\n")
said = f"Sandbox: curl(7) deny(1) network-outbound {sys.argv[-1]}\n{tag}"
open("system.log", "a").write(json.dumps({"eventMessage": said}) + "\n")
"""

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def scripted_system(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("system.log").write_text("Filtering the log data\n")
    scripts = {
        "SANDBOX": f"#!{sys.executable}\n{SANDBOX}",
        "SYSTEM_LOG": "#!/bin/sh\nexec tail -n +1 -f system.log",
    }
    for name, text in scripts.items():
        Path(name).write_text(text)
        Path(name).chmod(0o700)
        monkeypatch.setattr(macos, name, str(tmp_path / name))


def test_a_logged_denial_spoils_only_its_own_trial():
    network = NetworkSettings(allow=["localhost:6333"], ignore=["192.0.2.9"])
    with closing(macos.MacSeal(NetworkRules(network), [Path("/data")], [Path("/data/agent")])) as seal:
        guards = [seal.guard(TrialLog(), 4000) for _ in range(2)]
        for guard, address in zip(guards, ("192.0.2.1:443", "192.0.2.9:443"), strict=True):
            seal.start(["agent", address], guard).wait()
        for guard in guards:
            seal.conclude(guard)
    assert '"192.0.2.1:443"' in guards[0].log.fault.message
    assert guards[1].log.fault is None
    profiles = Path("profiles").read_text()
    assert '(remote ip "localhost:4000") (remote ip "localhost:6333")' in profiles
    assert '(deny file-read-data file-write* (subpath "/data")) (allow' in profiles


def test_a_log_that_says_nothing_is_no_seal(monkeypatch):
    with closing(macos.MacSeal(NetworkRules(NetworkSettings()), [], [])) as seal:
        monkeypatch.setattr(macos, "SANDBOX", "true")
        monkeypatch.setattr(macos, "TRIES", 1)
        seal.conclude(guard := seal.guard(TrialLog(), 4000))
    assert guard.log.fault.code == "connection_unreadable"
    with pytest.raises(OSError, match="did not report"):
        macos.MacSeal(NetworkRules(NetworkSettings()), [], [])
