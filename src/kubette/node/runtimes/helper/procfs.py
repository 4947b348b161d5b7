"""What /proc says of a tree of processes. The cost depends on that tree alone, however many others there are."""

import contextlib
import os
from collections.abc import Iterable

_PAGE_BYTES = os.sysconf("SC_PAGE_SIZE")


def read(path: str) -> bytes:
    """Empty once the process has gone."""
    try:
        with open(path, "rb", buffering=0) as file:
            return file.readall()
    except (FileNotFoundError, ProcessLookupError, PermissionError):
        return b""


def children(pid: int) -> list[int]:
    with contextlib.suppress(FileNotFoundError, ProcessLookupError, PermissionError):
        threads = os.listdir(f"/proc/{pid}/task")
        return [int(word) for thread in threads for word in read(f"/proc/{pid}/task/{thread}/children").split()]
    return []


def trees(roots: Iterable[int]) -> list[int]:
    """These processes and all their descendants."""
    found = list(roots)
    for pid in found:
        found += children(pid)
    return found


def resident_bytes(pid: int) -> int:
    fields = read(f"/proc/{pid}/statm").split()
    return int(fields[1]) * _PAGE_BYTES if fields else 0


def unreclaimable_bytes(pid: int) -> int:
    """Its fair part of the memory that no file backs. This is exact, but takes time in proportion to the memory."""
    rows = (line.split() for line in read(f"/proc/{pid}/smaps_rollup").splitlines())
    return sum(int(row[1]) << 10 for row in rows if row[0] in (b"Pss_Anon:", b"Pss_Shmem:", b"SwapPss:"))
