"""Paths on a disk or in a bucket, and writes that happen whole or not at all."""

import contextlib
import fcntl
import glob
import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO, cast

from p5_jax import bucket
from p5_jax.errors import P5Error
from p5_jax.offline import allow_cloud_credentials

_CLAIM = ".claim"  # in a scratch folder; locked while its process lives
_UPLOADING = ".uploading"  # in a bucket's folder; names the file that will complete it


def as_path(path: str | Path) -> Path:
    """A gs:// path is etils.epath's, which has most of Path's methods but means nothing to open()."""
    # Otherwise epath loads TensorFlow to reach a bucket. It decides at its first use, which may be Orbax's.
    os.environ.setdefault("EPATH_USE_TF", "0")
    scheme = re.match(r"(\w+)://", os.fspath(path))
    if not scheme:
        return Path(path)
    if scheme[1] != "gs":
        raise P5Error(f"{path} is neither a local path nor a gs:// one.")
    allow_cloud_credentials()
    os.environ.setdefault("GCSFS_NO_TELEMETRY", "1")
    import fsspec
    from etils import epath

    # Other processes write there too, so a remembered listing would be wrong.
    fsspec.config.conf.setdefault("gcs", {}).setdefault("use_listings_cache", False)
    return cast(Path, epath.Path(path))


def in_bucket(path: Path) -> bool:
    return os.fspath(path).startswith("gs://")


def resolved(path: Path) -> Path:
    return path if in_bucket(path) else path.resolve()


def check_free(path: Path) -> None:
    if path.exists() and (not path.is_dir() or any(path.iterdir())) and not _half_uploaded(path):
        raise P5Error(f"{path} already exists and is not an empty folder. Choose another, or remove it.")


@contextlib.contextmanager
def new_folder(path: Path) -> Iterator[Path]:
    """A local folder that becomes `path`. Anything else put in its parent is scratch, and always goes."""
    check_free(path)
    with _staged(path) as folder:
        folder.mkdir()
        yield folder
        check_free(path)


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    with _staged(path) as partial, partial.open("wb") as file:
        yield file


def copy(source: Path, target: Path) -> None:
    """Copies a file, which may be in a bucket, to a disk."""
    with source.open("rb") as original, target.open("wb") as file:
        shutil.copyfileobj(original, file, 1 << 22)


@contextlib.contextmanager
def _staged(path: Path) -> Iterator[Path]:
    """A path in a scratch folder, moved to `path` if the block ends well."""
    if in_bucket(path):
        with tempfile.TemporaryDirectory(prefix="p5-") as scratch:
            yield (partial := Path(scratch) / "partial")
            (_upload if partial.is_dir() else bucket.upload)(partial, path)
        return
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    prefix = f".{path.name[:100]}.partial-"
    for left in path.parent.glob(f"{glob.escape(prefix)}*"):
        with contextlib.suppress(OSError), file_lock(left / _CLAIM) as abandoned:
            if abandoned:  # by a process that was killed
                shutil.rmtree(left)
    with (
        tempfile.TemporaryDirectory(prefix=prefix, dir=path.parent) as scratch,
        file_lock(Path(scratch, _CLAIM)),
    ):
        yield (partial := Path(scratch) / "partial")
        partial.replace(path)  # fails if something filled a folder there meanwhile


@contextlib.contextmanager
def file_lock(path: Path) -> Iterator[bool | None]:
    """Whether this process got the kernel's lock, which ends with it. None on a file system that has none."""
    with path.open("w") as file:
        held: bool | None = True
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            held = False if isinstance(error, BlockingIOError) else None
        yield held


def _upload(folder: Path, target: Path) -> None:
    """A bucket cannot rename a folder. Readers know ours by the JSON at their top, so that goes last."""
    files = [file.relative_to(folder) for file in folder.rglob("*") if file.is_file()]
    files.sort(key=lambda file: (len(file.parts) == 1 and file.suffix == ".json", file))
    if files:
        target.mkdir(parents=True, exist_ok=True)
        bucket.write(target / _UPLOADING, str(files[-1]))
        for file in files:
            (target / file).parent.mkdir(parents=True, exist_ok=True)
            bucket.upload(folder / file, target / file)
        (target / _UPLOADING).unlink()


def _half_uploaded(path: Path) -> bool:
    mark = path / _UPLOADING
    return in_bucket(path) and mark.exists() and not (path / mark.read_text("utf-8")).exists()
