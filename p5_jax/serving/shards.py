"""A batch job's output files, named as T5X names them, and the marks that say a shard is finished."""

import collections
import json
import logging
import math
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import IO, Any, Literal

import pyarrow as pa
import pyarrow.parquet as pq
from tqdm import tqdm

from p5_jax.answers.kind import Line
from p5_jax.paths import replacing
from p5_jax.serving.inputs import JobInput

_log = logging.getLogger(__name__)
Format = Literal["jsonl", "parquet"]
MOST_SHARDS = 99_999
_MARK = ".COMPLETED"
_MOST_BLOCK, _LEAST_BLOCKS = 4096, 16
_COUNTED = {
    "unknown_user": "name a user that the data lacks",
    "unknown_items": "name items that the data lacks",
    "fallback": "have no known history and got the most popular items",
    "empty": "list no item, since HIDE_SEEN, the filters or the candidates leave none",
    "error": "could not be answered, and say why",
}


class Shards:
    """One job's files. A shard is done only if it was written under the same `identity`."""

    def __init__(
        self, folder: Path, stem: str, form: Format, count: int, identity: Mapping[str, Any]
    ) -> None:
        self.folder, self._name, self._form, self.count = folder, f"{stem}.{form}", form, count
        self._identity = json.loads(json.dumps(identity))

    def path(self, shard: int, suffix: str = "") -> Path:
        return self.folder / f"{self._name}-{shard:05d}-of-{self.count:05d}{suffix}"

    def write(self, shard: int, source: JobInput) -> Path:
        """Unless it is finished already."""
        # Blocks do not depend on the number of shards, so neither does any batch, or any digit of a score.
        block = max(1, min(math.ceil(source.size / _LEAST_BLOCKS), _MOST_BLOCK))
        blocks, path = math.ceil(source.size / block), self.path(shard)
        start, stop = (min(source.size, edge * blocks // self.count * block) for edge in (shard, shard + 1))
        if path.exists() and (mark := mark_of(path)).get("job") == self._identity:
            _log.info(f"{path.name} is finished already.")
            counts = mark["counts"]
        else:
            total = math.ceil((stop - start) / block)
            shown = tqdm(source.blocks(start, stop, block), total=total, unit="block", disable=None)
            counts = self._write(shard, shown, source.columns)
        for name, text in _COUNTED.items():
            if counts.get(name):
                _log.warning(f"{path.name}: {counts[name]:,} of {counts['lines']:,} lines {text}.")
        return path

    def _write(
        self, shard: int, blocks: Iterable[list[Line]], columns: Mapping[str, pa.DataType]
    ) -> dict[str, int]:
        """Streams the blocks into the shard, and returns how many lines it has, in all and of each kind."""
        counts = collections.Counter(lines=0)

        def counted(block: list[Line]) -> list[Line]:
            counts["lines"] += len(block)
            counts.update(name for line in block for name in _COUNTED if name in line)
            counts.update("empty" for line in block if line.get("items") == [])
            return block

        self.path(shard, _MARK).unlink(missing_ok=True)
        with replacing(self.path(shard)) as file:
            if self._form == "parquet":
                _write_parquet(file, map(counted, blocks), pa.schema(columns))
            else:
                for block in map(counted, blocks):
                    text = "".join(json.dumps(line, ensure_ascii=False) + "\n" for line in block)
                    file.write(text.encode("utf-8", "backslashreplace"))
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
                block = [x | {"prediction": str(x["prediction"])} if "prediction" in x else x for x in block]
            writer.write_table(pa.Table.from_pylist(block, schema))
