"""The numbers for both processors, against the kernel's own headers. arm64 has the generic ones."""

import re
from pathlib import Path

import pytest

from kubette.node.runtimes.helper import interception, linux, seccomp
from tests.support.no_route import unavailable

HEADERS = {"x86_64": "x86_64-linux-gnu/asm/unistd_64.h", "aarch64": "asm-generic/unistd.h"}


@pytest.mark.parametrize("machine", linux.MACHINES)
def test_each_number_is_the_kernels(machine):
    if not (header := Path("/usr/include", HEADERS[machine])).exists():
        (unavailable if machine == "aarch64" else pytest.skip)(f"{header} is not installed")
    known = {
        name: int(number) for name, number in re.findall(r"#define __NR(?:3264)?_(\w+)\s+(\d+)", header.read_text())
    }
    ours = linux.SYSCALLS | seccomp.INSPECTED | {k: v for calls in seccomp.REFUSED.values() for k, v in calls.items()}
    ours |= interception.SIGNAL_CALLS | {name: call.numbers for name, call in interception.FILE_CALLS.items()}
    ours = {name: numbers for name, numbers in ours.items() if numbers[0] <= 450 or name in known}  # newer than 6.1
    index = linux.MACHINES.index(machine)
    assert {name: numbers[index] for name, numbers in ours.items()} == {name: known.get(name) for name in ours}
