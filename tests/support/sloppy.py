"""Small projects with the kinds of sloppiness that fool incremental builds, in four build systems.

In a file's text, `@@` stands for a number that tests edit. `SRC` stands for the source folder.
"""

import subprocess
import textwrap
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Kind:
    """`code` is compiled into the program. The others are lines of each system's build file."""

    code: str = ""
    files: dict = field(default_factory=dict)
    optional: dict = field(default_factory=dict)
    """Files that tests add and remove."""
    flags: str = ""
    libraries: str = ""
    cmake: str | None = ""
    meson: str | None = ""
    make: str | None = ""
    """Also for automake. What it adds to `BUILT_SOURCES` is made before anything is compiled."""

    def lines(self, system):
        """None if the system cannot be sloppy in this way."""
        return self.make if system == "automake" else getattr(self, system)


def generated(name, command):
    """A rule that makes a header with a shell command, and names no input."""
    return {
        "cmake": f'add_custom_command(OUTPUT {name} COMMAND sh -c "{command}" VERBATIM)\n'
        f"target_sources(app PRIVATE {name})",
        "meson": f"sources += custom_target(output: '{name}', command: ['sh', '-c', '{command}'])",
        "make": f"BUILT_SOURCES += {name}\n{name}:\n\t{command}",
    }


def configuring(command):
    """A shell command that runs while the build file is read."""
    return {
        "cmake": f'execute_process(COMMAND sh -c "{command}")',
        "meson": f"run_command('sh', '-c', 'cd $MESON_BUILD_ROOT; {command}', check: true)",
        "make": None,
    }


KINDS = {
    "a generator that its rule does not depend on": Kind(
        '#include "gen.h"\nint generated = GEN;',
        {"gen.c": '#include <stdio.h>\nint main() { puts("#define GEN @@"); }'},
        cmake="add_executable(gen gen.c)\nadd_custom_command(OUTPUT gen.h COMMAND gen > gen.h)\n"
        "target_sources(app PRIVATE gen.h)",
        meson="sources += custom_target(output: 'gen.h', capture: true,"
        " command: executable('gen', 'gen.c'))",
        make="BUILT_SOURCES += gen.h\ngen: SRC/gen.c\n\t$(CC) -o gen SRC/gen.c\n"
        "gen.h: | gen\n\t./gen > gen.h",
    ),
    "a library that is linked by -l": Kind(
        "int foo(void);\nint linked(void) { return foo(); }",
        {"foo.c": "int foo(void) { return @@; }"},
        libraries="-L. -lfoo",
        cmake="add_library(foo STATIC foo.c)\nadd_dependencies(app foo)",
        meson="sources += custom_target(output: 'after.h', command: ['touch', 'after.h'],"
        " depends: static_library('foo', 'foo.c'))",
        make="BUILT_SOURCES += libfoo.a\nlibfoo.a: SRC/foo.c\n"
        "\t$(CC) -c SRC/foo.c && ar rcD libfoo.a foo.o",
    ),
    "a rule that names only some of its sources": Kind(
        '#include "table.h"\n#include "both.h"\nint table = TABLE + COPY + BOTH;',
        {"table.txt": "#define TABLE @@", "both.h": "#define BOTH @@"},
        **generated("table.h", "cat SRC/table.txt SRC/both.h | sed s/BOTH/COPY/ > table.h"),
    ),
    "a generator whose output may hide a header": Kind(
        '#include "listed.h"\n#include <hidden.h>\nint hidden = HIDDEN;',
        {
            "hide.sh": "touch listed.h\n[ @@ != 22 ] || echo '#define HIDDEN 0' > hidden.h",
            "last/hidden.h": "#define HIDDEN 7",
        },
        flags="-idirafter SRC/last",
        **generated("listed.h", "sh SRC/hide.sh"),
    ),
    "work done while installing": Kind(
        files={
            "late.c": "int main() { return @@; }",
            "late.sh": '[ -f late ] || cc -o late "$1/late.c"\ncp late "$ROCK_INSTALL"',
        },
        cmake='install(CODE "execute_process(COMMAND sh SRC/late.sh SRC)")',
        meson="meson.add_install_script('sh', 'SRC/late.sh', 'SRC')",
        make="INSTALLS += late-install\nlate-install:\n\tsh SRC/late.sh SRC",
    ),
    "configuring asks for a compiled file's size": Kind(
        '#include "sized.h"\nint size = SIZE + SIZED;',
        {"sized.h": "#define SIZED @@"},
        cmake="file(SIZE SRC/sized.h size)\nadd_compile_definitions(SIZE=${size})",
        meson="flags += '-DSIZE=' + import('fs').size('sized.h').to_string()",
        make="FLAGS += -DSIZE=`stat -c %s SRC/sized.h`",
    ),
    "configuring runs a program that measures a file": Kind(
        'int measured =\n#include "measure.h"\n;',
        {"blob.bin": "@@", "measure.sh": 'stat -c %s "$1/blob.bin" > measure.h'},
        **configuring("sh SRC/measure.sh SRC"),
    ),
    "configuring writes into the source": Kind(
        '#include "copied.h"\n#include "grown.h"\nint copied = COPIED + GROWN;',
        {
            "flavour.txt": "#define COPIED @@",
            "grown.h": "#define GROWN @@",
            "more.txt": "int grown = 1;",
        },
        **configuring("cp -p SRC/flavour.txt SRC/copied.h; cat SRC/more.txt >> SRC/grown.h"),
    ),
    "a rule replaces a committed file": Kind(
        '#include "stamp.h"\n#include "shipped.h"\nint shipped = SHIPPED;',
        {"shipped.h": "#define SHIPPED 9", "shipped.txt": "#define SHIPPED @@"},
        **generated("stamp.h", "cp -p SRC/shipped.txt SRC/shipped.h; touch stamp.h"),
    ),
    "a committed file is remade only if it is older": Kind(
        '#include "dated.h"\n#include "manual.h"\nint manual = MANUAL;',
        {"manual.h": "#define MANUAL 9", "manual.txt": "#define MANUAL @@"},
        **generated(
            "dated.h",
            "[ SRC/manual.txt -nt SRC/manual.h ] && cp SRC/manual.txt SRC/manual.h; touch dated.h",
        ),
    ),
    "-MMD hides a header of the prefix": Kind(
        "#include <outer.h>\nint inner = INNER;",
        {
            "../dep/include/outer.h": "#include <inner.h>",
            "../dep/include/inner.h": "#define INNER @@",
        },
        flags="-MMD",
    ),
    "the assembler includes a file": Kind(
        '__asm__(".include \\"outer.inc\\"\\n.data\\n.long VALUE\\n.text");',
        {"outer.inc": '.include "inner.inc"', "inner.inc": ".set VALUE, @@"},
        flags="-Wa,-ISRC",
    ),
    "two install rules write one path": Kind(
        files={"stub/api.h": "/* stub @@ */", "real/api.h": "/* real @@ */"},
        cmake="install(FILES stub/api.h DESTINATION include)\n"
        "install(FILES real/api.h DESTINATION include)",
        meson="install_headers('stub/api.h')\ninstall_headers('real/api.h')",
        make="INSTALLS += api-install\napi-install:\n"
        '\tcp SRC/stub/api.h "$$ROCK_INSTALL"; cp SRC/real/api.h "$$ROCK_INSTALL"',
    ),
    "a header and a library of the host": Kind(
        "#include <host.h>\nint host(void);\nint from_host(void) { return HOST + host(); }",
        {
            "../../host/host.h": "#define HOST @@",
            "../../host/libhost.a": "int host() { return @@; }",
        },
        flags="-isystem HOST_FOLDER",
        libraries="-LHOST_FOLDER -lhost",
    ),
    "a header that the host may have": Kind(
        "#if __has_include(<optional.h>)\n#include <optional.h>\n#endif\nint optional;",
        optional={"../../host/include/optional.h": "int installed = @@;"},
        flags="-isystem HOST_FOLDER/include",
    ),
    "a tool of the host that loads a file": Kind(
        '#include "tooled.h"\nint tooled = TOOLED;',
        {
            "../../host/tool": "#!/bin/sh\n. HOST_FOLDER/module\necho \\#define TOOLED @@$number",
            "../../host/module": "number=@@",
        },
        **generated("tooled.h", "HOST_FOLDER/tool > tooled.h"),
    ),
    "configuring uses a tool if the host has it": Kind(
        'int probed =\n#include "probed.h"\n;',
        {"probe.sh": "(HOST_FOLDER/probe || echo 0) > probed.h"},
        {"../../host/probe": "#!/bin/sh\necho @@"},
        **configuring("sh SRC/probe.sh"),
    ),
    "a header that may be hidden or absent": Kind(
        "#include <value.h>\n#if __has_include(<maybe.h>)\nint maybe;\n#endif\nint value = VALUE;",
        {"second/value.h": "#define VALUE @@"},
        {"first/value.h": "#define VALUE 5@@", "first/maybe.h": "/* @@ */"},
        flags="-ISRC/first -ISRC/second",
    ),
    "a rule that always runs, and appends": Kind(
        '#include "count.h"\nint count = 0 COUNT;',
        {"count.sh": "echo +@@ >> counted\necho \\#define COUNT $(cat counted) > count.h"},
        cmake="add_custom_target(count COMMAND sh SRC/count.sh)\nadd_dependencies(app count)",
        meson="sources += custom_target(output: 'count.h', build_always_stale: true,"
        " command: ['sh', 'SRC/count.sh'])",
        make="BUILT_SOURCES += count.h\ncount.h:\n\tsh SRC/count.sh",
    ),
    "a later rule changes a linked file": Kind(
        files={"trailer.txt": "@@"},
        cmake='add_custom_target(trail ALL COMMAND sh -c "cat SRC/trailer.txt >> app" VERBATIM)\n'
        "add_dependencies(trail app)",
        meson=None,
        make=None,
    ),
    "a later rule adds to an archive": Kind(
        files={"member.c": "int member = @@;", "note.txt": "@@"},
        cmake="add_library(member STATIC member.c)\ninstall(TARGETS member)\n"
        "add_custom_target(note ALL COMMAND ar q libmember.a SRC/note.txt)\n"
        "add_dependencies(note member)",
        meson="custom_target(output: 'noted', build_by_default: true,"
        " depends: static_library('member', 'member.c', install: true),"
        " command: ['sh', '-c', 'ar q libmember.a SRC/note.txt; touch noted'])",
        make=None,
    ),
    "a precompiled header": Kind(
        "int precompiled = PRECOMPILED;",
        {"common.h": "#define PRECOMPILED @@"},
        cmake="target_precompile_headers(app PRIVATE common.h)",
        meson=None,
        make=None,
    ),
    "a file of flags, and a linker script": Kind(
        "int flagged = FLAGGED;\nextern char mark[];\nchar *marked = mark;",
        {"flags.txt": "-DFLAGGED=@@", "mark.ld": "mark = @@;"},
        flags="@SRC/flags.txt",
        libraries="SRC/mark.ld",
    ),
}


def build_files(system, kinds):
    """The project's build files, by name. Each has a number to edit."""
    sources = ["main.c", *(f"part{n}.c" for n, kind in enumerate(kinds) if kind.code)]
    flags = " ".join(["-DBUILD=@@", "-I.", *(kind.flags for kind in kinds)])
    libraries = " ".join(kind.libraries for kind in kinds)
    lines = "\n".join(kind.lines(system) for kind in kinds)
    if system == "cmake":
        text = f"""\
            cmake_minimum_required(VERSION 3.20)
            set(CMAKE_C_COMPILER_FORCED ON)
            project(p C)
            add_executable(app {" ".join(sources)})
            string(APPEND CMAKE_C_FLAGS " {flags}")
            target_link_libraries(app PRIVATE {libraries})
            install(TARGETS app)
            """
        text = textwrap.dedent(text) + lines
        return {"CMakeLists.txt": text.replace("SRC", "${CMAKE_SOURCE_DIR}")}
    if system == "meson":
        text = f"project('p', 'c')\nsources = {sources}\nflags = ('{flags}').split()\n{lines}\n"
        text += "executable('app', sources, c_args: flags, install: true,"
        text += f" link_args: ('{libraries}').split())"
        return {"meson.build": text.replace("SRC", "' + meson.current_source_dir() + '")}
    start = f"BUILT_SOURCES =\nINSTALLS =\nFLAGS = {flags}\n"
    if system == "make":
        text = f"{start}all: app\n{lines}\napp: main.c | $(BUILT_SOURCES)\n"
        text += f"\t$(CC) $(FLAGS) -o app {' '.join(sources)} {libraries}\n"
        text += 'install: $(INSTALLS)\n\tcp app "$$ROCK_INSTALL"'
        return {"Makefile": text.replace("SRC", ".")}
    text = f"{start}bin_PROGRAMS = app\napp_SOURCES = {' '.join(sources)}\nAM_CFLAGS = $(FLAGS)\n"
    text += f"app_LDADD = {libraries}\n{lines}\ninstall-data-local: $(INSTALLS)"
    return {
        "Makefile.am": text.replace("SRC", "$(srcdir)"),
        "configure.ac": "AC_INIT([p], [1])\nAM_INIT_AUTOMAKE([foreign no-dependencies])\n"
        "AC_PROG_CC\nAC_CONFIG_FILES([Makefile])\nAC_OUTPUT",
    }


class Project:
    """The artifact `p` of a workspace, its dependency `dep`, and some files of the host."""

    def __init__(self, workspace, system, kinds):
        self.workspace = workspace
        self.host = workspace.root.with_name("host")
        self.optional = {path: text for kind in kinds for path, text in kind.optional.items()}
        self.texts = {
            "main.c": "int main() { return BUILD + @@; }",
            **{f"part{n}.c": kind.code for n, kind in enumerate(kinds) if kind.code},
            **build_files(system, kinds),
            **{path: text for kind in kinds for path, text in kind.files.items()},
        }
        self.editable = sorted(path for path, text in self.texts.items() if "@@" in text)
        workspace.script("dep")
        workspace.artifact("p", source={"path": "p"}, artifact_deps=["dep"])
        for path in self.texts:
            self.write(path, 1)

    def file(self, path):
        return (self.workspace.root / "p" / path).resolve()

    def write(self, path, number):
        text = (self.texts | self.optional)[path].replace("@@", str(number))
        file = self.file(path)
        file.parent.mkdir(parents=True, exist_ok=True)
        if file.suffix == ".a":
            command = f"cc -x c -c -o host.o - && ar rcD {file.name} host.o"
            subprocess.run(command, shell=True, input=text, text=True, cwd=file.parent, check=True)
        else:
            file.write_text(text.replace("HOST_FOLDER", str(self.host)) + "\n")
            file.chmod(0o755 if text.startswith("#!") else 0o644)
