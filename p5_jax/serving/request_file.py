"""Streams a file of requests: JSON Lines, Parquet, or text with a free prompt on each line."""

import hashlib
import itertools
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from p5_jax import jsonl
from p5_jax.errors import P5Error

Entry = tuple[int, Mapping[str, Any] | P5Error]  # a line's number from 1, and its request or its fault
_SUFFIXES = (".jsonl", ".ndjson", ".json", ".parquet", ".txt")


class RequestFile:
    """A file of requests, which is read again for each range of them."""

    def __init__(self, path: Path) -> None:
        self._path, self._suffix = path, path.suffix.lower()
        if self._suffix not in _SUFFIXES:
            raise P5Error(
                f"{path} must be JSON Lines (.jsonl), Parquet (.parquet) or free prompts (.txt). "
                "For a log with a row for each event, use `p5 prepare --split none` and DATA_DIR."
            )
        with path.open("rb") as file:
            self.digest = hashlib.file_digest(file, "sha256").hexdigest()
        self.size = sum(1 for _ in self._raw())
        if all(isinstance(request, P5Error) for _, request in self.entries(0, self.size)):
            faults = (f" Line {number}: {fault}" for number, fault in self.entries(0, 1))
            raise P5Error(f"{path} holds no request that can be read.{''.join(faults)}")

    def entries(self, start: int, stop: int) -> Iterator[Entry]:
        """Those from `start` to `stop`, where empty lines do not count."""
        for number, raw in itertools.islice(self._raw(), start, stop):
            yield number, raw if isinstance(raw, dict) else self._parsed(raw)

    def _raw(self) -> Iterator[tuple[int, str | dict[str, Any]]]:
        if self._suffix != ".parquet":
            yield from jsonl.numbered_lines(self._path)
            return
        with self._path.open("rb") as file:
            try:
                batches = pq.ParquetFile(file).iter_batches(1024)
                yield from enumerate((row for batch in batches for row in batch.to_pylist()), 1)
            except pa.ArrowInvalid as error:
                raise P5Error(f"Cannot read {self._path}: {error}") from None

    def _parsed(self, line: str) -> Mapping[str, Any] | P5Error:
        try:
            return {"inputs": line} if self._suffix == ".txt" else jsonl.parse_object(line)
        except P5Error as error:
            return error
