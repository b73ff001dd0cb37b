"""Sizes in bytes."""

from pathlib import Path

from tasks.fs.files import entries


def size_of(path: Path) -> int:
    """Of a file, or of all that is in a folder."""
    return sum(status.st_size for _, status in entries(path)) or path.lstat().st_size


def size_text(size: float) -> str:
    for unit in ("B", "KiB", "MiB", "GiB"):
        if abs(size) < 1000:
            return f"{size:.0f} {unit}" if unit == "B" else f"{size:.1f} {unit}"
        size /= 1024
    return f"{size:.1f} TiB"
