"""Imports what a run would import on demand, so that a forked run pays for none of it."""

import importlib
import pkgutil

_BUILD = ("tasks.build", "tasks.engine", "tasks.recipes", "topology.graph", "topology.loading")
_OTHERS = ("platformdirs", "rock.ui.live", "tasks.cache.gc", "zstandard")


def modules_for(command: str) -> None:
    for name in (*_BUILD, *(["tasks.test"] if command == "test" else [])):
        package = importlib.import_module(name)
        for module in pkgutil.iter_modules(package.__path__, f"{name}."):
            importlib.import_module(module.name)
    for name in _OTHERS:
        importlib.import_module(name)
