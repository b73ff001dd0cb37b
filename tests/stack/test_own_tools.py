"""rock builds real projects as their own tools do.

What may differ is listed in docs/reference/recipes.md, under "Differences from a plain build".
"""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import tomli
from elftools.elf.elffile import ELFFile

from support.desk import program
from tasks.host.toolchain import bundled

pytestmark = pytest.mark.stack
PROJECTS = tomli.loads(Path(__file__).with_name("projects.toml").read_text())
PREFIX = "/rock-prefix"
ADDED = re.compile(r"-ffile-prefix-map=.*|-LROOT/prefix/lib|-Wl,-rpath,.*")
TRIAL = re.compile(r"conftest|CMakeScratch|CompilerId|meson-private|/dev/null|ROOT/tmp/")
LEFT_OUT = re.compile(r"\.la$|\.dist-info/(INSTALLER|RECORD)$")
WAY_TO_PREFIX = re.compile(r"\$\{(pcfiledir|CMAKE_CURRENT_LIST_DIR)\}(/\.\.)+")


def record_compilers(folder):
    """Both builds find these first on PATH, so they see each command as the compiler does."""
    (folder / "calls").mkdir(parents=True)
    for name in ("cc", "gcc", "c++", "g++", "clang++-19"):
        record = f'printf \'%s\\0\' "$PWD" "$0" "$@" >{folder}/calls/$$'
        (folder / name).write_text(f'#!/bin/sh\n{record}\nexec {program(name)} "$@"\n')
        (folder / name).chmod(0o755)


def take_commands(folder, root):
    """The compiles and links since the last call, in any order."""
    commands = []
    for file in (folder / "calls").iterdir():
        text = file.read_text().replace(str(root), "ROOT")
        text = re.sub(f"ROOT/build/python|{re.escape(sys.prefix)}", "VENV", text)
        words = [each for each in text.split("\0") if not ADDED.fullmatch(each)]
        if {"-o", "-c"} & set(words) and not TRIAL.search(" ".join(words)):
            commands.append(" ".join(words))
        file.unlink()
    return sorted(commands)


def headers(root):
    files = (file for top in ("source", "build") for file in (root / top).rglob("*.h"))
    return {
        str(each.relative_to(root)): each.read_bytes().replace(bytes(root), b"ROOT")
        for each in files
    }


def describe(file):
    if file.is_symlink():
        return os.readlink(file)
    content = file.read_bytes()
    if content.startswith((b"\x7fELF", b"!<arch>")):
        listed = subprocess.check_output(["nm", "--portability", file], text=True)
        symbols = sorted(line.split()[:2] for line in listed.splitlines() if line[-1:] != ":")
        return symbols, dynamic_names(file) if content.startswith(b"\x7fELF") else []
    return WAY_TO_PREFIX.sub(PREFIX, os.fsdecode(content))


def dynamic_names(file):
    with file.open("rb") as stream:
        tags = list(ELFFile(stream).get_section_by_name(".dynamic").iter_tags())
    return [
        (kind, getattr(t, kind)) for t in tags for kind in ("soname", "needed") if hasattr(t, kind)
    ]


def installed(tree):
    files = (each for each in tree.rglob("*") if not (each.is_dir() or LEFT_OUT.search(str(each))))
    return {str(each.relative_to(tree)): describe(each) for each in files}


def build_without_rock(root, archive, commands, path):
    for name in ("source", "build", "tmp", "bin"):
        (root / name).mkdir(parents=True)
    for name in ("cmake", "meson", "ninja"):
        (root / "bin" / name).symlink_to(bundled(name))
    subprocess.run(["tar", "-xf", archive, "--strip-components=1"], cwd=root / "source", check=True)
    variables = {
        "PATH": f"{root}/bin:{path}:/usr/bin:/bin",
        "TMPDIR": f"{root}/tmp",
        "CC": "cc",
        "CXX": "c++",
        "PREFIX": PREFIX,
        "DESTDIR": f"{root}/destination",
        "CMAKE": f"cmake ../source -GNinja --install-prefix={PREFIX} -DCMAKE_INSTALL_LIBDIR=lib",
        "MESON": f"meson setup --prefix={PREFIX} --libdir=lib --buildtype=debug .",
        "PYTHON": sys.executable,
    }
    subprocess.run(["sh", "-ec", commands], cwd=root / "build", env=variables, check=True)
    return Path(variables["DESTDIR"] + PREFIX)


@pytest.mark.parametrize("name", PROJECTS)
def test_the_commands_headers_and_installed_files_are_the_projects_own(checkout, tmp_path, name):
    project, stack, compilers = PROJECTS[name], checkout(), tmp_path / "compilers"
    record_compilers(compilers)
    stack.env["PATH"] = f"{compilers}:{stack.env['PATH']}"
    source = {"mirror": "debian", "file": project["file"], "sha256": project["sha256"]}
    stack.artifact(name, source=source, build=project["build"])
    stack.tables["profiles"] = {"default": {"build_type": "Debug"}}
    stack.fetch()
    step = stack.rock("build").step(name)
    unit = stack.root / f".rock/v1/units/{name}/default+generic"
    commands = take_commands(compilers, unit)

    own = tmp_path / "own"
    (archive,) = stack.store.glob(f"v1/downloads/**/{project['sha256']}")
    tree = build_without_rock(own, archive, project["own"], compilers)

    assert commands and commands == take_commands(compilers, own)
    assert headers(unit) == headers(own)
    assert installed(unit / "tree") == installed(tree)
    assert not any("workspace's path" in each for each in step.get("warnings", ()))
