"""Keeps an agent from the portal's files and from other processes, with Linux's Landlock."""

import ctypes
import errno
import os
import stat
import struct
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

# With one of these, root could read another process or the disk in spite of Landlock: CAP_DAC_READ_SEARCH,
# CAP_SYS_MODULE, CAP_SYS_RAWIO, CAP_SYS_PTRACE, CAP_SYS_ADMIN, CAP_MKNOD, CAP_PERFMON and CAP_BPF.
_DROPPED_CAPABILITIES = sum(1 << number for number in (2, 16, 17, 19, 21, 27, 38, 39))
_CAPABILITY_VERSION, _SET_DUMPABLE = 0x20080522, 4


def hide_from_thread(hidden: Sequence[Path], kept: Sequence[Path]) -> None:
    """Restricts the calling thread for good, with all that it starts. `kept` stays open. Raises OSError."""
    import py_landlock as landlock
    from py_landlock import AccessFs
    from py_landlock.abi import get_supported_fs
    from py_landlock.prctl import set_no_new_privs

    of_files = AccessFs.EXECUTE | AccessFs.READ_FILE | AccessFs.WRITE_FILE | AccessFs.TRUNCATE
    try:
        handled = get_supported_fs(landlock.get_abi_version()) & ~(AccessFs.IOCTL_DEV | AccessFs.READ_DIR)
        rules = landlock.create_ruleset(landlock.RulesetAttr(handled_access_fs=handled))
        with os.fdopen(rules, "rb", buffering=0):
            for path in [*_all_but(hidden, Path("/")), *kept]:
                # Files come and go in a folder such as /tmp.
                with suppress(FileNotFoundError, PermissionError):
                    descriptor = os.open(path, os.O_PATH | os.O_NOFOLLOW)
                    access = handled if stat.S_ISDIR(os.fstat(descriptor).st_mode) else handled & of_files
                    landlock.add_rule(rules, landlock.PathBeneathAttr(access, descriptor))
                    os.close(descriptor)
            set_no_new_privs()
            landlock.restrict_self(rules, None)
    except landlock.LandlockError as error:
        raise OSError(errno.ENOSYS, f"Landlock answered: {error}") from None
    _drop_privileges()


def _all_but(hidden: Sequence[Path], folder: Path) -> Iterator[Path]:
    """Landlock only grants, so it gets everything beside the way down to each hidden path."""
    with suppress(PermissionError):
        for path in folder.iterdir():
            # A link's target is judged by its own place.
            if path in hidden or path.is_symlink():
                continue
            yield from _all_but(hidden, path) if any(path in each.parents for each in hidden) else [path]


def _drop_privileges() -> None:
    libc = ctypes.CDLL(None, use_errno=True)
    # Landlock lets the agent look at the thread that started it, and through that at our own environment.
    libc.prctl(*map(ctypes.c_ulong, (_SET_DUMPABLE, 0, 0, 0, 0)))
    header = ctypes.create_string_buffer(struct.pack("Ii", _CAPABILITY_VERSION, 0))
    # The effective, permitted and inheritable sets: their low halves, and then their high ones.
    sets = (ctypes.c_uint32 * 6)()
    failed = libc.capget(header, sets)
    for index in range(6):
        sets[index] &= ~(_DROPPED_CAPABILITIES >> 32 * (index // 3))
    if failed or libc.capset(header, sets):
        raise OSError(ctypes.get_errno(), f"capset answered: {os.strerror(ctypes.get_errno())}")
