"""Writing a data set's tables, with a hash of their contents."""

import hashlib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq


def write_table(batches: pa.RecordBatchReader, path: Path) -> bytes:
    """Writes a Parquet file and returns a hash of its cells, whatever the batch sizes and encodings."""
    zoned = pa.timestamp("ns", "UTC")
    schema = pa.schema(x.with_type(zoned) if x.name == "timestamp" else x for x in batches.schema)
    hashes = {name: (hashlib.sha256(name.encode()), hashlib.sha256()) for name in schema.names}
    # Dictionaries and statistics cost more time than they save for files that are always read whole.
    settings = {"compression": "zstd", "use_dictionary": ["split", "rating"], "write_statistics": False}
    with pq.ParquetWriter(path, schema, **settings) as writer, ThreadPoolExecutor(1) as pool:
        for batch in batches:
            written = pool.submit(writer.write_batch, batch.cast(schema))
            for name, (of_sizes, of_values) in hashes.items():
                sizes, cells = _contents(batch[name])
                of_sizes.update(sizes)
                of_values.update(cells)
            written.result()
    return b"".join(part.digest() for pair in hashes.values() for part in pair)


def _contents(column: pa.Array) -> tuple[bytes, bytes]:
    """Each cell's size, or a mark if it is null, and the cells end to end."""
    cells = column.drop_null()
    if pa.types.is_string(column.type):
        whole = pa.ListArray.from_arrays([0, len(cells)], cells.cast(pa.binary()))
        return _bytes(pc.binary_length(column).fill_null(-1)), pc.binary_join(whole, b"")[0].as_py()
    if pa.types.is_list(column.type):
        return _bytes(pc.list_value_length(column).fill_null(-1)), _bytes(cells.flatten())
    return _bytes(column.is_valid()), _bytes(cells)


def _bytes(numbers: pa.Array) -> bytes:
    return np.asarray(numbers).tobytes()
