"""Streams a file of requests: JSON Lines, Parquet, or text with a free prompt on each line."""

import hashlib
import io
import itertools
import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import IO, Any

import pyarrow as pa
import pyarrow.parquet as pq

from p5_jax.errors import P5Error

Entry = tuple[int, Mapping[str, Any] | P5Error]  # a line's number from 1, and its request or its fault
_SUFFIXES = (".jsonl", ".ndjson", ".json", ".parquet", ".txt")
_LONGEST = 1 << 23  # characters in a line


class RequestFile:
    def __init__(self, path: Path) -> None:
        self._path, self._suffix = path, path.suffix.lower()
        if self._suffix not in _SUFFIXES:
            raise P5Error(
                f"{path} must be JSON Lines (.jsonl), Parquet (.parquet) or free prompts (.txt). "
                "For a log with a row for each event, use `p5 prepare --split none` and DATA_DIR."
            )
        digest = hashlib.sha256()
        with path.open("rb") as file:
            while part := file.read(1 << 20):
                digest.update(part)
        self.digest = digest.hexdigest()
        self.size = sum(1 for _ in self._raw())
        if all(isinstance(request, P5Error) for _, request in self.entries(0, self.size)):
            faults = (f" Line {number}: {fault}" for number, fault in self.entries(0, 1))
            raise P5Error(f"{path} holds no request that can be read.{''.join(faults)}")

    def entries(self, start: int, stop: int) -> Iterator[Entry]:
        """Those from `start` to `stop`, where empty lines do not count."""
        for number, raw in itertools.islice(self._raw(), start, stop):
            yield number, raw if isinstance(raw, dict) else self._parsed(raw)

    def _raw(self) -> Iterator[tuple[int, str | dict[str, Any]]]:
        with self._path.open("rb") as file:
            if self._suffix == ".parquet":
                try:
                    batches = pq.ParquetFile(file).iter_batches(1024)
                    yield from enumerate((row for batch in batches for row in batch.to_pylist()), 1)
                except pa.ArrowInvalid as error:
                    raise P5Error(f"Cannot read {self._path}: {error}") from None
                return
            with io.TextIOWrapper(file, "utf-8-sig") as text:
                yield from self._lines(text)

    def _lines(self, text: IO[str]) -> Iterator[tuple[int, str]]:
        try:
            for number, line in enumerate(iter(lambda: text.readline(_LONGEST), ""), 1):
                if len(line) == _LONGEST:
                    raise P5Error(f"{self._path}, line {number}, is longer than {_LONGEST >> 20} MiB.")
                if line := line.strip():
                    yield number, line
        except UnicodeDecodeError:
            raise P5Error(f"{self._path} is not text in UTF-8. Save it in that encoding.") from None

    def _parsed(self, line: str) -> Mapping[str, Any] | P5Error:
        try:
            found = {"inputs": line} if self._suffix == ".txt" else json.loads(line)
        except (ValueError, RecursionError) as error:
            return P5Error(f"This is not JSON, with one whole object on each line: {error}")
        return found if isinstance(found, dict) else P5Error("This is not a JSON object.")
