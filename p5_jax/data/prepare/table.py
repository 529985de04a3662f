"""A source's rows as a DuckDB table of text, which remembers where each row came from."""

import dataclasses
import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence

import pyarrow as pa

from p5_jax.data.columns import Format, key, match
from p5_jax.data.prepare.database import Database, literals, quoted
from p5_jax.data.prepare.files import MAX_ROW, TOO_LONG, BadInput
from p5_jax.data.prepare.values import present, trimmed
from p5_jax.errors import P5Error

MAX_COLUMNS = 1000
SAMPLE_ROWS = 2000
Lacks = Callable[[Sequence[str]], list[str]]  # a header -> the required fields that it lacks
Locate = Callable[[int], str]  # a row's number from 0 -> its file and line


class MissingColumn(BadInput):
    """A table's header lacks a required field."""


class NoRows(BadInput):
    """A table has no row that can be read."""


@dataclasses.dataclass
class Rows:
    """One file's rows, ready to be selected."""

    source: str  # SQL for a FROM clause
    cells: list[tuple[str, str]]  # each column's name, and SQL for its text
    locate: Locate
    typed: bool = False  # whether the format has lists of its own, which the cells spell as JSON
    sized: bool = True  # whether the reader has already held the rows to the size limit


@dataclasses.dataclass(frozen=True)
class Part:
    """The rows of a RawTable that came from one file."""

    label: str
    rowids: range
    keys: frozenset[str]  # of its columns
    locate: Locate
    typed: bool


@dataclasses.dataclass
class RawTable:
    """A table whose cells are trimmed text or NULL, and whose `rowid` counts rows in file order.

    A row keeps its `rowid` when others are dropped.
    """

    name: str
    label: str  # the file or folder, for messages
    header: list[str] = dataclasses.field(default_factory=list)
    dropped: Counter[str] = dataclasses.field(default_factory=Counter)  # cause -> rows
    stored: int = 0
    parts: list[Part] = dataclasses.field(default_factory=list)
    _cells: dict[str, str] = dataclasses.field(default_factory=dict)
    _samples: dict[str, list[str]] = dataclasses.field(default_factory=dict)

    def cell(self, column: str) -> str:
        """The SQL name of a column. A header's own text never becomes one."""
        return self._cells[key(column)]

    def where(self, row: int) -> str:
        part = next(part for part in self.parts if row in part.rowids)
        return part.locate(row - part.rowids.start)

    def sample(self, db: Database, column: str) -> list[str]:
        """Some of a column's values, from all over the table. It is empty only if the column is."""
        cell = self.cell(column)
        if cell not in self._samples:
            values, filled = f"SELECT {cell} FROM {self.name} WHERE", f"{present(cell)} IS NOT NULL"
            spread = f"if(hash(rowid) % {self.stored // SAMPLE_ROWS + 1} = 0, {filled}, false)"
            rows = db.rows(f"{values} {spread}") or db.rows(f"{values} {filled} LIMIT {SAMPLE_ROWS}")
            self._samples[cell] = [value for (value,) in rows if key(value[:100]) != key(column)]
        return self._samples[cell]

    def drop(self, db: Database, condition: str, cause: str) -> None:
        self.dropped[cause] += db.value(f"DELETE FROM {self.name} WHERE {condition}")

    def append(self, db: Database, rows: Rows, label: object) -> int:
        """Adds a file's rows and returns their number. Columns are matched by name; new ones are added."""
        names = [name for name, _ in rows.cells]
        if len(names) > MAX_COLUMNS:
            raise P5Error(f"{self.label} has {len(names):,} columns; the limit is {MAX_COLUMNS:,}.")
        if repeated := [name for name, count in Counter(map(key, names)).items() if count > 1]:
            raise P5Error(f"{self.label} has two columns named {repeated[0]}. Rename or remove one.")
        for name in names:
            if key(name) not in self._cells:
                add = "ALTER TABLE {} ADD {} VARCHAR" if self.header else "CREATE TABLE {} ({} VARCHAR)"
                self._cells[key(name)] = f"c{len(self.header)}"
                self.header.append(name.strip())
                db.run(add.format(self.name, self.cell(name)))
        cells = ", ".join(f"{sql} AS {self.cell(name)}" for name, sql in rows.cells)
        select = ", ".join(f"{trimmed(cell)} AS {cell}" for cell in map(self.cell, names))
        start = self.stored
        self.stored += db.value(
            f"INSERT INTO {self.name} BY NAME SELECT {select} FROM (SELECT {cells} FROM {rows.source})"
        )
        keys = frozenset(map(key, names))
        self.parts.append(Part(str(label), range(start, self.stored), keys, rows.locate, rows.typed))
        if not rows.sized:
            size = f"list_sum([{', '.join(f'strlen({self.cell(name)})' for name in names)}])"
            row = db.value(
                f"SELECT min(rowid) FROM {self.name} WHERE rowid >= {start} AND {size} > {MAX_ROW}"
            )
            if row is not None:
                raise P5Error(f"{self.where(row)}: {TOO_LONG}.")
        return self.stored - start


@dataclasses.dataclass
class Source:
    """Everything that was read: the log, its format, and any item and user tables."""

    log: RawTable
    format: Format
    sides: dict[str, list[RawTable]] = dataclasses.field(default_factory=lambda: {"item": [], "user": []})
    in_order: bool = False  # the rows are finished histories, not to be sorted or thinned of duplicates
    given: dict[str, str] = dataclasses.field(default_factory=dict)  # item or user -> table of own numbers


def mostly(pattern: str, values: Sequence[str]) -> bool:
    """Whether more than half of the values match a regular expression in full, in any case."""
    return 2 * sum(bool(re.fullmatch(pattern, value, re.I)) for value in values) > len(values)


def by_count(label: object) -> Locate:
    return lambda row: f"{label}, row {row + 1}"


def typed_rows(db: Database, source: str, label: object) -> Rows:
    """Rows with typed columns, spelt as a CSV file would spell them."""
    cells = []
    for name, kind, *_ in db.rows(f"DESCRIBE FROM {source}"):
        column = quoted(name)
        sql = f"{column}::VARCHAR"
        if kind in ("FLOAT", "DOUBLE"):  # pandas makes floats of whole numbers when one is missing
            sql = rf"if(isnan({column}), NULL, regexp_replace({sql}, '\.0$', ''))"
        elif kind == "BLOB":
            sql = f"coalesce(try(decode({column})), hex({column}))"
        elif kind.endswith("]") or kind.startswith(("STRUCT", "MAP")):
            sql = f"to_json({column})::VARCHAR"
        cells.append((name, sql))
    return Rows(source, cells, by_count(label), typed=True, sized=False)


def json_cells(db: Database, objects: str) -> tuple[str, list[tuple[str, str]]]:
    """The source and cells of `Rows` for a table whose column `json` holds objects."""
    names = db.rows(f"SELECT DISTINCT unnest(json_keys(json)) FROM {objects} ORDER BY 1")
    pointers = literals("/" + name.replace("~", "~0").replace("/", "~1") for (name,) in names)
    spellings: dict[str, tuple[str, list[str]]] = {}  # records may spell one key in several ways
    for number, (name,) in enumerate(names, 1):
        spellings.setdefault(key(name), (name, []))[1].append(f"cells[{number}]")
    source = (
        f"(SELECT *, json_extract_string(json, {pointers}) AS cells FROM {objects})" if names else objects
    )
    return source, [(name, f"coalesce({', '.join(places)})") for name, places in spellings.values()]


def from_arrow(db: Database, rows: pa.Table, label: object, table: RawTable | None = None) -> RawTable:
    """A new table of these rows, or `table` with them added."""
    table = table or RawTable(db.new_name(), str(label))
    db.connection.register("arrow_rows", rows)
    table.append(db, typed_rows(db, "arrow_rows", label), label)
    db.connection.unregister("arrow_rows")
    return table


def lacking(usual: Mapping[str, list[str]], named: Mapping[str, str], *required: str) -> Lacks:
    return lambda header: [field for field in required if field not in match(header, usual, named)]


def require(label: object, header: Sequence[str], lacks: Lacks) -> None:
    if missing := lacks(header):
        seen = ", ".join(repr(name[:30]) for name in header[:20])
        flags = " ".join(f"--column {field}=NAME" for field in missing)
        problem = f"{label} has no {' or '.join(missing)} column among {seen}."
        raise MissingColumn(
            problem,
            f"Pass {flags}; or --header if a log has no header line, or --separator for an unusual one.",
        )
