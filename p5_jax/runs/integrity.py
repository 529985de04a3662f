"""Ties a run's files to its run.json, so that one that is damaged or is another run's is refused."""

import hashlib
import os
from collections.abc import Mapping
from pathlib import Path

from p5_jax.errors import P5Error

RESTORE = "Restore it from a copy of this run, or train again."
_END_BYTES = 1 << 20


def digest(path: Path) -> str:
    """A hash of a file's size and its two ends, so that a large run opens as fast as a small one.

    Our large files are Parquet or zip, whose last bytes index all of their parts.
    """
    with path.open("rb") as file:
        start, size = file.read(_END_BYTES), file.seek(0, os.SEEK_END)
        file.seek(max(len(start), size - _END_BYTES))
        return hashlib.sha256(b"%d %b%b" % (size, start, file.read())).hexdigest()[:32]


def digests(folder: Path) -> dict[str, str]:
    """Of every file below a local folder."""
    files = sorted(path for path in folder.rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): digest(path) for path in files}


def check(folder: Path, expected: Mapping[str, str]) -> None:
    for name, wanted in expected.items():
        try:
            found = digest(folder / name)
        except FileNotFoundError:
            raise P5Error(f"{folder / name} is missing. {RESTORE}") from None
        if found != wanted:
            raise foreign(folder / name)


def foreign(path: Path) -> P5Error:
    return P5Error(f"{path} is not what this run wrote: it is cut short, edited or another run's. {RESTORE}")
