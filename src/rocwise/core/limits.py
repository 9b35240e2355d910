"""The limits past which input is refused, and the check of free memory.

docs/files.md gives the reasons.
"""

import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

lazy import psutil

from rocwise.core.errors import InputError

MAX_CLASS_COUNT = 2_000
MAX_COLUMN_COUNT = 20_000
MAX_CATEGORY_COUNT = 1_000_000  # distinct values, over all text columns of a table
MAX_SLICE_COUNT = 200  # distinct values of a column to slice by
MAX_RUN_COUNT = 100
MAX_MODEL_COUNT = 200  # in one ranking

MAX_IN_MEMORY_BYTES = 2**29  # larger data stays on disk and is read in batches

_MIN_CHECKED_BYTES = 2**27  # a smaller job is never refused
_CGROUP_FILE_NAMES = {  # the limit, the usage and the page cache, in cgroup versions 2 and 1
    "": ("memory.max", "memory.current", "inactive_file"),
    "memory": ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
}


def check_memory(required_bytes: int, job_description: str, hint: str) -> None:
    """Raise an InputError with `job_description` and `hint` if `required_bytes` are not free."""
    if required_bytes <= _MIN_CHECKED_BYTES:
        return
    if required_bytes > (available_bytes := get_available_bytes()):
        raise InputError(
            f"{job_description} needs about {required_bytes / 1e9:,.1f} GB of memory, and "
            f"{available_bytes / 1e9:,.1f} GB is free. {hint}"
        )


def get_available_bytes() -> int:
    """Return the minimum of the free memory of the machine, the cgroups and `ulimit`."""
    process = psutil.Process()
    available = [psutil.virtual_memory().available]
    if sys.platform == "linux":
        usage = process.memory_info()
        for resource, used_bytes in (psutil.RLIMIT_AS, usage.vms), (psutil.RLIMIT_DATA, usage.data):
            if (limit := process.rlimit(resource)[0]) != psutil.RLIM_INFINITY:
                available.append(limit - used_bytes)
        available.extend(iter_cgroup_available_bytes(Path("/")))
    return max(0, min(available))


def iter_cgroup_available_bytes(root: Path) -> Iterator[int]:
    """Yield the bytes that each cgroup memory limit leaves, reading /proc and /sys below `root`.

    The page cache is reclaimable, so it counts as free.
    """
    with suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controller, group = line.split(":", 2)
            if controller not in _CGROUP_FILE_NAMES:
                continue
            limit_name, usage_name, cache_name = _CGROUP_FILE_NAMES[controller]
            for ancestor in Path(group), *Path(group).parents:
                directory = root / "sys/fs/cgroup" / controller / ancestor.relative_to("/")
                with suppress(OSError, ValueError):  # this ancestor has no limit
                    lines = (directory / "memory.stat").read_text().splitlines()
                    cache_bytes = int(dict(map(str.split, lines))[cache_name])
                    used_bytes = int((directory / usage_name).read_text()) - cache_bytes
                    yield int((directory / limit_name).read_text()) - used_bytes
