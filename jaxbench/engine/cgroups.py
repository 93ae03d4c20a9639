"""The limits that a container or a scheduler has put on this process, under either cgroups."""

import contextlib
import math
from collections.abc import Iterator
from pathlib import Path


def _folders(controller: str, root: Path) -> Iterator[Path]:
    """This process's group and each above it, since all of their limits bind."""
    mounted = root / "sys/fs/cgroup"
    with contextlib.suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, group = line.split(":", 2)
            if not controllers or controller in controllers.split(","):
                place = Path(group.lstrip("/"))
                yield from (mounted / controllers / above for above in (place, *place.parents))


def _numbers(folder: Path, *names: str) -> list[int]:
    """The numbers in these files; none if one is missing or says "max"."""
    try:
        return [int(word) for name in names for word in (folder / name).read_text().split()]
    except (OSError, ValueError):
        return []


def memory_limit(root: Path = Path("/")) -> float:
    """In bytes; infinite if there is none."""
    limits = [
        limit
        for folder in _folders("memory", root)
        for name in ("memory.max", "memory.limit_in_bytes")
        for limit in _numbers(folder, name)
    ]
    return min(limits, default=math.inf)


def core_limit(root: Path = Path("/")) -> float:
    """How many cores' time it may use, rounded up; infinite if there is no limit."""
    shares = (
        _numbers(folder, "cpu.max") or _numbers(folder, "cpu.cfs_quota_us", "cpu.cfs_period_us")
        for folder in _folders("cpu", root)
    )
    limits = [math.ceil(quota / period) for quota, period in filter(None, shares) if quota > 0]
    return min(limits, default=math.inf)
