"""A large installed ELF file is relocated correctly, and in bounded memory."""

import io
import os
import shutil
import subprocess
import sys

import pytest
from elftools.elf.elffile import ELFFile

from support.caching import tree_of
from support.workspace import ROCK
from tasks.fs.digests import digest_bytes
from tasks.fs.elf_skeleton import edited_through_skeleton
from tasks.host.toolchain import bundled

PROGRAM = """
const char constant[5 << 20] = {1, [(5 << 20) - 1] = 2};
char data[3 << 20] = {3, [1 << 20] = 4};
char zeros[4 << 20];
__asm__(".pushsection .debug_padding; .fill 3000000, 1, 7; .popsection");
int puts(const char *);
int main(int count, char **_) { puts(""); return constant[count - 1] + data[count << 20] - 5; }
"""
PEAK_KIB = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


@pytest.mark.parametrize(
    "flags",
    ["-pie -fPIE", "-no-pie", "-shared -fPIC", "-Wl,-rpath,/a/longer/run/path/than/the/new/one"],
)
def test_a_skeleton_gives_the_bytes_that_patchelf_gives(tmp_path, flags):
    direct, large = tmp_path / "direct", tmp_path / "large"
    compiler = ["cc", "-x", "c", "-", "-o", direct, *flags.split()]
    subprocess.run(compiler, input=PROGRAM, text=True, check=True)
    shutil.copy(direct, large)
    with direct.open("rb") as file:
        header = ELFFile(file).header
    old_table = slice(header.e_shoff, header.e_shoff + header.e_shnum * header.e_shentsize)
    os.link(large, tmp_path / "link")
    patchelf = [bundled("patchelf"), "--set-rpath", "$ORIGIN/../lib"]
    subprocess.run([*patchelf, direct], check=True)

    with edited_through_skeleton(str(large)) as skeleton:
        assert os.path.getsize(skeleton) < large.stat().st_size / 2
        subprocess.run([*patchelf, skeleton], check=True)

    expected, found = bytearray(direct.read_bytes()), bytearray((tmp_path / "link").read_bytes())
    if ELFFile(io.BytesIO(expected)).header.e_shoff != old_table.start:
        expected[old_table] = found[old_table]
    assert digest_bytes(found) == digest_bytes(expected)
    assert sorted(os.listdir(tmp_path)) == ["direct", "large", "link"]


def test_no_process_holds_a_large_program_in_memory(workspace):
    size = 200 << 20
    workspace.script(
        "large",
        'install -D /bin/true "$ROCK_INSTALL/bin/large"',
        f'truncate -s {size - 4} "$ROCK_INSTALL/bin/large"',
        # This path lies across two of the chunks that are searched.
        'printf %s "$ROCK_SOURCE" >> "$ROCK_INSTALL/bin/large"',
    )

    workspace.save()

    # A process inherits its parent's peak, so a small parent takes the measurement.
    measured = [sys.executable, "-c", PEAK_KIB, *ROCK, "build"]
    build = subprocess.run(
        measured, cwd=workspace.root, env=workspace.env, capture_output=True, text=True, check=True
    )

    assert "path is in bin/large" in build.stdout + build.stderr
    assert int(build.stdout.split()[-1]) * 1024 < size * 0.75
    subprocess.run([tree_of(workspace, "large") / "bin/large"], check=True)
    shutil.rmtree(workspace.root)
