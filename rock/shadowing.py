"""Keeps a project's modules from shadowing rock's packages."""

import os
import sys


def prefer_own_packages() -> None:
    """A project may have a `tasks.py` or `topology/` of its own on `PYTHONPATH`."""
    home = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
    if home not in sys.path:
        sys.path.append(home)
    for folder in sys.path[: sys.path.index(home)]:
        names = ("tasks", "tasks.py", "topology", "topology.py")
        if any(os.path.exists(os.path.join(folder, name)) for name in names):
            sys.path.insert(sys.path.index(folder), home)
            return
