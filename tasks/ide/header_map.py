"""Writes Clang's header maps, which send an `#include` to a file in another folder.

A link would not do, since clangd opens a linked file under the link's name. Nor would the source's
own folder on the include path, since that shows private headers too.
"""

import struct
from collections import Counter
from collections.abc import Mapping
from os import fsencode
from os.path import exists

_MAGIC, _VERSION = int.from_bytes(b"hmap", "big"), 1
_HEADER = struct.Struct("=IHHIIII")
_BUCKET = struct.Struct("=III")


def encode(targets: Mapping[str, str]) -> bytes:
    """`targets` are absolute paths, by the name that is included."""
    # Clang ignores letter case here, so a name that another differs from only by case is left out.
    spellings = Counter(map(str.lower, targets))
    usable = {
        name: path
        for name, path in targets.items()
        if name.isascii() and spellings[name.lower()] == 1
        if name.islower() or not exists(f"/usr/include/{name.lower()}")
    }
    count = 1 << (2 * len(usable)).bit_length()
    buckets = [(0, 0, 0)] * count
    strings = bytearray(b"\0")  # The offset 0 marks an empty bucket.
    for name, path in sorted(usable.items()):
        index = 13 * sum(name.lower().encode())
        while buckets[index % count][0]:
            index += 1
        key = len(strings)
        strings += name.encode() + b"\0" + fsencode(path) + b"\0"
        # A path is a prefix and a suffix. The suffix is the empty string at the prefix's end.
        buckets[index % count] = (key, key + len(name) + 1, len(strings) - 1)
    start = _HEADER.size + count * _BUCKET.size
    longest = max(map(len, map(fsencode, usable.values())), default=0)
    header = _HEADER.pack(_MAGIC, _VERSION, 0, start, len(usable), count, longest)
    return header + b"".join(_BUCKET.pack(*each) for each in buckets) + strings
