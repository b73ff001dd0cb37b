"""Adds the compiled observer to the wheel. Where it cannot be compiled, rock does without it."""

import runpy
import sysconfig
from pathlib import Path

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class ObserverHook(BuildHookInterface):
    def initialize(self, version, build_data):
        module = runpy.run_path(str(Path(self.root, "tasks/observe/program.py")))
        try:
            program = module["compiled_observer"]()
        except OSError as error:
            self.app.display_warning(f"rock is installed without its observer: {error}")
            return
        if version != "editable":
            platform = sysconfig.get_platform().replace("-", "_").replace(".", "_")
            build_data.update(pure_python=False, tag=f"py3-none-{platform}")
            build_data["force_include"][str(program)] = f"tasks/observe/{program.name}"
