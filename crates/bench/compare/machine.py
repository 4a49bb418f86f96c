"""The programs and the cores that a run uses."""

import os
import platform
import re
import shutil
from dataclasses import dataclass
from pathlib import Path

from processes import output_of

SERVERS = {
    "belfry": "belfry",
    "previous": "previous",
    "Redis": "redis-server",
    "Valkey": "valkey-server",
    "NATS": "nats-server",
    "relay": "generator",
}
# The builds of belfry: the one under test, and an earlier one.
BUILDS = ("belfry", "previous")
# The relay makes only the system calls that a row needs, and so shows the kernel's limit.
NOT_RIVALS = (*BUILDS, "relay")
TOOLS = ["redis-benchmark", "redis-cli", "openssl", "taskset"]

HOW_TO_INSTALL = """\
belfry:        cargo build --release
Redis, Valkey: conda create -p ./redis redis-server; conda create -p ./valkey valkey-server
               (from conda-forge; put ./redis/bin first on PATH, since Valkey's package
               has programs named redis-* too)
NATS:          apt-get install nats-server (2.10 or later, as in Debian 13)"""


@dataclass(frozen=True)
class Machine:
    paths: dict[str, str]
    server_core: int
    load_core: int
    scratch: Path

    def program(self, name: str) -> str:
        found = shutil.which(self.paths[name])
        if found is None:
            raise SystemExit(
                f"cannot find {self.paths[name]}: put it on PATH, or give --{name}\n\n"
                + HOW_TO_INSTALL
            )
        return found

    def version(self, system: str) -> str:
        banner = output_of([self.program(SERVERS[system]), "--version"])
        number = re.search(r"\d+\.\d+\.\d+", banner)
        name = "belfry" if system in NOT_RIVALS else system.lower()
        if number is None or name not in banner.lower():
            raise SystemExit(f"{SERVERS[system]} is not {system}: {banner}\n{HOW_TO_INSTALL}")
        return number[0]


def hardware() -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    kernel = platform.release().split("-")[0]
    return f"{os.cpu_count()} cores of {model[1] if model else platform.machine()}, Linux {kernel}"
