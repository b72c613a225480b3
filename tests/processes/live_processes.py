"""The live processes that a launched command has started."""

import os
import subprocess
from contextlib import suppress


def processes(portal):
    """Each one's id, and its process group."""
    listing = subprocess.check_output(["ps", "-A", "-o", "pid=,pgid=,stat="], text=True)
    found = {}
    for pid, group, state in map(str.split, listing.splitlines()):
        with suppress(ProcessLookupError, PermissionError):
            if os.getsid(int(pid)) == portal.process.pid and not state.startswith("Z"):
                found[int(pid)] = int(group)
    return found


def cluster(portal):
    return {pid: group for pid, group in processes(portal).items() if group != portal.process.pid}
