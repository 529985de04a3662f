"""Prepares a data set from files or from tables in memory."""

import os
import tempfile
from pathlib import Path
from typing import Any, Protocol

import pyarrow as pa
import pyarrow.parquet as pq

from p5_jax.data import prepare as files
from p5_jax.data.summary import Summary
from p5_jax.errors import P5Error


class Table(Protocol):
    """A pandas, Polars or Arrow table."""

    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any: ...


def prepare(
    source: str | Path | Table,
    out: str | Path,
    *,
    items: str | Path | Table | None = None,
    users: str | Path | Table | None = None,
    min_count: int = 0,
    split: str | None = None,
    **settings: Any,
) -> Summary:
    """As `p5 prepare`. `settings` are its other flags: the fields of data/options.py."""
    with tempfile.TemporaryDirectory(prefix="p5-") as scratch:
        given = {"log": source, "items": items, "users": users}
        log, items, users = (_stored(x, Path(scratch) / f"{name}.parquet") for name, x in given.items())
        return files.prepare(log, out, items=items, users=users, min_count=min_count, split=split, **settings)


def _stored(source: Any, file: Path) -> Any:
    """A table goes through Parquet, so that it is read exactly as a file would be."""
    if source is None or isinstance(source, str | os.PathLike):
        return source
    if not hasattr(source, "__arrow_c_stream__"):
        raise P5Error(f"The {file.stem} must be a path, or a pandas, Polars or Arrow table.")
    try:
        table = pa.table(source)
    except (pa.ArrowInvalid, pa.ArrowTypeError) as error:
        raise P5Error(f"Cannot read the {file.stem}: {error}. Give each column one type.") from None
    pq.write_table(
        table.select([name for name in table.column_names if not name.startswith("__index_level_")]), file
    )
    return file
