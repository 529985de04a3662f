"""Writes that happen whole or not at all."""

import contextlib
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from p5_jax.errors import P5Error


def as_path(path: str | Path) -> Path:
    return Path(path)


def check_free(path: Path) -> None:
    if path.exists() and (not path.is_dir() or any(path.iterdir())):
        raise P5Error(f"{path} already exists and is not an empty folder. Choose another, or remove it.")


@contextlib.contextmanager
def _beside(path: Path) -> Iterator[Path]:
    """A path in a scratch folder, moved to `path` if the block ends well."""
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=f".{path.name[:100]}.partial-", dir=path.parent) as scratch:
        yield (partial := Path(scratch) / "partial")
        partial.replace(path)  # fails if something filled a folder there meanwhile


@contextlib.contextmanager
def new_folder(path: Path) -> Iterator[Path]:
    """A folder that becomes `path`. Anything else put in its parent is scratch, and always goes."""
    check_free(path)
    with _beside(path) as folder:
        folder.mkdir()
        yield folder


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    with _beside(path) as partial, partial.open("wb") as file:
        yield file
