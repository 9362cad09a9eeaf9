"""The memory that this process may have."""

from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

import psutil

# By the controllers that /proc/self/cgroup names: the folder, and its files of limits.
_CGROUPS = {
    "": ("", ["memory.max", "memory.high"]),
    "memory": ("memory", ["memory.limit_in_bytes"]),
}


@cache
def machine_memory(root: Path = Path("/")) -> int:
    """Dask reads only the outermost cgroup, and SLURM and systemd set a limit on an inner one."""
    limits = [psutil.virtual_memory().total]
    with suppress(ImportError, OSError):
        import resource  # Windows has none.

        if (hard := resource.getrlimit(resource.RLIMIT_RSS)[1]) > 0:
            limits.append(hard)
    for file in _limit_files(root):
        with suppress(OSError, ValueError):  # It may be absent, or say "max".
            limits.append(int(file.read_text()))
    return min(limits)


def _limit_files(root: Path) -> Iterator[Path]:
    """Of this process's cgroup and of those around it, in both versions of Linux's interface."""
    membership = root / "proc/self/cgroup"
    for line in membership.read_text().splitlines() if membership.exists() else []:
        _, controllers, path = line.split(":", 2)
        for controller in _CGROUPS.keys() & controllers.split(","):
            (mount, names), inner = _CGROUPS[controller], Path(path.lstrip("/"))
            for group in (inner, *inner.parents):
                yield from (root / "sys/fs/cgroup" / mount / group / name for name in names)
