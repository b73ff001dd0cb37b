"""rock's reader of ELF files agrees with pyelftools."""

import shutil
import subprocess

import pytest
from elftools.elf.elffile import ELFFile

from support import unavailable
from tasks.fs.elf import open_elf, read_dynamic

SOURCE = """
int table[3];
__thread int local;
__attribute__((weak, visibility("protected"))) int weak(void) { return local; }
int needed(void);
int old(void) { return needed(); }
__asm__(".symver old, old@V1");
"""


def assert_same_as_pyelftools(path):
    with open(path, "rb") as file, open_elf(path) as ours:
        theirs = ELFFile(file)
        sections = list(theirs.iter_sections())
        assert [(ours.name_of(s), s.size, s.alignment) for s in ours.sections] == [
            (s.name, s["sh_size"], s["sh_addralign"]) for s in sections
        ]
        (note,) = theirs.get_section_by_name(".note.gnu.build-id").iter_notes()
        assert ours.build_id() == note["n_desc"]

        tags = list(theirs.get_section_by_name(".dynamic").iter_tags())
        dynamic = ours.dynamic()
        assert dynamic.needed == tuple(t.needed for t in tags if hasattr(t, "needed"))
        assert [dynamic.soname] == [t.soname for t in tags if hasattr(t, "soname")]

        defined = theirs.get_section_by_name(".gnu.version_d").iter_versions()
        versions = {version["vd_ndx"]: next(names).name for version, names in defined}
        for _, needs in theirs.get_section_by_name(".gnu.version_r").iter_versions():
            versions |= {need["vna_other"]: need.name for need in needs}
        special = {"VER_NDX_LOCAL": 0, "VER_NDX_GLOBAL": 1}
        table = theirs.get_section_by_name(".gnu.version").iter_symbols()
        numbers = [special.get(each["ndx"], each["ndx"]) for each in table]
        symbols = theirs.get_section_by_name(".dynsym").iter_symbols()
        assert [
            (s.name, s.value, s.size, s.binding == 2, s.kind == 2, s.version, s.is_default_version)
            for s in ours.dynamic_symbols()
        ] == [
            (
                *(s.name, s["st_value"], s["st_size"]),
                *(s["st_info"]["bind"] == "STB_WEAK", s["st_info"]["type"] == "STT_FUNC"),
                *(versions.get(number & 0x7FFF, ""), number < 0x8000),
            )
            for s, number in zip(symbols, numbers, strict=True)
        ]


@pytest.mark.parametrize("name", ["libc.so.6", "libstdc++.so"])
def test_the_hosts_libraries(name):
    path = subprocess.check_output(["c++", f"-print-file-name={name}"], text=True)
    assert_same_as_pyelftools(path.strip())


@pytest.mark.parametrize("cpu", ["x86_64", "i686", "powerpc64", "powerpc"])
def test_each_word_size_and_byte_order(tmp_path, cpu):
    if not (shutil.which("clang-19") and shutil.which("ld.lld-19")):
        unavailable("this needs clang-19 and lld-19")

    def link(name, source, *more):
        (tmp_path / "versions").write_text("V1 { *; };")
        compiler = ["clang-19", f"--target={cpu}-linux-gnu", "-fuse-ld=lld", "-nostdlib"]
        options = ["-shared", "-fPIC", f"-Wl,--build-id,--version-script=versions,-soname,{name}"]
        command = [*compiler, *options, *more, "-o", name, "-xc", "-"]
        subprocess.run(command, input=source, text=True, cwd=tmp_path, check=True)

    link("liba.so", "int needed(void) { return 1; }")
    link("libb.so", SOURCE, "liba.so", "-Wl,-rpath,$ORIGIN:/opt")
    assert_same_as_pyelftools(tmp_path / "libb.so")
    assert read_dynamic(tmp_path / "libb.so").run_path == ("$ORIGIN", "/opt")
