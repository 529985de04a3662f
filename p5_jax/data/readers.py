"""CSV, JSON Lines and Parquet files as DuckDB tables of text, in file order."""

import ast
import csv
import dataclasses
import glob
import itertools
import json
import shutil
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from urllib.parse import unquote

import duckdb
import pyarrow as pa

from p5_jax.data import files
from p5_jax.data.columns import key
from p5_jax.data.workspace import Workspace, literal, quoted
from p5_jax.errors import P5Error

HEADER_LINES = 50  # how far down a header is looked for
MAX_COLUMNS = 1000
_SEPARATORS = (",", "\t", ";", "|")
_HEADERLESS = {  # the older MovieLens releases
    "ratings.dat": ("::", "userId movieId rating timestamp"),
    "movies.dat": ("::", "movieId title genres"),
    "users.dat": ("::", "userId gender age occupation zip"),
    "u.data": ("\t", "userId movieId rating timestamp"),
}
Lacks = Callable[[Sequence[str]], list[str]]  # the required fields that a header lacks
Locate = Callable[[int], str]  # a row's number -> its file and line


@dataclasses.dataclass
class Table:
    """A table whose cells are trimmed text or NULL, and whose `rowid` counts rows in file order."""

    name: str
    label: str  # the file or folder, for messages
    header: list[str] = dataclasses.field(default_factory=list)
    dropped: Counter[str] = dataclasses.field(default_factory=Counter)
    stored: int = 0
    _parts: list[tuple[int, Locate]] = dataclasses.field(default_factory=list)

    def cell(self, column: str) -> str:
        """The SQL name of a column. A header's own text never becomes one."""
        return f"c{[key(name) for name in self.header].index(key(column))}"

    def where(self, row: int) -> str:
        start, locate = next(part for part in reversed(self._parts) if part[0] <= row)
        return locate(row - start)

    def append(self, ws: Workspace, cells: Sequence[tuple[str, str]], source: str, locate: Locate) -> None:
        """Adds the rows of `source`, given each column's name and SQL."""
        if len(cells) > MAX_COLUMNS:
            raise P5Error(f"{self.label} has {len(cells):,} columns; the limit is {MAX_COLUMNS:,}.")
        if repeated := [name for name, n in Counter(key(name) for name, _ in cells).items() if n > 1]:
            raise P5Error(f"{self.label} has two columns named {repeated[0]}. Rename or remove one.")
        for name, _ in cells:
            if key(name) not in map(key, self.header):
                add = (
                    "ALTER TABLE {} ADD COLUMN {} VARCHAR" if self.header else "CREATE TABLE {} ({} VARCHAR)"
                )
                self.header.append(name.strip())
                ws.run(add.format(self.name, self.cell(name)))
        select = ", ".join(f"nullif(trim({sql}), '') AS {self.cell(name)}" for name, sql in cells)
        self._parts.append((self.stored, locate))
        self.stored += ws.value(f"INSERT INTO {self.name} BY NAME SELECT {select} FROM {source}")


def from_arrow(ws: Workspace, rows: pa.Table | pa.RecordBatchReader, label: str) -> Table:
    table = Table(ws.new_name(), label)
    ws.db.register("arrow_rows", rows)
    table.append(ws, _typed_cells(ws, "arrow_rows"), "arrow_rows", _by_count(label))
    ws.db.unregister("arrow_rows")
    return table


def read(ws: Workspace, path: Path, lacks: Lacks, header: Sequence[str] = ()) -> Table:
    """Reads a file or a folder of parts. `header` names the columns of CSV files that have none."""
    table = Table(ws.new_name(), str(path))
    paths = files.parts(path, ws.notes)
    for file in paths:
        part = _Part(ws, file, table.dropped)
        try:
            cells, source, locate = part.open(lacks, header)
            # In a partitioned folder (day=2024-01-31/part-0.parquet) the folder names are columns.
            steps = [step.split("=", 1) for step in file.relative_to(path).parts[:-1] if "=" in step]
            own = {key(name) for name, _ in cells}
            if cells:
                cells += [(name, literal(unquote(text))) for name, text in steps if key(name) not in own]
                _require(file, [name for name, _ in cells], lacks)
                table.append(ws, cells, source, locate)
            part.close()
        except (duckdb.InvalidInputException, duckdb.IOException, duckdb.ConversionException) as error:
            cause = str(error).splitlines()[0].replace(str(part.copy), str(file))
            raise P5Error(f"Cannot read {file}: {cause}") from None
    if not table.stored:
        raise P5Error(f"{path} has no rows{' that can be read' if table.dropped['malformed'] else ''}.")
    return table


def _require(path: Path, header: Sequence[str], lacks: Lacks) -> None:
    if missing := lacks(header):
        seen = ", ".join(repr(name[:30]) for name in header[:20])
        flags = " ".join(f"--column {field}=NAME" for field in missing)
        raise P5Error(
            f"{path} has no {' or '.join(missing)} column among {seen}. "
            f"Pass {flags}, or --header if a log has no header line."
        )


def _by_count(label: object) -> Locate:
    return lambda row: f"{label}, row {row + 1}"


def _typed_cells(ws: Workspace, source: str) -> list[tuple[str, str]]:
    """Typed columns, spelt as a CSV file would spell them."""
    cells = []
    for name, kind, *_ in ws.rows(f"DESCRIBE FROM {source}"):
        column = quoted(name)
        sql = f"{column}::VARCHAR"
        if kind in ("FLOAT", "DOUBLE"):  # pandas makes floats of whole numbers when one is missing
            sql = f"if(isnan({column}), NULL, regexp_replace({sql}, '\\.0$', ''))"
        elif kind == "BLOB":
            sql = f"coalesce(try(decode({column})), hex({column}))"
        elif kind.endswith("]") or kind.startswith(("STRUCT", "MAP")):
            sql = f"to_json({column})::VARCHAR"
        cells.append((name, sql))
    return cells


Opened = tuple[list[tuple[str, str]], str, Locate]  # cells, the SQL they come from, and where rows are


class _Part:
    """One file. DuckDB reads a plain UTF-8 copy, so compression, encoding and line ends are settled once."""

    def __init__(self, ws: Workspace, path: Path, dropped: Counter[str]) -> None:
        self.ws, self.path, self.dropped = ws, path, dropped
        self.copy = ws.scratch / "part"
        self.name = files.plain_name(path)
        self.top = 0  # lines above the first row of a CSV file
        self.separator = ""
        self.width = 0

    def open(self, lacks: Lacks, header: Sequence[str]) -> Opened:
        if self.name.suffix in files.PARQUET:
            return self._parquet()
        head = list(itertools.islice(self._lines(), HEADER_LINES))
        if not head:
            return [], "", _by_count(self.path)
        start = head[0][1].lstrip()
        if start.startswith("{") or (start.startswith("[") and self.name.suffix == ".json"):
            return self._json(start)
        return self._csv(head, lacks, header)

    def close(self) -> None:
        if self.separator:
            self._csv_rejects()
        self.ws.run(
            "DROP TABLE IF EXISTS objects; DROP TABLE IF EXISTS reject_errors; DROP TABLE IF EXISTS reject_scans"
        )
        self.copy.unlink(missing_ok=True)

    def _lines(self) -> Iterator[tuple[int, str]]:
        return files.numbered_lines(self.path, self.ws.options.encoding)

    def _at(self, line: int) -> str:
        return f"{self.path}, line {line}"

    def _write_copy(self, skip: int = 0) -> str:
        with self.copy.open("wb") as out:
            for block in files.utf8_blocks(self.path, self.ws.options.encoding):
                pieces = block.split(b"\n", skip)
                skip -= len(pieces) - 1
                out.write(b"" if skip else pieces[-1])
        return _file(self.copy)

    def _parquet(self) -> Opened:
        path = self.path.resolve()
        if self.name.name != self.path.name.lower():
            with files.open_bytes(self.path) as stream, self.copy.open("wb") as out:
                shutil.copyfileobj(stream, out)
            path = self.copy
        source = f"read_parquet({_file(path)}, hive_partitioning = false)"
        return _typed_cells(self.ws, source), source, _by_count(self.path)

    def _json(self, start: str) -> Opened:
        ws, array = self.ws, start.startswith("[")

        def by_line(row: int) -> str:
            return self._at(next(itertools.islice(self._lines(), row, None))[0])

        if start.startswith("{'"):  # Amazon 2014 metadata
            with self.copy.open("w", encoding="utf-8") as out:
                out.writelines(_literal_as_json(line) + "\n" for _, line in self._lines())
        else:
            self._write_copy()
        form = "format = 'array'" if array else "format = 'newline_delimited', ignore_errors = true"
        ws.run(f"""CREATE TABLE objects AS FROM read_json_objects({_file(self.copy)}, {form},
                   hive_partitioning = false, maximum_object_size = {files.MAX_ROW})""")
        locate = _by_count(self.path) if array else by_line
        sound = "coalesce(starts_with(json, '{'), false)"
        [(count, first)] = ws.rows(f"SELECT count(*), min(rowid) FROM objects WHERE NOT {sound}")
        if count:
            ws.reject(self.dropped, locate(first), "the line is not one whole JSON object", count)
        keys = f"SELECT DISTINCT unnest(json_keys(json)) FROM objects WHERE {sound} ORDER BY 1"
        names = [name for (name,) in ws.rows(keys)]
        pointers = ", ".join(literal("/" + name.replace("~", "~0").replace("/", "~1")) for name in names)
        source = f"(SELECT json_extract_string(json, [{pointers}]) AS cells FROM objects WHERE {sound})"
        # Records may spell one key in several ways.
        spellings: dict[str, list[int]] = {}
        for index, name in enumerate(names):
            spellings.setdefault(key(name), []).append(index)
        cells = [
            (names[same[0]], f"coalesce({', '.join(f'cells[{index + 1}]' for index in same)})")
            for same in spellings.values()
        ]
        return cells, source, _by_count(f"{self.path}, less its bad lines") if count else locate

    def _csv(self, head: list[tuple[int, str]], lacks: Lacks, header: Sequence[str]) -> Opened:
        names = list(header)
        if names:
            self.separator = max(("::", *_SEPARATORS), key=lambda s: len(_split(head[0][1], s)) == len(names))
        elif self.name.name in _HEADERLESS:
            self.separator, names = _HEADERLESS[self.name.name][0], _HEADERLESS[self.name.name][1].split()
        else:
            self.top, self.separator, names = _find_header(head, lacks)
            if above := sum(number < self.top for number, _ in head):
                self.ws.notes.append(f"Passed over {above} line(s) above the header of {self.path}.")
        self.width = len(names)
        quote = literal('"' if self._has_quotes() else "")
        types = ", ".join(f"'f{i}': 'VARCHAR'" for i in range(self.width))
        source = f"""read_csv({self._write_copy(self.top)}, auto_detect = false, header = false,
            columns = {{{types}}}, delim = {literal(self.separator)}, quote = {quote}, escape = {quote},
            new_line = '\\n', hive_partitioning = false, store_rejects = true,
            max_line_size = {files.MAX_ROW}, buffer_size = {2 * files.MAX_ROW})"""
        cells = [(name.strip() or f"column_{i + 1}", f"f{i}") for i, name in enumerate(names)]
        return cells, source, self._csv_line

    def _has_quotes(self) -> bool:
        atomic = self.name.suffix in (".inter", ".item", ".user")
        return self.ws.options.quotes and self.separator != "::" and not atomic

    def _csv_line(self, row: int) -> str:
        """Walks to a row, since quoted line breaks and blank lines part a row's number from its line's."""
        blocks = files.utf8_blocks(self.path, self.ws.options.encoding)
        lines = (line.decode() for block in blocks for line in block.splitlines(keepends=True))
        body = (line.replace(self.separator, "\x1f") for line in itertools.islice(lines, self.top, None))
        quoting = csv.QUOTE_MINIMAL if self._has_quotes() else csv.QUOTE_NONE
        reader, line = csv.reader(body, delimiter="\x1f", quoting=quoting, skipinitialspace=True), 0
        for cells in reader:
            row -= len(cells) >= self.width and not any(cells[self.width :])
            if row < 0:
                break
            line = reader.line_num
        return self._at(self.top + line + 1)

    def _csv_rejects(self) -> None:
        rejects = self.ws.rows("""SELECT line_byte_position, min(error_type::VARCHAR), any_value(csv_line)
                                  FROM reject_errors GROUP BY 1 ORDER BY 1""")
        bad = [reject for reject in rejects if reject[2].replace(self.separator, "").strip()]
        self.dropped["empty"] += len(rejects) - len(bad)
        # An open quote swallows the lines after it, so skipping its row would lose sound ones uncounted.
        runaway = [r for r in bad if r[1] in ("UNQUOTED VALUE", "LINE SIZE OVER MAXIMUM")]
        for position, kind, text in (runaway or bad)[:1]:
            with self.copy.open("rb") as stream:
                before = stream.read(max(position - 1, 0)).count(b"\n")
            where = self._at(self.top + before + 1 + len(text) - len(text.lstrip("\n")))
            if runaway:
                raise P5Error(
                    f"{where}: a quoted field does not close at its end, or {files.TOO_LONG}. "
                    "Mend the row, or pass --no-quotes if quotes are plain text in this file."
                )
            problem = (
                f"the row has {'fewer' if kind == 'MISSING COLUMNS' else 'more'} than {self.width} fields"
            )
            self.ws.reject(self.dropped, where, problem, len(bad))


csv.field_size_limit(max(csv.field_size_limit(), files.MAX_ROW))


def _file(path: Path) -> str:
    """A path for DuckDB, which would take `[`, `*` and `?` for a pattern."""
    return literal(glob.escape(str(path)))


def _split(line: str, separator: str) -> list[str]:
    if len(separator) > 1:
        return line.split(separator)
    return next(csv.reader([line], delimiter=separator, skipinitialspace=True))


def _find_header(head: list[tuple[int, str]], lacks: Lacks) -> tuple[int, str, list[str]]:
    """The first line that names the required columns; failing that, the likeliest one, to be refused."""
    readings = [(number, s, _split(line, s)) for number, line in head for s in _SEPARATORS]
    for number, separator, names in readings:
        if sum(bool(name.strip()) for name in names) > 1 and not lacks(names):
            return number, separator, names
    return max(readings, key=lambda reading: sum(bool(name.strip()) for name in reading[2]))


def _literal_as_json(line: str) -> str:
    """A Python literal as JSON, or `null` if it is anything else. Nothing in it is run."""
    try:
        return json.dumps(ast.literal_eval(line.strip()))
    except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
        return "null"
