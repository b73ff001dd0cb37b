"""Edit one large CMake component, and compare `rock build` with `ninja install` on its sources.

By default it has 5,000 compiled files in 20 libraries, 300 generated sources, 30,000 files in all
and an install of 1 GB. Runs are interleaved, as in peers.py.
"""

import argparse
import os
import re
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

from desk import watching
from peers import CMAKE, NINJA, ROCK, Sample, edits, report, rounds, timed
from stacks import commit

LIBRARIES = 20
TOP = """cmake_minimum_required(VERSION 3.20)
project(big C)
include_directories(include)
foreach(number RANGE {last})
  add_subdirectory(lib${{number}})
endforeach()
install(DIRECTORY include/ DESTINATION include)
"""
LIBRARY = """foreach(name {generated})
  add_custom_command(OUTPUT ${{name}}.c DEPENDS ../define.sh
    COMMAND sh ${{PROJECT_SOURCE_DIR}}/define.sh ${{name}})
  list(APPEND generated ${{name}}.c)
endforeach()
add_library(big{number} SHARED table.c {sources} ${{generated}})
install(TARGETS big{number})
"""


def component(options: argparse.Namespace) -> dict[str, str]:
    files = {
        "CMakeLists.txt": TOP.format(last=LIBRARIES - 1),
        "define.sh": 'echo "int $1;" > "$1.c"\n',
        "include/shared.h": "#include <stddef.h>\n",
    }
    each = options.sources // LIBRARIES
    for number in range(LIBRARIES):
        names = [f"u{index}" for index in range(number * each, (number + 1) * each)]
        for name in names:
            files[f"include/lib{number}/{name}.h"] = f"#include <shared.h>\nint {name}(void);\n"
            files[f"lib{number}/{name}.c"] = (
                f"#include <lib{number}/{name}.h>\nint {name}(void) {{ return 0; }}\n"
            )
        size = options.megabytes * 10**6 // LIBRARIES
        files[f"lib{number}/table.c"] = f"const char table{number}[{size}] = {{1}};\n"
        files[f"lib{number}/CMakeLists.txt"] = LIBRARY.format(
            number=number,
            generated=" ".join(f"made_{name}" for name in names[: options.generated // LIBRARIES]),
            sources=" ".join(f"{name}.c" for name in names),
        )
    unused = range(options.files - len(files))
    return files | {f"data/{index // 100}/{index}.txt": f"{index}\n" * 50 for index in unused}


def edit_line(source: Path) -> None:
    file = source / "lib0/u1.c"
    file.write_text(re.sub(r"return \d+", f"return {next(edits)}", file.read_text()))


def add_comment(source: Path) -> None:
    with (source / "CMakeLists.txt").open("a") as file:
        file.write(f"# {next(edits)}\n")


def add_source(source: Path) -> None:
    name = f"added{next(edits)}"
    (source / f"lib0/{name}.c").write_text(f"int {name};\n")
    with (source / "lib0/CMakeLists.txt").open("a") as file:
        file.write(f"target_sources(big0 PRIVATE {name}.c)\n")


EDITS = {"one line": edit_line, "a comment in CMakeLists.txt": add_comment, "a source": add_source}


def compare(root: Path, options: argparse.Namespace) -> None:
    source, build, jobs = root / "big", root.with_name(f"{root.name}-ninja"), f"-j{options.jobs}"
    log = root / ".rock/v1/units/big/default+generic/build.log"
    rock = partial(timed, root, *ROCK, "build", jobs)
    ninja = partial(timed, root, NINJA, "-C", str(build), jobs, "install")
    if not build.exists():
        settings = ("-DCMAKE_BUILD_TYPE=Release", f"-DCMAKE_INSTALL_PREFIX={build}/prefix")
        configuring = timed(root, CMAKE, "-G", "Ninja", "-S", "big", "-B", str(build), *settings)
        report("a clean build, CPU", [rock()], [configuring + ninja()], "cpu")
    rock(), ninja()

    def measure(title: str, after_edit: Callable[[], Sample]) -> None:
        times = rounds(options.runs, rock=after_edit, ninja=ninja)
        for field in ("cpu", "seconds", "written"):
            report(f"{title}: {field}", times["rock"], times["ninja"], field)
        steps = (
            re.findall(r"(?m)^\[\d+/\d+\] (?:Buil|Link|Gene)", text)
            for text in (log.read_text(), times["ninja"][-1].output)
        )
        print(f"{title}: commands {' / '.join(str(len(each)) for each in steps)}", flush=True)

    for title, edit in EDITS.items():
        measure(title, lambda edit=edit: (edit(source), rock())[1])
    with watching(root, options.jobs) as watch:
        measure("one line under watch", lambda: watch.after(lambda: edit_line(source)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sources", type=int, default=5000)
    parser.add_argument("--generated", type=int, default=300)
    parser.add_argument("--files", type=int, default=30_000)
    parser.add_argument("--megabytes", type=int, default=1000)
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--jobs", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--keep", type=Path, help="a folder to generate into, and to use again")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        root = (options.keep or Path(scratch)).resolve() / "large"
        if not root.exists():
            for name, text in component(options).items():
                (file := root / "big" / name).parent.mkdir(parents=True, exist_ok=True)
                file.write_text(text)
            (root / "BUILD_TOPOLOGY.toml").write_text('[artifacts.big]\nsource.path = "big"\n')
            commit(root)
        compare(root, options)


if __name__ == "__main__":
    main()
