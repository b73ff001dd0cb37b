"""Each reader is given damaged copies of a sound file. It may refuse one, but only in words.

ROCK_TEST_STEPS lengthens this, and ROCK_TEST_SEED gives other damage.
"""

import io
import os
import random
import re
import struct
import subprocess
import tarfile
import zipfile
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

import msgspec
import pytest
import tomli
import zstandard

import topology
from rock.ci import events, history, runners
from support import REPOSITORY
from tasks.cache import archive, run_manifest
from tasks.cache.results import Result
from tasks.cache.store import decode_record, encode_record
from tasks.fs import elf, manifests
from tasks.fs.digests import digest_bytes
from tasks.fs.files import remove
from tasks.host import gpus
from tasks.init import discover, draft, render
from tasks.keys.abi import interface_digest
from tasks.sources import unpack as unpacking
from tasks.steps import logs
from tasks.test.runners import command, ctest, gtest_events, junit
from tasks.workspace import history as runs
from tasks.workspace import times
from topology.loading.descriptors import read_descriptor
from topology.loading.submodules import submodules_in

COPIES = int(os.environ.get("ROCK_TEST_STEPS", 150))
SEED = int(os.environ.get("ROCK_TEST_SEED", 0))
ODD = [
    *(b"", b"\0", b"\xff", b"\xef\xbb\xbf", b"\r", b"\n", b'"', b"'", b"\\", b"..", b"/", b"."),
    *(b"-1", b"0", b"9" * 5000, b"1e999", b"nan", b"null", b"true", b"[]", b"{}", b"[" * 5000),
    *(b"\\ud800", b"\\u0000", b"*", b"!", b"#", b"=", b":", "é²".encode()),
]


def damaged(sound, chance):
    pieces = re.findall(rb"\w{1,32}|.", sound, re.DOTALL)
    for _ in range(chance.randint(1, 3)):
        at = chance.randrange(len(pieces))
        flipped = bytes(byte ^ 1 << chance.randrange(8) for byte in pieces[at])
        new = chance.choice([chance.choice(ODD), chance.choice(pieces), flipped])
        pieces[at : at + chance.choice([0, 1, 1, 1, 3])] = [new]
    whole = b"".join(pieces)
    return whole[: chance.randrange(len(whole) + 1)] if chance.random() < 0.1 else whole


class Reader(NamedTuple):
    name: str
    sound: bytes
    read: Callable
    """Given the file. For the sound one, it gives something true."""
    refusal: type = topology.RockError


def packed(form):
    content = io.BytesIO()
    if form == "zip":
        with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED) as zipped:
            for name in ("top/a", "top/b/c"):
                zipped.writestr(zipfile.ZipInfo(name), "text" * 9, zipfile.ZIP_DEFLATED)
        return content.getvalue()
    with tarfile.open(fileobj=content, mode=f"w:{form}") as tar:
        for name, kind in (("top/é", tarfile.REGTYPE), ("top/b", tarfile.LNKTYPE)):
            member = tarfile.TarInfo(name)
            member.type, member.linkname = kind, "top/é"
            tar.addfile(member)
    return content.getvalue()[:4096]


def unpack(file):
    remove(file.with_name("unpacked"))
    return unpacking.unpack(file, file.name, file.with_name("unpacked"))


def read_tree(file):
    """A list of files that its name vouches for, so that the digest does not catch the damage."""
    listed = file.read_bytes()
    stream = zstandard.compress(b"rock-tree 1\n" + struct.pack("<Q", len(listed)) + listed + b"a")
    reader = archive.Reader(io.BytesIO(stream), digest_bytes(listed))
    reader.verify()
    return reader.manifest


def read_library(file):
    found = elf.read_dynamic(file)
    return found and interface_digest(file.parent, {file.name: None}, [file.name])


def read_cards(file):
    root = file.parents[gpus.KFD_NODES.count("/") + 2]
    (root / "dev/dri").mkdir(parents=True, exist_ok=True)
    for device in ("dev/kfd", "dev/dri/renderD128"):
        (root / device).touch()
    return gpus.find({"PATH": str(root)}, root)


def read_project(file):
    found = discover.find_projects(file.parents[1])
    return found and tomli.loads(render.as_toml(draft.draft(found, "top")))


def following(follower):
    def read(file):
        content = file.read_bytes()
        file.write_bytes(b"")
        tail = follower(file)
        file.write_bytes(content)
        tail.poll(finished=True)
        return getattr(tail, "results", None) or getattr(tail, "ended", None)

    return read


def read_gtest_events(file):
    events = gtest_events.GTestEvents("p::")
    for line in file.read_bytes().split(b"\n"):
        events.parse(line)
    return events.results


def read_event(file):
    return events.from_github(
        {"GITHUB_EVENT_NAME": "merge_group", "GITHUB_EVENT_PATH": str(file)}, file.parent
    )


def read_runners(file):
    stack = topology.load(REPOSITORY / "examples/hello")
    return runners.Runners(stack, os.fsdecode(file.read_bytes())).gpu


RESULT = Result(key="k", parts={"source": "s"}, tree="t", warnings=("w",))
TREE = {
    "d": manifests.Entry("folder", 0o755),
    "d/f": manifests.Entry("file", 0o644, digest_bytes(b"a"), 1),
    "l": manifests.Entry("link", value="d"),
}
READERS = [
    Reader("BUILD_TOPOLOGY.toml", (REPOSITORY / "BUILD_TOPOLOGY.toml").read_bytes(), topology.load),
    Reader(
        "artifact.toml",
        b'[options]\nunmatched_exclude = "*.a"\n[components.lib."a/stage"]\ninclude = ["l/**"]\n'
        b'[components.test]\nextends = ["lib"]\n[components.test."a/stage"]\nexclude = "[a]*"\n',
        lambda f: read_descriptor(f.name, f.read_bytes(), None).split("a", ["l/b.so", "bin/c"]),
    ),
    Reader(
        ".gitmodules",
        b'[submodule "a b"]\n\tpath = "a b"\n\turl = ../a # comment\n[core]\n\tbare = true\n',
        lambda file: submodules_in(file.read_bytes()),
    ),
    *(Reader(f"source.{form or 'tar'}", packed(form), unpack) for form in ("", "gz", "bz2", "zip")),
    Reader("tree", manifests.encode(TREE), read_tree, archive.Damaged),
    Reader(
        "record", encode_record("k", RESULT), lambda f: decode_record("k", f.read_bytes(), Result)
    ),
    Reader(
        "manifest.json",
        msgspec.json.encode(
            run_manifest.RunManifest(
                1, "p", ("t",), {"a": "v"}, ("a",), (run_manifest.Output("a", "v", None, RESULT),)
            )
        ),
        lambda file: run_manifest.Outputs.read([file]).variants,
    ),
    Reader(
        "run.json",
        b'{"version": 1, "name": "n", "began": 1, "seconds": 2, "command": "c", "profile": "p",'
        b' "jobs": 1, "steps": [{"artifact": "a", "variant": "v", "target": null, "kind": "build",'
        b' "part": "", "needs": [], "outcome": {"status": "built", "reason": "r"}}]}',
        runs.load_run,
    ),
    Reader(
        "timings.json",
        b'{"version": 1, "suites": {"a unit": {"A.b": 0.5}}}',
        times.read_timings,
    ),
    Reader(
        "history.json",
        b'{"version": 1, "times": {"p": {"steps": {"a": 1.5}, "cases": {"a": {"b": 1}}}}}',
        lambda file: history.load(file, history.History, []).times,
    ),
    Reader(
        "event.json", b'{"merge_group": {"base_sha": "1", "base_ref": "refs/heads/a"}}', read_event
    ),
    Reader("runners.json", b'{"gfx942": "mi300", "gfx110X-all": ["a", "b"]}', read_runners),
    Reader(
        "build.log",
        b"[1/2] Building a.o\na.c:1:2: error: no\n[2/2] Linking\n",
        lambda file: [
            logs.first_error(file),
            logs.progress(file, 0),
            logs.ran_out_of_memory(file, 0),
        ],
    ),
    Reader("libc.so", b"", read_library),
    Reader(
        f"{gpus.KFD_NODES}/1/properties",
        b"gfx_target_version 90402\ndrm_render_minor 128\nunique_id 12\n",
        read_cards,
    ),
    Reader(
        "junit.xml",
        b'<?xml version="1.0" encoding="UTF-8"?><testsuite><testcase classname="A" name="b" '
        b'time="0.1"><failure message="m">&lt;</failure></testcase></testsuite>',
        lambda file: [
            junit.result_of(each, junit.full_name(each)) for each in junit.read_cases(file)
        ],
    ),
    Reader(
        "gtest.events",
        b"event=TestCaseStart&name=A\nevent=TestStart&name=b\n"
        b"event=TestPartResult&file=a.cc&line=1&message=x%0Ay\n"
        b"event=TestEnd&passed=0&elapsed_time=3ms\n",
        read_gtest_events,
    ),
    Reader(
        "ctest.log",
        b"    Start 1: a\n1/1 Test #1: a ......   Passed    0.01 sec\n",
        following(ctest.CTestOutput),
    ),
    Reader(
        "tap.log",
        b"1..2\nok 1 - a # SKIP why\nnot ok 2 # TODO\nBail out!\n",
        following(lambda file: command.TapReader(file, 0)),
    ),
    Reader(
        "a/CMakeLists.txt",
        b'project(A C)\n#[[ c ]]\nfind_package("B" REQUIRED)\npkg_check_modules(C c>=1)\n',
        read_project,
    ),
    Reader("a/meson.build", b"project('a')\ndependency('b', required: false)\n", read_project),
    Reader(
        "a/pyproject.toml",
        b'[project]\nname = "a"\ndependencies = ["b>1"]\n[build-system]\nrequires = ["c"]\n',
        read_project,
    ),
]


@pytest.mark.parametrize("reader", READERS, ids=lambda each: each.name)
def test_damage_is_read_or_refused_in_words(reader, tmp_path):
    file, chance = tmp_path / reader.name, random.Random(SEED)
    file.parent.mkdir(parents=True, exist_ok=True)
    sound = reader.sound or library(tmp_path)
    file.write_bytes(sound)
    assert reader.read(file)

    for _ in range(COPIES):
        file.write_bytes(damaged(sound, chance) if reader.sound else overwritten(sound, chance))
        with suppress(reader.refusal):
            reader.read(file)


def library(folder):
    (folder / "a.c").write_text('int puts(); int data; int f() { return puts(""); }\n')
    small = ["-s", "-Wl,-z,noseparate-code,-z,max-page-size=16,-z,norelro", "-nostartfiles"]
    subprocess.run(["cc", "-shared", "-fPIC", *small, "a.c"], cwd=folder, check=True)
    return (folder / "a.out").read_bytes()


def overwritten(sound, chance):
    """In place, since an ELF file whose parts have moved is refused at its first offset."""
    content = bytearray(sound)
    for _ in range(chance.randint(1, 8)):
        content[chance.randrange(len(content))] = chance.choice([0, 1, 127, 255])
    return content
