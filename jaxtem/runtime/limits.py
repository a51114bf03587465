"""What Linux's control groups allow this process, as under Slurm, Docker or Kubernetes."""

import math
from collections.abc import Iterator
from pathlib import Path

MEMBERSHIP, MOUNT = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
# For versions 2 and 1: the limit, the use, and the statistic for cached files that can be dropped.
_MEMORY_FILES = (
    ("memory.max", "memory.current", "inactive_file"),
    ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
)


def _words(file: Path) -> list[str]:
    try:
        return file.read_text().split()
    except OSError:
        return []


def _folders(controller: str) -> Iterator[Path]:
    """This process's group and those above it, any of which may set a limit."""
    for line in _words(MEMBERSHIP):
        controllers, _, group = line.partition(":")[2].partition(":")
        if not controllers or controller in controllers.split(","):
            own = Path(group.lstrip("/"))
            yield from (MOUNT / controllers / each for each in (own, *own.parents))


def memory_left() -> float:
    """The bytes that may still be taken before a group's limit is reached."""
    left = math.inf
    for folder in _folders("memory"):
        for limit_file, use_file, droppable in _MEMORY_FILES:
            limit = _words(folder / limit_file)
            if limit and limit[0].isdigit() and (use := _words(folder / use_file)):
                words = _words(folder / "memory.stat")
                cached = int(dict(zip(words[::2], words[1::2], strict=False)).get(droppable, 0))
                left = min(left, max(int(limit[0]) - int(use[0]) + cached, 0))
    return left


def core_quota() -> float:
    """How many cores' worth of time the groups allow."""
    quotas = (
        _words(folder / "cpu.max") or _words(folder / "cpu.cfs_quota_us") + _words(folder / "cpu.cfs_period_us")
        for folder in _folders("cpu")
    )
    return min((int(q[0]) / int(q[1]) for q in quotas if len(q) == 2 and q[0].isdigit()), default=math.inf)
