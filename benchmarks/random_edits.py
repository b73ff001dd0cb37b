"""Makes random edits to a real component of the root stack, and checks each with `--verify`.

The component is checked out with `rock develop` in a temporary copy of the stack. To save time,
C++ compiles through ccache, and hwloc builds only its library, with a configure cache.
"""

import argparse
import json
import os
import random
import re
import shutil
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parents[1]
# The files that each component's build reads, as globs in its checkout.
EDITED = {
    "googletest": [
        "googletest/src/*",
        "googletest/include/gtest/*.h",
        "googletest/CMakeLists.txt",
    ],
    "sysdeps-hwloc": [
        "hwloc/[b-t]*.c",
        "include/hwloc/bitmap.h",
        "include/private/misc.h",
    ],
    "composable-kernel": [
        "**/codegen/src/*.cpp",
        "**/codegen/include/ck/host/*.hpp",
        "**/include/ck/utility/a*.hpp",
        "**/python/ck4inductor/*.py",
    ],
}
OVERRIDES = """
[profiles.default]
build_type = "None"
[artifacts.googletest.build]
toolchain = { launcher = "ccache" }
[artifacts.composable-kernel.build]
toolchain = { launcher = "ccache" }
[artifacts.sysdeps-hwloc.build]
autoreconf = false
post_install = []
options = { cache-file = "WORKSPACE/config.cache" }
"""


def rock(workspace, *arguments):
    command = [sys.executable, "-m", "rock", "-C", workspace, *arguments, "--json"]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return json.loads(done.stdout)


def addition(file, number):
    """Text that changes what the file's users install."""
    if file.suffix in (".c", ".cc", ".cpp"):
        return f"int edit_{number} = {number};\n"
    if file.suffix in (".h", ".hpp"):
        line = f"static const int edit_{number} __attribute__((used)) = {number};"
        return f"#ifndef EDIT_{number}\n#define EDIT_{number}\n{line}\n#endif\n"
    if file.name == "CMakeLists.txt":
        return f"install(FILES README.md DESTINATION share RENAME edit_{number})\n"
    return f"# edit {number}\n"


def edit(chance, groups, number, originals):
    """Append to a file, restore one, or add one beside it. Often the mtime does not move."""
    file, kind = chance.choice(chance.choice(groups)), chance.random()
    if kind < 0.15 and originals:
        file = chance.choice(sorted(originals))
        file.write_bytes(originals.pop(file))
        return f"restored {file.name}"
    if kind < 0.25:
        added = file.with_name(f"added_{number}{file.suffix}")
        added.write_text(addition(added, number))
        return f"added {added.name}"
    status = file.stat()
    originals.setdefault(file, file.read_bytes())
    file.write_bytes(file.read_bytes() + addition(file, number).encode())
    if kind < 0.6:
        os.utime(file, ns=(status.st_atime_ns, status.st_mtime_ns))
    return f"edited {file.name}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", choices=EDITED)
    parser.add_argument("--edits", type=int, default=50)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    chance, originals, modes, name = random.Random(options.seed), {}, Counter(), options.name
    with tempfile.TemporaryDirectory(prefix="rock-edits-") as workspace:
        shutil.copy(REPOSITORY / "BUILD_TOPOLOGY.toml", workspace)
        shutil.copytree(REPOSITORY / "stack", Path(workspace, "stack"))
        Path(workspace, "rock.toml").write_text(OVERRIDES.replace("WORKSPACE", workspace))
        checkout = Path(rock(workspace, "develop", name)["path"])
        if name == "sysdeps-hwloc":
            makefile = checkout / "Makefile.in"
            text = re.sub("(?m)^(SUBDIRS = include hwloc) .*", r"\1", makefile.read_text())
            makefile.write_text(text)
        groups = [sorted(checkout.glob(pattern)) for pattern in EDITED[name]]
        rock(workspace, "build", "--only", name)
        for number in range(1, options.edits + 1):
            change = edit(chance, groups, number, originals)
            step = rock(workspace, "build", "--only", name)["steps"][-1]
            mode = re.search("clean build, since.*|$", step["reason"])[0] or step["status"]
            modes[mode] += 1
            verified = rock(workspace, "build", "--only", name, "--verify")["steps"][-1]
            ran = f"{len(step.get('commands', ()))} commands ran"
            print(f"{number}: {change}; {mode}; {ran}; {verified['reason']}", flush=True)
    print(f"none of {options.edits} differs: {dict(modes)}")


if __name__ == "__main__":
    main()
