"""Installs a wheel so that it works from any folder."""

import io
import os
import re
import zipfile
from pathlib import Path

from installer import install
from installer.destinations import SchemeDictionaryDestination
from installer.exceptions import InstallerError
from installer.records import RecordEntry
from installer.sources import WheelFile
from installer.utils import Scheme, parse_wheel_filename

from tasks.fs.files import entries
from tasks.fs.manifests import source_mode
from tasks.recipes.prefix import PYTHON_PACKAGES, SITE_PACKAGES
from tasks.steps.step import StepFailed

_SCRIPT = """\
#!{interpreter}
import glob
import os
import sys

tree = os.path.dirname(os.path.dirname(os.path.realpath(__file__)))
patterns = [os.path.join(glob.escape(tree), each) for each in {packages!r}]
sys.path[0:0] = [folder for each in patterns for folder in sorted(glob.glob(each))]
from {module} import {head}

if __name__ == "__main__":
    sys.exit({attribute}())
"""


class _Tree(SchemeDictionaryDestination):
    def write_script(self, name: str, module: str, attr: str, section: str) -> RecordEntry:
        text = _SCRIPT.format(
            interpreter=self.interpreter,
            packages=(PYTHON_PACKAGES, *SITE_PACKAGES),
            module=module,
            head=attr.partition(".")[0],
            attribute=attr,
        )
        return self.write_to_fs(Scheme("scripts"), name, io.BytesIO(text.encode()), True)


def install_wheel(wheel: Path, tree: Path) -> None:
    try:
        name = parse_wheel_filename(wheel.name)
        # Extension modules load only in the version of Python that they were compiled for.
        tied = re.search(r"-cp3(\d+t?)-", name.tag)
        interpreter = "/usr/bin/env python3" + (f".{tied[1]}" if tied else "")
        folders = {
            "purelib": PYTHON_PACKAGES,
            "platlib": PYTHON_PACKAGES,
            "headers": f"include/{name.distribution}",
            "scripts": "bin",
            "data": "",
        }
        scheme = {kind: str(tree / folder) for kind, folder in folders.items()}
        with WheelFile.open(wheel) as source:
            install(source, _Tree(scheme, interpreter, "posix"), {"INSTALLER": b"rock\n"})
        # The installer runs in rock's own process, under the caller's umask.
        for path, status in entries(tree):
            os.chmod(tree / path, source_mode(status.st_mode))
    except (InstallerError, ValueError, KeyError, FileExistsError, zipfile.BadZipFile) as error:
        raise StepFailed(f"cannot install {wheel.name}: {error}") from None
