"""The two machines of a cross build: the build machine compiles, and the host runs the result.

A unit that a cross build needs for the build machine has `:native` after its variant's name. No
declared variant can have that name, and records, manifests and CI jobs carry it like any other.
"""

import re
from typing import Annotated

from topology.model.fields import shaped

Triple = Annotated[
    str,
    shaped(
        r"^\w+(-\w+)?-(linux|mingw32|windows)(-\w+)?$",
        'a Linux or Windows triple, such as "aarch64-linux-gnu" or "x86_64-w64-mingw32"',
    ),
]
_NATIVE = ":native"
_FAMILIES = {
    "arm64|aarch64.*": "aarch64",
    "arm.*": "arm",
    "i[3-6]86": "x86",
    "(powerpc|ppc)64.*": "ppc64",
    "powerpc.*": "ppc",
    "mips64.*": "mips64",
    "mips.*": "mips",
}


def native_variant(variant: str) -> str:
    return declared_variant(variant) + _NATIVE


def declared_variant(variant: str) -> str:
    return variant.removesuffix(_NATIVE)


def is_native(variant: str) -> bool:
    return variant.endswith(_NATIVE)


def platform_of(triple: str) -> str:
    return "windows" if re.search("-(mingw32|windows)", triple) else "linux"


def processor_of(triple: str) -> str:
    """The processor as `uname -m` names it on the host."""
    return triple.partition("-")[0].replace("powerpc", "ppc")


def family_of(triple: str) -> str:
    """The processor's family, as Meson names it."""
    first = triple.partition("-")[0]
    return next((name for each, name in _FAMILIES.items() if re.fullmatch(each, first)), first)
