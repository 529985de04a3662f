"""The DuckDB database in which `prepare` works, and the quoting of users' text for its SQL."""

import glob
import itertools
import os
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import duckdb
import pyarrow as pa

from p5_jax.data.prepare.dialects import Dialects
from p5_jax.data.prepare.files import BadInput
from p5_jax.data.prepare.options import Options
from p5_jax.errors import P5Error

BATCH_ROWS = 1 << 17


def literal(text: object) -> str:
    """Text as an SQL string, whatever it holds."""
    return "'" + str(text).replace("'", "''") + "'"


def literals(texts: Iterable[object]) -> str:
    """Texts as an SQL list, which `IN` takes even if it is empty."""
    return f"[{', '.join(map(literal, texts))}]::VARCHAR[]"


def file_literal(path: Path) -> str:
    """A path as an SQL string. DuckDB would take `[`, `*` and `?` in it for a pattern."""
    return literal(glob.escape(str(path)))


def quoted(name: str) -> str:
    """A name as an SQL identifier, whatever it holds."""
    return '"' + name.replace('"', '""') + '"'


class Database:
    """One run's tables, options and notes. Tables spill to the scratch folder once they outgrow memory."""

    def __init__(self, scratch: Path, options: Options) -> None:
        self.options = options
        self.copy = scratch / "part"  # the plain copy of the file being read
        self.notes: list[str] = []
        self.dialects = Dialects(options)
        self._names = itertools.count()
        self.connection = duckdb.connect(
            config={
                "autoinstall_known_extensions": False,
                "autoload_known_extensions": False,
                "temp_directory": str(scratch / "spill"),
                "memory_limit": f"{options.memory_gb * 1000:.0f}MB",
                # Each thread needs working memory of its own, which cannot spill.
                "threads": max(1, min(os.process_cpu_count() or 1, int(options.memory_gb * 2))),
            }
        )
        self.run("SET TimeZone = 'UTC'; SET Calendar = 'gregorian'; SET enable_progress_bar = false")

    def __enter__(self) -> "Database":
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        """Closes the connection, and turns DuckDB's errors into the ones that users should see."""
        self.connection.close()
        if isinstance(error, duckdb.OutOfMemoryException):
            raise P5Error(
                f"{self.options.memory_gb} GB of memory is not enough. Raise --memory-gb."
            ) from None
        if isinstance(error, duckdb.IOException | duckdb.InvalidInputException):
            raise P5Error(str(error).splitlines()[0]) from None
        if isinstance(error, RuntimeError) and "Query interrupted" in str(error):  # DuckDB's word for Ctrl-C
            raise KeyboardInterrupt from None

    def run(self, sql: str) -> None:
        self.connection.execute(sql)

    def rows(self, sql: str) -> list[tuple[Any, ...]]:
        return self.connection.execute(sql).fetchall()

    def value(self, sql: str) -> Any:
        """The first cell of the result, or None if it has no rows."""
        rows = self.rows(sql)
        return rows[0][0] if rows else None

    def batches(self, sql: str, size: int = BATCH_ROWS) -> pa.RecordBatchReader:
        return self.connection.sql(sql).to_arrow_reader(size)

    def blocks(self, sql: str) -> Iterator[list[tuple[Any, ...]]]:
        """Streams a result while other statements run."""
        with self.connection.cursor() as cursor:
            cursor.execute(sql)
            while rows := cursor.fetchmany(10_000):
                yield rows

    def store(self, name: str, table: pa.Table) -> None:
        self.connection.from_arrow(table).create(name)

    def columns(self, table: str) -> list[str]:
        return self.connection.table(table).columns

    def new_name(self) -> str:
        return f"t{next(self._names)}"

    def reject(self, dropped: Counter[str], where: str, problem: str, count: int = 1) -> None:
        """Stops at a malformed row, or counts it and those like it if the user asked to skip them."""
        if not self.options.skip_bad_rows:
            raise BadInput(f"{where}: {problem}.", "Mend the row, or pass --skip-bad-rows.")
        if not dropped["malformed"]:
            self.notes.append(f"Skipped malformed rows, such as {where}: {problem}.")
        dropped["malformed"] += count
