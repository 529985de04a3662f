"""Streams a file of requests: JSON Lines, Parquet, or text with a free prompt on each line."""

import hashlib
import itertools
import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from p5_jax.errors import P5Error

Entry = tuple[int, Mapping[str, Any] | P5Error]  # a line's number from 1, and its request or its fault
_SUFFIXES = (".jsonl", ".ndjson", ".json", ".parquet", ".txt")
_MOST_BYTES = 1 << 23  # in a line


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

    def _raw(self) -> Iterator[tuple[int, bytes | dict[str, Any]]]:
        with self._path.open("rb") as file:
            if self._suffix == ".parquet":
                try:
                    batches = pq.ParquetFile(file).iter_batches(1024)
                    yield from enumerate((row for batch in batches for row in batch.to_pylist()), 1)
                except pa.ArrowInvalid as error:
                    raise P5Error(f"Cannot read {self._path}: {error}") from None
                return
            for number, line in enumerate(iter(lambda: file.readline(_MOST_BYTES), b""), 1):
                if len(line) == _MOST_BYTES:
                    raise P5Error(f"{self._path}, line {number}, is longer than {_MOST_BYTES >> 20} MiB.")
                if line.strip(b"\xef\xbb\xbf \t\r\n"):
                    yield number, line

    def _parsed(self, line: bytes) -> Mapping[str, Any] | P5Error:
        try:
            text = line.decode("utf-8-sig").strip()
            found = {"inputs": text} if self._suffix == ".txt" else json.loads(text)
        except (ValueError, RecursionError) as error:
            return P5Error(f"This is not {'text' if self._suffix == '.txt' else 'JSON'} in UTF-8: {error}")
        return found if isinstance(found, dict) else P5Error("This is not a JSON object.")
