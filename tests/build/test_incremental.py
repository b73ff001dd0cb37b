import os
import re
import shutil

import pytest

from support.workspace import Workspace


def compiled(workspace, name):
    """The sources that an artifact's last build compiled."""
    log = workspace.plain("log", name).stdout
    return sorted(re.findall(r"Building C object \S*/(\S+)\.o", log))


def output(workspace, name, **options):
    return workspace.plain("run", name, "--", name, **options).stdout.strip()


@pytest.fixture
def pair(workspace):
    """A library of two files, and a program that prints 1."""
    workspace.library("hwloc")
    workspace.write("hwloc/spare.c", "int spare(void) { return 7; }\n")
    workspace.append("hwloc/CMakeLists.txt", "target_sources(hwloc PRIVATE spare.c)\n")
    workspace.program("rocrtst", artifact_deps=["hwloc"])
    assert workspace.rock("build").statuses == {"hwloc": "built", "rocrtst": "built"}
    return workspace


def replace(workspace, path, old, new):
    file = workspace.root / path
    before = file.stat()
    file.write_text(file.read_text().replace(old, new))
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))


def test_only_a_change_of_content_rebuilds_and_only_as_far_as_it_reaches(pair):
    nothing = {"hwloc": "up-to-date", "rocrtst": "up-to-date"}
    assert pair.rock("build").statuses == nothing

    (pair.root / "hwloc/hwloc.c").touch()
    assert pair.rock("build").statuses == nothing

    pair.append("hwloc/hwloc.c", "/* same object code */\n")
    rebuild = pair.rock("build")
    assert rebuild.statuses == {"hwloc": "built", "rocrtst": "up-to-date"}
    assert rebuild.step("hwloc")["reason"] == "hwloc/hwloc.c changed"
    assert compiled(pair, "hwloc") == ["hwloc.c"]
    assert "Configuring" not in pair.plain("log", "hwloc").stdout

    replace(pair, "hwloc/hwloc.c", "return 1", "return 2")
    assert output(pair, "rocrtst") == "2"
    assert compiled(pair, "rocrtst") == []
    assert "Configuring" not in pair.plain("log", "rocrtst").stdout

    pair.append("hwloc/hwloc.h", "/* read by the program */\n")
    pair.rock("build")
    assert compiled(pair, "rocrtst") == ["rocrtst.c"]


def test_new_files_and_options_keep_the_objects_that_they_cannot_alter(pair):
    pair.write("hwloc/third.c", "int third;\n")
    pair.append("hwloc/CMakeLists.txt", "target_sources(hwloc PRIVATE third.c)\n")
    pair.artifact("hwloc", build={"options": {"UNUSED": True}})
    assert "option UNUSED was added" in pair.rock("build").step("hwloc")["reason"]
    assert compiled(pair, "hwloc") == ["third.c"]

    pair.append("hwloc/CMakeLists.txt", "oops(\n")
    pair.rock("build", code=1)
    replace(pair, "hwloc/CMakeLists.txt", "oops(", "# mended")
    pair.rock("build")
    assert compiled(pair, "hwloc") == []

    pair.artifact("hwloc", build={"options": {"CMAKE_C_FLAGS": "-DNEW"}})
    pair.rock("build")
    assert compiled(pair, "hwloc") == ["hwloc.c", "spare.c", "third.c"]


def test_a_generated_header_that_comes_out_the_same_recompiles_nothing(workspace):
    workspace.program("app", value="MADE + CONFIGURED")
    workspace.write("app/made.txt", "#define MADE 1\n")
    workspace.append(
        "app/CMakeLists.txt",
        'file(WRITE ${CMAKE_BINARY_DIR}/configured.h "#define CONFIGURED 10")\n'
        "add_custom_command(OUTPUT made.h COMMAND cp -p ${CMAKE_SOURCE_DIR}/made.txt made.h)\n"
        "target_sources(app PRIVATE made.h)\n"
        "target_compile_options(app PRIVATE -includemade.h -includeconfigured.h)\n",
    )
    assert output(workspace, "app") == "11"
    workspace.append("app/CMakeLists.txt", "# a comment\n")
    workspace.rock("build")
    assert compiled(workspace, "app") == []

    replace(workspace, "app/made.txt", "1", "2")
    assert output(workspace, "app") == "12"


def test_a_file_that_only_the_assembler_reads_is_noticed(workspace):
    workspace.program("app", value="blob[0]")
    workspace.write("app/blob.bin", "A")
    source = workspace.root / "app/app.c"
    embed = 'extern char blob[];\n__asm__(".data\\nblob: .incbin \\"blob.bin\\"\\n.text");\n'
    source.write_text(embed + source.read_text())
    workspace.append("app/CMakeLists.txt", "add_definitions(-Wa,-I${CMAKE_SOURCE_DIR})\n")
    assert output(workspace, "app") == "65"
    workspace.write("app/blob.bin", "B")
    assert output(workspace, "app") == "66"


def test_a_deleted_header_and_another_compiler_are_noticed(pair, tmp_path):
    compiler = pair.write(
        tmp_path / "bin/gcc", f'#!/bin/sh\nexec {shutil.which("gcc")} "$@"\n', executable=True
    )
    rebuild = pair.rock("build", env={"PATH": f"{compiler.parent}:{os.environ['PATH']}"})
    assert "toolchain cc changed" in rebuild.step("hwloc")["reason"]
    assert compiled(pair, "hwloc") == ["hwloc.c", "spare.c"]

    (pair.root / "hwloc/hwloc.h").unlink()
    assert pair.rock("build", code=1).statuses == {"hwloc": "failed", "rocrtst": "skipped"}


def test_nothing_of_a_later_revision_survives_a_return_to_an_earlier_one(pair):
    replace(pair, "hwloc/hwloc.c", "return 1", "return 5")
    replace(pair, "rocrtst/rocrtst.c", "0 +", "3 +")
    assert output(pair, "rocrtst") == "8"

    replace(pair, "hwloc/hwloc.c", "return 5", "return 1")
    replace(pair, "rocrtst/rocrtst.c", "3 +", "0 +")
    assert pair.rock("build").statuses == {"hwloc": "cached", "rocrtst": "cached"}

    replace(pair, "hwloc/spare.c", "7", "8")
    assert output(pair, "rocrtst") == "1"


def test_a_header_that_is_no_longer_installed_leaves_every_prefix(pair):
    replace(pair, "hwloc/CMakeLists.txt", "install(FILES", "# install(FILES")
    failed = pair.rock("build", code=1).step("rocrtst")
    assert "hwloc.h: No such file" in failed["error"]


def test_a_second_checkout_needs_no_compile_and_outlives_the_first(pair, tmp_path):
    second = Workspace(tmp_path / "another place ü", store=pair.store)
    shutil.copytree(pair.root, second.root, ignore=lambda *_: [".rock"], dirs_exist_ok=True)
    digests = [step["digest"] for step in pair.rock("build").json["steps"]]
    shutil.rmtree(pair.root)

    assert second.rock("build").statuses == {"hwloc": "cached", "rocrtst": "cached"}
    assert output(second, "rocrtst") == "1"

    second.plain("clean")
    shutil.rmtree(second.store)
    assert [step["digest"] for step in second.rock("build").json["steps"]] == digests


def test_a_project_that_cannot_be_configured_twice_takes_a_new_option(workspace):
    workspace.program("app", value="N")
    workspace.append(
        "app/CMakeLists.txt",
        "execute_process(COMMAND mkdir once COMMAND_ERROR_IS_FATAL ANY)\n"
        "target_compile_definitions(app PRIVATE N=${N})\n",
    )
    for number in (1, 2):
        workspace.artifact("app", build={"options": {"N": number}})
        assert output(workspace, "app") == str(number)


def test_an_optional_dependency_comes_and_goes(workspace):
    workspace.script("opt", 'mkdir "$ROCK_INSTALL/include"; touch "$ROCK_INSTALL/include/opt.h"')
    workspace.program("app", value="FOUND")
    workspace.append(
        "app/CMakeLists.txt",
        "include(CheckIncludeFile)\ncheck_include_file(opt.h HAVE)\n"
        "target_compile_definitions(app PRIVATE FOUND=$<BOOL:${HAVE}>)\n",
    )
    for deps, number in (([], "0"), (["opt"], "1"), ([], "0")):
        workspace.artifact("app", artifact_deps=deps)
        workspace.append("app/app.c", "/* so that the store cannot answer */\n")
        assert output(workspace, "app") == number


def test_a_project_may_write_into_its_source(workspace):
    workspace.program("app", value="N")
    workspace.write("app/n.h", "#define N 1\n")
    workspace.append(
        "app/CMakeLists.txt",
        'file(APPEND ${CMAKE_SOURCE_DIR}/n.h "#ifdef TWICE\\n#error\\n#endif\\n#define TWICE\\n")\n'
        "target_compile_options(app PRIVATE -include ${CMAKE_SOURCE_DIR}/n.h)\n",
    )
    assert output(workspace, "app") == "1"
    replace(workspace, "app/app.c", "N)", "N + 1)")
    assert output(workspace, "app") == "2"
    assert (workspace.root / "app/n.h").read_text() == "#define N 1\n"


def test_an_undeclared_dependency_fails_on_the_first_day(pair):
    pair.artifact("rocrtst", artifact_deps=[])
    assert "hwloc" in pair.rock("build", code=1).step("rocrtst")["error"]


def test_an_older_install_on_the_path_is_never_taken(pair, tmp_path):
    old = tmp_path / "old"
    shutil.copytree(pair.plain("prefix", "hwloc").stdout.strip(), old)
    (old / "bin").mkdir()
    env = {"PATH": f"{old}/bin:{os.environ['PATH']}", "CMAKE_PREFIX_PATH": str(old)}
    replace(pair, "hwloc/hwloc.c", "return 1", "return 4")
    assert output(pair, "rocrtst", env=env) == "4"

    pair.artifact("rocrtst", artifact_deps=[])
    assert pair.rock("build", code=1, env=env).status("rocrtst") == "failed"

    options = {"hwloc_LIBRARY": f"{old}/lib/libhwloc.so", "CMAKE_C_FLAGS": f"-I{old}/include"}
    pair.artifact("rocrtst", build={"options": options})
    assert "the host's hwloc" in pair.rock("build", code=1).step("rocrtst")["reason"]


def test_with_an_abi_interface_only_the_interface_reaches_dependents(pair):
    pair.artifact("hwloc", interface="abi")
    pair.rock("build")

    replace(pair, "hwloc/hwloc.c", "return 1", "volatile int x = 3; return x * x")
    assert pair.rock("build").statuses == {"hwloc": "built", "rocrtst": "up-to-date"}
    assert output(pair, "rocrtst") == "9"

    for declaration in ("int table[2];\n", "int table[3];\n"):
        pair.write("hwloc/spare.c", declaration)
        assert pair.rock("build").status("rocrtst") == "built"


@pytest.mark.parametrize(
    "use",
    [
        "file(SHA256 ${hwloc_LIBRARY} sum)\nfile(WRITE ${CMAKE_BINARY_DIR}/seen ${sum})",
        "execute_process(COMMAND cksum INPUT_FILE ${hwloc_LIBRARY} OUTPUT_FILE seen)",
        "file(GENERATE OUTPUT seen INPUT ${hwloc_LIBRARY})",
        # The script's own file of this name does not mark the end of the scripts.
        "file(WRITE ${CMAKE_BINARY_DIR}/early a)\n"
        "file(RENAME ${CMAKE_BINARY_DIR}/early ${CMAKE_BINARY_DIR}/CMakeCache.txt)\n"
        "configure_file(${hwloc_LIBRARY} seen COPYONLY)",
    ],
)
def test_a_project_that_reads_a_librarys_body_is_reconfigured(pair, use):
    pair.append("rocrtst/CMakeLists.txt", f"{use}\n")
    pair.rock("build")
    replace(pair, "hwloc/hwloc.c", "return 1", "return 2")
    reason = pair.rock("build").step("rocrtst")["reason"]
    assert "reconfigured, since configuring read lib/libhwloc.so of its prefix" in reason


def test_a_new_soname_in_a_file_of_the_same_name_reconfigures_dependents(pair):
    pair.append("hwloc/CMakeLists.txt", "set_target_properties(hwloc PROPERTIES NO_SONAME ON)\n")
    reason = pair.rock("build", "--verify").step("rocrtst")["reason"]
    assert "the SONAME of lib/libhwloc.so of its prefix changed" in reason


def test_a_tool_keeps_every_byte_of_its_libraries_in_the_key(pair):
    pair.artifact("hwloc", interface="abi")
    pair.script("made", 'rocrtst > "$ROCK_INSTALL/number"', artifact_deps=["rocrtst"])
    pair.rock("build")
    replace(pair, "hwloc/hwloc.c", "return 1", "return 6")
    shown = pair.plain("run", "made", "--", "sh", "-c", 'cat "$ROCK_PREFIX/number"')
    assert shown.stdout == "6\n"


def test_a_generator_that_reads_a_compiled_header_unannounced_runs_again(workspace):
    workspace.program("app", value="N + COPY")
    workspace.write("app/n.h", "#define N 1\n")
    workspace.write("app/copy.sh", 'sed s/N/COPY/ "$(dirname "$0")/n.h" > copy.h\n')
    workspace.append(
        "app/CMakeLists.txt",
        "add_custom_command(OUTPUT copy.h COMMAND sh ${CMAKE_SOURCE_DIR}/copy.sh)\n"
        "target_sources(app PRIVATE copy.h)\n"
        "target_compile_options(app PRIVATE -includecopy.h -include${CMAKE_SOURCE_DIR}/n.h)\n",
    )
    assert output(workspace, "app") == "2"
    replace(workspace, "app/n.h", "1", "2")
    assert output(workspace, "app") == "4"


def test_flags_that_configuring_writes_to_a_file_are_noticed(workspace):
    workspace.program("app", value="N")
    workspace.append(
        "app/CMakeLists.txt",
        "file(WRITE ${CMAKE_BINARY_DIR}/flags -DN=${N})\n"
        "target_compile_options(app PRIVATE @${CMAKE_BINARY_DIR}/flags)\n",
    )
    for number in (1, 2):
        workspace.artifact("app", build={"options": {"N": number}})
        assert output(workspace, "app") == str(number)


def test_a_link_to_a_folder_of_headers_may_be_turned(workspace):
    workspace.program("app", value="N")
    workspace.append("app/CMakeLists.txt", "add_definitions(-include${CMAKE_SOURCE_DIR}/v/n.h)\n")
    for number in "12":
        workspace.write(f"app/v{number}/n.h", f"#define N {number}\n")
    (workspace.root / "app/v").symlink_to("hop")
    for number in "12":
        (workspace.root / "app/hop").unlink(missing_ok=True)
        (workspace.root / "app/hop").symlink_to(f"v{number}")
        assert output(workspace, "app") == number


def test_an_edit_relinks_only_the_programs_that_it_reaches(workspace):
    workspace.program("app", value="shared() + archived()")
    source = workspace.root / "app/app.c"
    source.write_text("int shared(void), archived(void);\n" + source.read_text())
    for name in ("shared", "archived"):
        workspace.write(f"app/{name}.c", f"int {name}(void) {{ return 1; }}\n")
    workspace.write("app/other.c", "int main() { return 1; }\n")
    workspace.append(
        "app/CMakeLists.txt",
        "add_library(shared SHARED shared.c)\nset_target_properties(shared PROPERTIES VERSION 1)\n"
        "add_library(archived STATIC archived.c)\ntarget_link_libraries(app shared archived)\n"
        "add_executable(other other.c)\ninstall(TARGETS shared other)\n",
    )

    def linked():
        workspace.rock("build")
        log = workspace.plain("log", "app").stdout
        return sorted(re.findall(r"Linking C (?:executable|\w+ library) (\S+)", log))

    assert linked() == ["app", "libarchived.a", "libshared.so.1", "other"]
    replace(workspace, "app/other.c", "1", "2")
    assert linked() == ["other"]
    replace(workspace, "app/archived.c", "1", "2")
    assert linked() == ["app", "libarchived.a"]
    assert output(workspace, "app") == "3"


def test_the_objects_of_a_failed_build_are_reused(pair):
    replace(pair, "hwloc/spare.c", "7", "8")
    pair.append("hwloc/CMakeLists.txt", 'install(CODE "message(FATAL_ERROR no)")\n')
    pair.rock("build", code=1)
    replace(pair, "hwloc/CMakeLists.txt", "FATAL_ERROR", "")
    pair.rock("build")
    assert compiled(pair, "hwloc") == []


def test_a_new_subdirectory_leaves_the_other_objects_alone(pair):
    pair.write("hwloc/tests/CMakeLists.txt", "add_executable(check check.c)\n")
    pair.write("hwloc/tests/check.c", "int main() {}\n")
    pair.append("hwloc/CMakeLists.txt", "add_subdirectory(tests)\n")
    pair.rock("build")
    assert compiled(pair, "hwloc") == ["check.c"]


@pytest.mark.parametrize(
    "search",
    ["find_package(thing REQUIRED)", "find_package(PkgConfig)\npkg_check_modules(T thing)"],
)
def test_a_failed_build_names_the_hosts_copy_that_it_found(workspace, tmp_path_factory, search):
    host = tmp_path_factory.mktemp("host")
    workspace.write(host / "lib/cmake/thing/thing-config.cmake", "")
    workspace.write(host / "lib/pkgconfig/thing.pc", "Name: t\nDescription: t\nVersion: 1\n")
    workspace.script("thing")
    workspace.artifact(
        "a", source={"path": "a"}, build={"options": {"CMAKE_PREFIX_PATH": str(host)}}
    )
    lines = ["cmake_minimum_required(VERSION 3.20)", "project(a NONE)", search]
    workspace.write("a/CMakeLists.txt", "\n".join([*lines, "message(FATAL_ERROR old)"]))

    failed = workspace.rock("build", "--only", "a", code=1).step("a")
    assert "configuring failed" in failed["reason"] and "the host's thing" in failed["reason"]
    assert 'add "thing" to its artifact_deps' in failed["hint"]
