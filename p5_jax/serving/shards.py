"""A batch job's output files, named as T5X names them, and the marks that say a shard is finished."""

import collections
import json
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import IO, Any

import pyarrow as pa
import pyarrow.parquet as pq

from p5_jax.decoding.job import Line
from p5_jax.errors import P5Error, unknown
from p5_jax.paths import replacing

FORMATS = ("jsonl", "parquet")
MOST_SHARDS = 99_999
_MARK = ".COMPLETED"
_COUNTED = ("unknown_user", "unknown_items", "fallback", "error")
_TEXTS = pa.list_(pa.string())
COLUMNS = {
    **dict.fromkeys(
        ("id", "user_id", "item_id", "inputs", "prompt", "family", "fallback", "error"), pa.string()
    ),
    **{"line": pa.int64(), "items": _TEXTS, "scores": pa.list_(pa.float64()), "score": pa.float64()},
    **{
        "prediction": pa.string(),
        "probability": pa.float64(),
        "unknown_user": pa.bool_(),
        "unknown_items": _TEXTS,
        "quoted": pa.bool_(),
        "evidence": pa.list_(pa.struct({"item_id": pa.string(), "text": pa.string()})),
        **dict.fromkeys(("keywords", "without", "titled_items"), _TEXTS),
    },
}


class Shards:
    """`identity` is whatever settles the output. A shard is done only if it was written under the same."""

    def __init__(self, folder: Path, stem: str, form: str, count: int, identity: Mapping[str, Any]) -> None:
        if form not in FORMATS:
            raise unknown("output format", form, FORMATS)
        if not 1 <= count <= MOST_SHARDS:
            raise P5Error(f"NUM_SHARDS must be from 1 to {MOST_SHARDS:,}.")
        self.folder, self._name, self._form, self.count = folder, f"{stem}.{form}", form, count
        self._identity = json.loads(json.dumps(identity))

    def path(self, shard: int, suffix: str = "") -> Path:
        return self.folder / f"{self._name}-{shard:05d}-of-{self.count:05d}{suffix}"

    def finished(self, shard: int) -> dict[str, int] | None:
        """The shard's counts, if it is done."""
        stored = mark_of(self.path(shard)) if self.path(shard).exists() else {}
        return stored["counts"] if stored.get("job") == self._identity else None

    def write(
        self, shard: int, blocks: Iterable[list[Line]], columns: Mapping[str, pa.DataType]
    ) -> dict[str, int]:
        """Streams the blocks into the shard, and returns how many lines it has, in all and of each kind."""
        counts = collections.Counter(lines=0)

        def counted(block: list[Line]) -> list[Line]:
            counts.update(
                ["lines"] * len(block) + [name for line in block for name in _COUNTED if name in line]
            )
            counts.update("empty" for line in block if line.get("items") == [])
            return block

        self.path(shard, _MARK).unlink(missing_ok=True)
        with replacing(self.path(shard)) as file:
            if self._form == "parquet":
                _write_parquet(file, map(counted, blocks), pa.schema(columns))
            else:
                for block in map(counted, blocks):
                    file.write(
                        "".join(json.dumps(line, ensure_ascii=False) + "\n" for line in block).encode(
                            "utf-8", "backslashreplace"
                        )
                    )
        with replacing(self.path(shard, _MARK)) as file:
            file.write(json.dumps({"job": self._identity, "counts": counts}, indent=1).encode())
        self._remove_other_splits()
        return counts

    def _remove_other_splits(self) -> None:
        """Shards of this output under another count would repeat its lines to whoever reads the folder."""
        pattern = rf"{re.escape(self._name)}-\d{{5}}-of-(?!{self.count:05d})\d{{5}}({re.escape(_MARK)})?"
        for path in sorted(self.folder.iterdir(), reverse=True):
            if re.fullmatch(pattern, path.name):
                path.unlink(missing_ok=True)


def mark_of(shard: Path) -> dict[str, Any]:
    """The "job" and "counts" of a finished shard. T5X's marks are empty."""
    mark = shard.parent / (shard.name + _MARK)
    return json.loads(mark.read_text("utf-8") or "{}") if mark.exists() else {}


def _write_parquet(file: IO[bytes], blocks: Iterable[list[Line]], schema: pa.Schema) -> None:
    with pq.ParquetWriter(file, schema) as writer:
        for block in blocks:
            if "prediction" in schema.names and schema.field("prediction").type == pa.string():
                block = [
                    line | {"prediction": str(line["prediction"])} if "prediction" in line else line
                    for line in block
                ]
            writer.write_table(pa.Table.from_pylist(block, schema))
