"""What etils.epath cannot do in a bucket: writes that are whole or absent, and writes on a condition.

A file that epath opens for writing is committed when it is closed, even after an exception.
"""

import os
from pathlib import Path
from typing import Any

ABSENT = 0  # the generation of an object that does not exist


def upload(source: Path, target: Path) -> None:
    _files().put_file(os.fspath(source), os.fspath(target))


def read(path: Path) -> tuple[int, str]:
    """An object's generation, and its text as of then or later."""
    try:
        return int(_files().info(os.fspath(path))["generation"]), _files().cat_file(os.fspath(path)).decode()
    except FileNotFoundError:
        return ABSENT, ""


def write(path: Path, text: str, generation: int | None = None) -> bool:
    """False, with nothing written, if a generation is given and the object has another."""
    from gcsfs.retry import GenerationMismatchError

    try:
        _files().pipe_file(os.fspath(path), text.encode(), if_generation_match=generation)
    except (FileExistsError, GenerationMismatchError):
        return False
    return True


def delete(path: Path, generation: int) -> None:
    """Raises FileExistsError if the object has another generation."""
    name, key, _ = _files().split_path(os.fspath(path))
    _files().call("DELETE", "b/{}/o/{}", name, key, ifGenerationMatch=generation)


def _files() -> Any:
    import fsspec

    return fsspec.filesystem("gcs", finalize_on_close=True)  # as epath asks, so that the two share a client
