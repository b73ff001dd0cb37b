"""The host's packages: which versions are installed, and how to install others."""

import os
import shlex
import shutil
from collections.abc import Iterable
from dataclasses import dataclass

from tasks.capture import capture
from tasks.statcache.cache import StatCache
from tasks.statcache.stat_set import StatSet


@dataclass(frozen=True)
class _Manager:
    query: tuple[str, ...]
    """Prints "installed", the name and the version of each package."""
    databases: tuple[str, ...]
    install: str
    compilers: str


_MANAGERS = (
    _Manager(
        ("dpkg-query", "--show", "--showformat=${db:Status-Status} ${Package} ${Version}\n"),
        ("/var/lib/dpkg/status",),
        "apt-get install",
        "g++",
    ),
    _Manager(
        ("rpm", "--query", "--all", "--queryformat=installed %{NAME} %{EVR}\n"),
        ("/var/lib/rpm/Packages", "/var/lib/rpm/Packages.db", "/var/lib/rpm/rpmdb.sqlite"),
        "dnf install",
        "gcc-c++",
    ),
)


def _manager() -> _Manager | None:
    return next((each for each in _MANAGERS if any(map(os.path.exists, each.databases))), None)


def installed(stat_cache: StatCache) -> dict[str, str]:
    """The version of every package. Empty where the package manager is not one that rock knows."""

    def compute(stats: StatSet) -> dict[str, str]:
        manager = _manager()
        program = manager and shutil.which(manager.query[0], path=os.defpath)
        if not manager or not program:
            return {}
        for database in manager.databases:
            stats.stat(database)
        said = capture([program, *manager.query[1:]])
        rows = (line.split() for line in os.fsdecode(said.stdout).splitlines())
        return {row[1]: row[2] for row in rows if len(row) == 3 and row[0] == "installed"}

    return stat_cache.remembered("packages", compute)


def install_command(packages: Iterable[str], compilers: bool = False) -> str:
    manager = _manager() or _MANAGERS[0]
    names = sorted({*packages, *([manager.compilers] if compilers else [])})
    return f"{'sudo ' if os.geteuid() else ''}{manager.install} {shlex.join(names)}"
