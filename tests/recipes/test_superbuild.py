"""rock init on a CMake super-build."""

import hashlib
import os
import subprocess
import textwrap
from pathlib import Path

import pytest
import tomli

from support.forked import forked_rock
from support.sources import PATCH, archive, file_server
from support.workspace import Workspace
from tasks.host.toolchain import bundled
from tasks.init.superbuild.destinations import Use, use_of

HEAD = "cmake_minimum_required(VERSION 3.24)\nproject(p NONE)\n"


def imported(workspace, code, *arguments):
    """The drafted artifacts and the notes. The code starts at line 4."""
    workspace.write("CMakeLists.txt", f"{HEAD}include(ExternalProject)\n{textwrap.dedent(code)}")
    run = forked_rock(workspace, "init", *arguments)
    assert run.code == 0, run.text
    assert forked_rock(workspace, "list").code == 0
    for path in (workspace.root.parent, "/tmp/", os.path.dirname(bundled("cmake"))):
        assert str(path) not in run.json["text"]
    return tomli.loads(run.json["text"])["artifacts"], "\n".join(run.json["notes"])


def files_in(folder):
    return {str(p.relative_to(folder)): p.read_text() for p in folder.rglob("*") if p.is_file()}


def test_the_draft_installs_what_the_super_build_installs(workspace, tmp_path):
    workspace.write(
        "low/CMakeLists.txt",
        HEAD + 'file(WRITE ${CMAKE_BINARY_DIR}/low "${A}|${B}|${C}|${D}")\n'
        "install(FILES ${CMAKE_BINARY_DIR}/low DESTINATION ${LOW_INSTALL_DIR})\n"
        "enable_testing()\nadd_test(good true)\n",
    )
    configure = """\
        for each; do case $each in --prefix=*) p=${each#*=};; --with-*) l=${each#*=};; esac; done
        printf 'all:\\n\\tcat %s/data/low %s/value > out\\n' "$l" "$(dirname "$0")" > Makefile
        printf 'install:\\n\\tinstall -D out $(DESTDIR)%s/auto\\n' "$p" >> Makefile
    """
    archive(workspace.root / "auto.tar", {"a/configure": configure, "a/value": "1\n"})
    archive(workspace.root / "headers.tar", {"h/h.h": "old\n"})
    workspace.write("fix.patch", PATCH.format(1, 2))
    workspace.write("edit.cmake", 'file(APPEND h.h "new")')
    workspace.write(
        "plain/Makefile", "all:\n\tcat $(H)/h.h > out\ninstall:\n\tcp out $(PREFIX)/h\n"
    )
    artifacts, notes = imported(
        workspace,
        """\
        set(stage ${CMAKE_BINARY_DIR}/stage)
        file(WRITE ${CMAKE_BINARY_DIR}/init.cmake "set(A \\"a b\\" CACHE STRING \\"\\")")
        macro(external name)
          ExternalProject_Add(${name} INSTALL_DIR ${stage} ${ARGN})
        endmacro()
        external(low SOURCE_DIR ${CMAKE_SOURCE_DIR}/low LIST_SEPARATOR |
          CMAKE_ARGS -C ${CMAKE_BINARY_DIR}/init.cmake -D B=1|2 -DD=$<$<BOOL:1>:yes>
                     -DCMAKE_INSTALL_PREFIX=<INSTALL_DIR> -DLOW_INSTALL_DIR=${stage}/data
          CMAKE_CACHE_ARGS -DC:STRING=3;4
          TEST_BEFORE_INSTALL ON)
        external(auto URL ${CMAKE_SOURCE_DIR}/auto.tar DEPENDS low
          PATCH_COMMAND patch -p1 -N < ${CMAKE_SOURCE_DIR}/fix.patch || true
          CONFIGURE_COMMAND sh <SOURCE_DIR>/configure --prefix=${stage} --with-low=${stage}
          BUILD_COMMAND make -j 8
          TEST_COMMAND grep -x 2 <SOURCE_DIR>/value)
        ExternalProject_Add_Step(auto copy DEPENDEES install
          COMMAND ${CMAKE_COMMAND} -E copy ${stage}/auto ${stage}/auto2)
        ExternalProject_Add(headers URL ${CMAKE_SOURCE_DIR}/headers.tar
          PATCH_COMMAND ${CMAKE_COMMAND} -P ${CMAKE_SOURCE_DIR}/edit.cmake
          CONFIGURE_COMMAND "" BUILD_COMMAND "" INSTALL_COMMAND "")
        ExternalProject_Get_Property(headers SOURCE_DIR)
        external(plain URL ${CMAKE_SOURCE_DIR}/plain DEPENDS headers low BUILD_IN_SOURCE 1
          CONFIGURE_COMMAND ${CMAKE_COMMAND} -E echo "nothing to configure"
          BUILD_COMMAND $(MAKE) H=${SOURCE_DIR}
          INSTALL_COMMAND make install PREFIX=${stage})
        """,
        "--offline",
    )
    assert notes == ""
    systems = {name: table["build"].get("system") for name, table in artifacts.items()}
    assert systems == {"low": "cmake", "auto": "autotools", "headers": None, "plain": None}
    assert artifacts["auto"]["source"]["patches"] == ["fix.patch"]

    for arguments in (["-B", tmp_path / "build"], ["--build", tmp_path / "build"]):
        subprocess.run([bundled("cmake"), *arguments], cwd=workspace.root, check=True)
    tested = workspace.rock("test", "--suite", "upstream")
    assert tested.json["totals"]["passed"] == 2
    ours = {}
    for name in ("auto", "plain"):
        ours |= files_in(Path(forked_rock(workspace, "prefix", name).json["prefix"]))
    assert ours.pop("src/headers/h.h") == "old\nnew"
    assert ours == files_in(tmp_path / "build/stage")
    assert ours["auto2"] == "a b|1;2|3;4|yes2\n"


def test_quotes_compilers_make_and_shared_folders_mean_what_they_meant(workspace, tmp_path):
    workspace.write(
        "show/CMakeLists.txt",
        HEAD
        + """\
        set(WHERE x CACHE PATH "")
        set(MODULES x CACHE PATH "")
        foreach(name A B C D E F G WHERE CMAKE_DEBUG_POSTFIX)
          if(DEFINED ${name})
            string(APPEND text "${name}=[${${name}}]\n")
          endif()
        endforeach()
        file(WRITE ${CMAKE_BINARY_DIR}/${NAME} "${text}$ENV{V1}")
        install(FILES ${CMAKE_BINARY_DIR}/${NAME} DESTINATION ${MODULES})
        install(FILES value DESTINATION lib RENAME ${NAME}.value)
        """,
    )
    workspace.write("show/value", "1\n")
    workspace.write("over/value", "2\n")
    workspace.write("plain/Makefile", "install:\n\tcp Makefile $(TOP)/lib/plain\n")
    artifacts, notes = imported(
        workspace,
        r"""
        enable_language(C)
        set(stage ${CMAKE_BINARY_DIR}/stage)
        set(show URL ${CMAKE_SOURCE_DIR}/show)
        set(where -DCMAKE_INSTALL_PREFIX=${stage})
        ExternalProject_Add(recipe ${show}
          PATCH_COMMAND ${CMAKE_COMMAND} -E copy_directory ${CMAKE_SOURCE_DIR}/over .
          CMAKE_ARGS ${where} -DNAME=recipe -DA="x y" -DB=TRUE -DC= -DCMAKE_DEBUG_POSTFIX=
                     -DWHERE:PATH=share/x -DMODULES=${stage}/lib/modules
          CMAKE_CACHE_ARGS [[-DD:STRING=\"q\" ${UNSET}]] -DE:STRING= -DF=untyped
          BUILD_COMMAND VERBOSE=1 $(MAKE) -j2)
        ExternalProject_Add(script ${show} DEPENDS recipe
          CONFIGURE_COMMAND env V1=v ${CMAKE_COMMAND} ${where} -DNAME=script "-DG=it's"
                            -DMODULES:STRING=share <SOURCE_DIR>
          BUILD_COMMAND sh -c "$(MAKE) && printf '[%s]' \"$@\" > args" sh "" "a b" ""
          COMMAND env CC=${CMAKE_C_COMPILER} sh -c "$CC -dumpmachine >> args"
          INSTALL_COMMAND $(MAKE) install COMMAND cp args ${stage}/lib)
        ExternalProject_Add(plain URL ${CMAKE_SOURCE_DIR}/plain DEPENDS script BUILD_IN_SOURCE 1
          CONFIGURE_COMMAND "" BUILD_COMMAND "" INSTALL_COMMAND make install TOP=${stage})
        """,
    )
    assert artifacts["recipe"]["build"]["system"] == "cmake"
    assert notes.count("\n") == 0 and "recipe: " in notes and "check -DMODULES" in notes

    def ours():
        return files_in(Path(workspace.rock("prefix", "plain").json["prefix"]))

    for arguments in (["-B", tmp_path / "build"], ["--build", tmp_path / "build"]):
        subprocess.run([bundled("cmake"), *arguments], cwd=workspace.root, check=True)
    assert ours() == files_in(tmp_path / "build/stage")

    # The patch holds in a kept build directory, after an edit of any file.
    for file, expected in (("show/unused", "2\n"), ("over/value", "3\n"), ("show/value", "3\n")):
        workspace.write(file, "3\n" if file.startswith("over") else "4\n")
        prefix = Path(workspace.rock("prefix", "recipe").json["prefix"])
        assert (prefix / "lib/recipe.value").read_text() == expected


@pytest.mark.parametrize(
    ("context", "inside", "use"),
    [
        ("-docdir ", "/share/doc", Use.INSTALLING),
        ("-DAPP_INSTALL_DIR:PATH=", "/lib/app", Use.INSTALLING),
        ("-DPYTHON_INSTALL_PATH=", "/lib/python", Use.INSTALLING),
        ("-DCMAKE_INSTALL_RPATH=", "/lib", Use.SEARCHING),
        ("-DZLIB_INSTALL_DIR=", "", Use.SEARCHING),
        ("-DPNG_LIBRARY=", "/lib/libpng.so", Use.SEARCHING),
        ("--with-ssl=", "", Use.SEARCHING),
        ("CFLAGS=-O2 -I", "/include", Use.SEARCHING),
        ("-DPACKAGES_PATH=", "/lib/python", Use.UNKNOWN),
        ("-DCMAKE_LIBRARY_OUTPUT_DIRECTORY=", "/lib", Use.UNKNOWN),
    ],
)
def test_a_path_into_the_shared_prefix_is_told_by_its_option(context, inside, use):
    assert use_of(context, inside, False, "app", ["zlib"]) is use


def test_a_super_build_for_a_newer_cmake_says_so(workspace):
    workspace.write(
        "CMakeLists.txt", "cmake_minimum_required(VERSION 99.1)\nExternalProject_Add(a)"
    )
    assert "needs CMake 99.1" in workspace.plain("init", code=2).stderr


def test_edges_come_from_every_kind_of_dependency(workspace):
    artifacts, notes = imported(
        workspace,
        """\
        foreach(name a b c d e f)
          ExternalProject_Add(${name} SOURCE_DIR ${CMAKE_SOURCE_DIR}/${name} STEP_TARGETS install)
        endforeach()
        add_dependencies(b a-install)
        ExternalProject_Add_StepDependencies(c configure $<$<BOOL:1>:b> $<$<BOOL:0>:a>)
        add_custom_target(group DEPENDS a)
        add_dependencies(group c)
        add_dependencies(d group)
        ExternalProject_Add_Step(e wait DEPENDS d DEPENDERS build)
        ExternalProject_Get_Property(f INSTALL_DIR)
        ExternalProject_Add(g SOURCE_DIR ${CMAKE_SOURCE_DIR}/g CMAKE_ARGS -DF=${INSTALL_DIR}/lib)
        """,
    )
    edges = {name: "".join(table.get("artifact_deps", ())) for name, table in artifacts.items()}
    assert edges == {"a": "", "b": "a", "c": "b", "d": "ac", "e": "d", "f": "", "g": "f"}
    assert artifacts["g"]["build"]["options"] == {"F": "${ROCK_PREFIX}/lib"}
    assert "CMakeLists.txt:5: a is empty or missing" in notes
    assert not (workspace.root / "a").exists()


@pytest.mark.parametrize(
    ("arguments", "build"),
    [
        (
            "SOURCE_SUBDIR llvm CMAKE_ARGS -G Ninja -DCMAKE_BUILD_TYPE=Debug -DCMAKE_C_FLAGS="
            " -DCMAKE_C_COMPILER=clang -DX:BOOL=ON -Wno-dev BUILD_COMMAND"
            " ${CMAKE_COMMAND} --build . --config $<CONFIG> --target lib -- -j4",
            {
                "system": "cmake",
                "directory": "llvm",
                "build_type": "Debug",
                "toolchain": {"cc": "clang"},
                "options": {"X": True},
                "args": ["-Wno-dev"],
                "goals": ["lib", "all"],
            },
        ),
        (
            "CMAKE_CACHE_DEFAULT_ARGS -DX:STRING=1 -DY:STRING=1 CMAKE_ARGS -DX=2"
            " -DCMAKE_TOOLCHAIN_FILE=${CMAKE_SOURCE_DIR}/a/../t.cmake -DCERTS=/etc/ssl/certs",
            {
                "system": "cmake",
                "options": {
                    "X": "2",
                    "Y": "1",
                    "CMAKE_TOOLCHAIN_FILE": "${ROCK_WORKSPACE}/t.cmake",
                    "CERTS": "/etc/ssl/certs",
                },
            },
        ),
        (
            "CONFIGURE_COMMAND ${CMAKE_COMMAND} -E env A=1 meson setup <BINARY_DIR> <SOURCE_DIR>"
            " --prefix <INSTALL_DIR> --buildtype=minsize -Ddocs=false --default-library static"
            " BUILD_COMMAND ninja -C <BINARY_DIR> INSTALL_COMMAND meson install",
            {
                "system": "meson",
                "build_type": "MinSizeRel",
                "options": {"docs": False},
                "args": ["--default-library=static"],
                "env": {"A": "1"},
            },
        ),
        (
            "CONFIGURE_COMMAND autoreconf -fi <SOURCE_DIR> COMMAND <SOURCE_DIR>/configure"
            ' --prefix=<INSTALL_DIR> --bindir=<INSTALL_DIR>/tools "CFLAGS=-O1 -g"',
            {
                "system": "autotools",
                "options": {"CFLAGS": "-O1 -g"},
                "args": ["--bindir=${prefix}/tools"],
            },
        ),
        (
            "CMAKE_ARGS -DA=1 CONFIGURE_ENVIRONMENT_MODIFICATION FOO=set:1",
            {"system": "cmake", "options": {"A": "1"}, "env": {"FOO": "1"}},
        ),
        (
            'CONFIGURE_COMMAND "" BUILD_COMMAND make BUILD_ENVIRONMENT_MODIFICATION A=unset:'
            ' INSTALL_COMMAND ""',
            {"commands": ["cmake -E env --modify A=unset: make"]},
        ),
        (
            """CONFIGURE_COMMAND "" BUILD_COMMAND printf "it's $HOME" > "<BINARY_DIR>/a b\""""
            " INSTALL_COMMAND cp -R . <INSTALL_DIR>",
            {
                "commands": [
                    """printf 'it'"'"'s $HOME' > "$ROCK_BUILD/a b\"""",
                    'cp -R . "$ROCK_INSTALL"',
                ]
            },
        ),
    ],
)
def test_commands_become_a_recipe_where_one_fits(workspace, arguments, build):
    workspace.write("a/file", "")
    workspace.write("t.cmake", "")
    code = f"ExternalProject_Add(a SOURCE_DIR ${{CMAKE_SOURCE_DIR}}/a {arguments})"
    artifacts, notes = imported(workspace, code)
    assert (artifacts["a"]["build"], notes) == (build, "")


@pytest.mark.parametrize("offline", [False, True])
def test_tags_and_weak_checksums_become_pins(workspace, tmp_path, offline):
    upstream = Workspace(tmp_path / "upstream")
    commit = upstream.commit()
    upstream.git("tag", "v1")
    with file_server(tmp_path) as server:
        checksum = archive(server.folder / "b.tar", {"value": "1"})
        md5 = hashlib.md5((server.folder / "b.tar").read_bytes()).hexdigest()
        artifacts, _ = imported(
            workspace,
            f"""\
            ExternalProject_Add(a GIT_REPOSITORY ${{CMAKE_SOURCE_DIR}}/../upstream GIT_TAG v1)
            ExternalProject_Add(b URL {server.url}/b.tar URL_MD5 {md5})
            file(DOWNLOAD {server.url}/early ${{CMAKE_BINARY_DIR}}/early)
            """,
            *["--offline"] * offline,
        )
        if offline:
            assert server.requests == []
            assert artifacts["b"]["source"]["unpinned"] == f"MD5={md5}"
            assert forked_rock(workspace, "graph").code == forked_rock(workspace, "pin").code == 0
            artifacts = tomli.loads((workspace.root / "BUILD_TOPOLOGY.toml").read_text())[
                "artifacts"
            ]
        assert server.requests == ["/b.tar"]
    assert artifacts["a"]["source"] == {"git": "../upstream", "ref": "v1", "commit": commit}
    assert artifacts["b"]["source"] == {"url": f"{server.url}/b.tar", "sha256": checksum}


def test_what_cannot_be_carried_over_is_listed_with_its_line(workspace):
    workspace.write("a/file", "")
    _, notes = imported(
        workspace,
        """\
        file(WRITE ${CMAKE_BINARY_DIR}/made.cmake "")
        function(external name)
          ExternalProject_Add(${name} ${ARGN})
        endfunction()
        external(a SOURCE_DIR ${CMAKE_SOURCE_DIR}/a CMAKE_ARGS -DFOUND=${CMAKE_ROOT})
        ExternalProject_Add_Step(a extra COMMAND cmake -P ${CMAKE_BINARY_DIR}/made.cmake)
        external(b SVN_REPOSITORY svn://example.invalid/b)
        install(FILES a/file DESTINATION .)
        add_custom_target(docs COMMAND true)
        add_subdirectory(empty)
        """,
    )
    for expected in (
        "a: CMakeLists.txt:8: not carried over: -DFOUND=",
        "a: CMakeLists.txt:9: not carried over: the command cmake -P .../made.cmake",
        "b: CMakeLists.txt:10: not carried over: its source",
        "CMakeLists.txt:11: not carried over: an install rule",
        "CMakeLists.txt:12: not carried over: the target docs",
        "projects may be missing: CMake Error at CMakeLists.txt:13",
    ):
        assert expected in notes


def test_options_and_another_folder_choose_the_super_build(workspace):
    optional = "if(SUPER)\ninclude(ExternalProject)\nExternalProject_Add(a URL ${URL})\nendif()"
    workspace.write("super/CMakeLists.txt", HEAD + optional)
    workspace.write("a/file", "")
    assert "adds no external" in workspace.plain("init", "--from-cmake", "super", code=2).stderr
    fallback = workspace.plain("init", "-C", "super", "--dry-run")
    assert "[artifacts.super]" in fallback.stdout and "-DNAME=VALUE" in fallback.stderr
    options = ("-DSUPER=ON", f"-DURL={workspace.root}/a")
    text = workspace.plain("init", "--from-cmake", "super", "--dry-run", "--", *options).stdout
    assert tomli.loads(text)["artifacts"]["a"]["source"] == {"path": "a"}


def test_a_top_project_with_code_of_its_own_is_an_artifact_too(workspace):
    workspace.write("a/a.c", "")
    code = "ExternalProject_Add(a URL ${CMAKE_SOURCE_DIR}/a)\nenable_language(C)\n"
    artifacts, notes = imported(workspace, code + "add_executable(own a/a.c)")
    assert artifacts["workspace"]["artifact_deps"] == ["a"]
    assert "CMakeLists.txt:6: the top project has targets of its own" in notes


def test_scripts_install_into_an_unnamed_shared_folder_and_their_programs_run(workspace):
    workspace.write("low/low.c", "int low(void) { return 7; }\n")
    workspace.write(
        "app/app.c", '#include <stdio.h>\nint low();\nint main() { printf("%d", low()); }'
    )
    workspace.write(
        "app/CMakeLists.txt",
        HEAD.replace("NONE", "C")
        + "add_executable(app app.c)\ntarget_link_libraries(app ${LOW})\ninstall(TARGETS app)",
    )
    artifacts, notes = imported(
        workspace,
        """\
        set(stage ${CMAKE_BINARY_DIR}/stage)
        ExternalProject_Add(low URL ${CMAKE_SOURCE_DIR}/low CONFIGURE_COMMAND ""
          BUILD_COMMAND cc -shared -fPIC -Wl,-soname,liblow.so -o liblow.so <SOURCE_DIR>/low.c
          INSTALL_COMMAND install -D liblow.so ${stage}/lib/liblow.so)
        ExternalProject_Add(app URL ${CMAKE_SOURCE_DIR}/app DEPENDS low
          PATCH_COMMAND sed -i s/%d/%d!/ app.c
          CMAKE_ARGS -DCMAKE_INSTALL_PREFIX=<INSTALL_DIR> -DLOW=${stage}/lib/liblow.so)
        """,
    )
    assert notes == "" and artifacts["app"]["build"]["system"] == "cmake"
    prefix = workspace.rock("prefix", "app").json["prefix"]
    assert subprocess.check_output(f"{prefix}/bin/app", env={}) == b"7!"


def test_a_configure_script_that_runs_in_its_source_keeps_doing_so(workspace):
    workspace.write("a/configure", "")
    artifacts, _ = imported(
        workspace,
        """\
        ExternalProject_Add(a SOURCE_DIR ${CMAKE_SOURCE_DIR}/a BUILD_IN_SOURCE 1
          CONFIGURE_COMMAND ./configure --prefix=<INSTALL_DIR>)
        """,
    )
    assert artifacts["a"]["build"] == {"system": "autotools", "in_source": True}
