"""The `pack` table: how an installed tree is split into archives, and the default split."""

from typing import Annotated

from topology import globs
from topology.model import fields
from topology.model.fields import Strings, Table, shaped

COMPONENTS = ("lib", "run", "dbg", "dev", "doc", "test")

# A path goes to the first component that matches it.
_DEFAULTS: tuple[tuple[str, Strings], ...] = (
    ("dbg", ("/.build-id/", "*.debug")),
    ("doc", ("**/share/doc/", "**/share/man/", "**/share/info/", "**/share/licenses/")),
    ("dev", ("include/", "cmake/", "pkgconfig/", "**/share/aclocal/", "*.a")),
    ("test", ("/test/", "/tests/", "/share/**/test/", "/share/**/tests/", "CTestTestfile.cmake")),
    ("lib", ("*.so", "*.so.*", "/lib/", "/lib64/", "/amdgcn/")),
    ("run", ("/bin/", "/sbin/", "/libexec/", "/share/", "/etc/")),
)
Base = Annotated[
    str,
    shaped(r"^(?!(.*/)?\.\.?(/|$))[^/\\\n]+(/[^/\\\n]+)*$", 'a folder such as "core/hip/stage"'),
]


class Pack(Table, frozen=True):
    """How `rock pack` splits an artifact. A file that matches no glob here uses the defaults."""

    lib: Annotated[Strings, fields.doc("Globs of installed files that programs load.")] = ()
    run: Annotated[Strings, fields.doc("Globs of its programs and their data.")] = ()
    dbg: Annotated[Strings, fields.doc("Globs of its debug information.")] = ()
    dev: Annotated[Strings, fields.doc("Globs of what is needed to build against it.")] = ()
    doc: Annotated[Strings, fields.doc("Globs of its documentation.")] = ()
    test: Annotated[
        Strings, fields.doc("Globs of its tests, besides its suites' gtest programs.")
    ] = ()
    omit: Annotated[Strings, fields.doc("Globs of installed files that are not shipped.")] = ()
    descriptor: Annotated[
        str | None, fields.doc("A descriptor in TheRock's format, to use in place of the globs.")
    ] = None
    base: Annotated[
        Base | None,
        fields.doc(
            "The folder of the files in an archive. Default: the descriptor's, or `NAME/stage`."
        ),
    ] = None
    split_debug: Annotated[bool, fields.doc("Move debug information from binaries into `dbg`.")] = (
        True
    )

    def rules(self, test_programs: Strings) -> list[tuple[str, Strings]]:
        own = [(name, getattr(self, name)) for name in COMPONENTS]
        return [rule for rule in (*own, ("test", test_programs), *_DEFAULTS) if rule[1]]


def component_of(path: str, rules: list[tuple[str, Strings]]) -> str | None:
    return next((name for name, patterns in rules if globs.matches(patterns, path)), None)
