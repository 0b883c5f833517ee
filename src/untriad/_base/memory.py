"""Refusing work that cannot fit in memory, before the system ends the process for trying."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from untriad._base.errors import InputError

_SMALL = 2**25  # bytes below which looking would cost a noticeable share of the work
_OWN_GROUPS, _GROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
# By controller, in cgroups v2 and v1: the file of the limit, and the uses that cannot be dropped as cached files can.
_CONTROLLERS = {
    "": ("memory.max", ("anon", "shmem")),
    "memory": ("memory.limit_in_bytes", ("total_rss", "total_shmem")),
}


def require(size: float, job: str) -> None:
    """Raise InputError unless `size` more bytes are to be had. `job` begins the message."""
    if size > _SMALL and size > (free := available()):
        raise InputError(f"{job} needs about {_amount(size)} of memory, and only {_amount(free)} is available.")


def available() -> int:
    """The bytes left under the tightest of the machine's memory, the process's limits and its container's."""
    import psutil

    left = [psutil.virtual_memory().available, *_left_in_groups()]
    if psutil.LINUX:
        process = psutil.Process()
        used = process.memory_info()
        for kind, size in ((psutil.RLIMIT_AS, used.vms), (psutil.RLIMIT_DATA, used.data)):
            if (limit := process.rlimit(kind)[0]) != psutil.RLIM_INFINITY:
                left.append(limit - size)
    return max(min(left), 0)


def _left_in_groups() -> Iterator[int]:
    """What each control group around this process still allows, which psutil does not report."""
    with suppress(OSError):
        for line in _OWN_GROUPS.read_text().splitlines():
            _, controller, path = line.split(":", 2)
            if controller in _CONTROLLERS:
                limit, uses = _CONTROLLERS[controller]
                own = Path(path.lstrip("/"))
                for folder in (_GROUPS / controller / each for each in (own, *own.parents)):
                    with suppress(OSError, ValueError):  # not mounted here, or "max"
                        most = int((folder / limit).read_text())
                        counts = dict(row.split() for row in (folder / "memory.stat").read_text().splitlines())
                        yield most - sum(int(counts.get(use, 0)) for use in uses)


def _amount(size: float) -> str:
    return f"{size / 1e9:,.1f} GB" if size >= 1e9 else f"{size / 1e6:.0f} MB"
