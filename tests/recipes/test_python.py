"""The recipe for Python packages."""

import hashlib
import shutil
import subprocess
import sys
import zipfile

from support.workspace import Workspace

PYPROJECT = """\
    [build-system]
    requires = [{requires}]
    build-backend = "{backend}"
    [project]
    name = "tool"
    version = "1.0"
    scripts = {{ tool = "tool:Tool.main" }}
"""


def tool(workspace, body="print('hello')", requires='"setuptools", "wheel"', backend=None, **table):
    text = PYPROJECT.format(requires=requires, backend=backend or "setuptools.build_meta")
    workspace.write("tool/pyproject.toml", text)
    workspace.write("tool/tool.py", f"class Tool:\n    def main():\n        {body}\n")
    return workspace.artifact("tool", **{"source": {"path": "tool"}, **table})


def wheel(file, modules):
    name = file.name.partition("-")[0]
    files = {
        **modules,
        f"{name}-1.0.dist-info/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n",
        f"{name}-1.0.dist-info/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n",
        f"{name}-1.0.dist-info/RECORD": "",
    }
    with zipfile.ZipFile(file, "w") as archive:
        for path, text in files.items():
            archive.writestr(path, text)
    return pin(file)


def pin(file):
    digest = hashlib.sha256(file.read_bytes()).hexdigest()
    return {"url": file.as_uri(), "sha256": digest, "unpack": False}


def test_a_console_script_with_an_extension_runs_from_a_moved_tree(tmp_path):
    def checkout(name):
        workspace = Workspace(tmp_path / name)
        workspace.library("low", value=42)
        tool(workspace, "import fast; print(fast.answer)", artifact_deps=["low"])
        workspace.write(
            "tool/setup.py",
            """\
            from setuptools import Extension, setup
            setup(py_modules=["tool"], ext_modules=[Extension("fast", ["f.c"], libraries=["low"])])
            """,
        )
        workspace.write(
            "tool/f.c",
            """\
            #include <Python.h>
            #include <low.h>
            static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "fast"};
            PyMODINIT_FUNC PyInit_fast(void) {
                PyObject *module = PyModule_Create(&definition);
                PyModule_AddIntConstant(module, "answer", low());
                return module;
            }
            """,
        )
        return workspace, workspace.rock("build").step("tool")

    (first, step), (_, elsewhere) = checkout("first"), checkout("a longer path")
    assert "warnings" not in step
    assert step["digest"] == elsewhere["digest"]

    shutil.copytree(first.plain("prefix", "tool").stdout.strip(), tmp_path / "moved", symlinks=True)
    shutil.rmtree(first.root)
    (tmp_path / "link").symlink_to(tmp_path / "moved/bin/tool")
    env = {"PATH": f"{sys.base_prefix}/bin"}
    assert subprocess.check_output([tmp_path / "link"], env=env) == b"42\n"


def test_a_backend_comes_from_a_pinned_wheel_and_is_handed_the_options(workspace, tmp_path):
    backend = """
from setuptools import build_meta
def build_wheel(folder, settings, metadata_directory=None):
    open("tool.py", "a").write(f"WORD = {settings['word']!r}")
    return build_meta.build_wheel(folder)
"""
    source = wheel(tmp_path / "own-1.0-py3-none-any.whl", {"own.py": backend})
    workspace.artifact("own", source=source, build={"system": "python"})
    table = tool(workspace, "print(WORD)", '"own"', "own", build={"options": {"word": "a b"}})
    assert "own" in workspace.rock("build", "--only", "tool", code=1).step("tool")["error"]

    table |= {"artifact_deps": ["own"], "runtime_deps": []}
    assert workspace.plain("run", "tool", "--", "tool").stdout == "a b\n"


def test_a_build_cannot_import_what_is_installed_beside_rock(workspace):
    tool(workspace)
    workspace.write("tool/setup.py", "import rich\n")
    assert "No module named 'rich'" in workspace.rock("build", code=1).step("tool")["error"]


def test_only_python_projects_have_python_in_their_key(workspace):
    tool(workspace)
    workspace.script("other")
    assert "toolchain interpreter" in workspace.plain("why", "tool", "-v").text
    assert "toolchain interpreter" not in workspace.plain("why", "other", "-v").text


def test_a_pinned_project_must_say_that_it_is_python(workspace, tmp_path):
    tool(workspace)
    archive = tmp_path / "tool.tar"
    shutil.make_archive(tmp_path / "tool", "tar", workspace.root, "tool")
    workspace.artifact("tool", source=pin(archive) | {"unpack": True})
    assert 'build.system = "python"' in workspace.rock("build", code=1).step("tool")["hint"]


def test_a_damaged_wheel_fails_by_name(workspace, tmp_path):
    file = workspace.write(tmp_path / "bad-1.0-py3-none-any.whl", "not a zip")
    workspace.artifact("bad", source=pin(file), build={"system": "python"})
    assert f"cannot install {file.name}" in workspace.rock("build", code=1).step("bad")["reason"]
