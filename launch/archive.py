"""Packs the checkout as it is now, committed or not."""

import io
import os
import tarfile
import time
from collections.abc import Sequence
from pathlib import Path

from launch.shell import CHECKOUT, LaunchError, Shell

# The archive lists its own files. A worker removes the last list's, and so spares what runs have written.
UNPACK = "if [ -f .sent ]; then xargs -0 rm -f -- < .sent; fi && tar -xzf - --no-same-owner"


def pack(target: Path, also: Sequence[str]) -> None:
    """Every file that git does not ignore, and those under `also`."""
    listed = Shell().output(["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"])
    paths = {CHECKOUT / name for name in listed.split("\0") if name}
    for name in also:
        path = (CHECKOUT / name).resolve()
        if not path.exists() or CHECKOUT not in path.parents:
            raise LaunchError(f"--send {name} must be a file or folder inside {CHECKOUT}.")
        paths |= {path, *path.rglob("*")}
    names = sorted(str(path.relative_to(CHECKOUT)) for path in paths if path.is_file() or path.is_symlink())
    with tarfile.open(target, "w:gz", compresslevel=1) as archive:
        listing = b"\0".join(map(os.fsencode, names))
        entry = tarfile.TarInfo(".sent")
        entry.size, entry.mtime = len(listing), time.time()
        archive.addfile(entry, io.BytesIO(listing))
        for name in names:
            archive.add(CHECKOUT / name, name, recursive=False)
