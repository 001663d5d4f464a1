"""How much host memory is left."""

from collections.abc import Iterator
from pathlib import Path

import psutil

_CGROUP_FILES = {  # by controller: its folder, its limit, its usage, and the statistic that counts droppable cache
    "": ("", "memory.max", "memory.current", "inactive_file"),
    "memory": ("memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
}


def available_bytes(root: Path = Path("/")) -> int:
    """What this process can still take, within the machine's memory and the limit of every cgroup above it."""
    return max(0, min([psutil.virtual_memory().available, *_cgroup_room(root)]))


def _cgroup_room(root: Path) -> Iterator[int]:
    for line in _read(root / "proc/self/cgroup").splitlines():
        _, controller, group = line.split(":", 2)
        if controller not in _CGROUP_FILES:
            continue
        mount, limit_file, usage_file, droppable = _CGROUP_FILES[controller]
        own = Path(group.lstrip("/"))
        for level in (own, *own.parents):
            folder = root / "sys/fs/cgroup" / mount / level
            limit = _read(folder / limit_file).strip()
            if limit.isdigit():
                statistics = dict(entry.split() for entry in _read(folder / "memory.stat").splitlines())
                yield int(limit) - int(_read(folder / usage_file) or 0) + int(statistics.get(droppable, 0))


def _read(path: Path) -> str:
    try:
        return path.read_text()
    except OSError:
        return ""
