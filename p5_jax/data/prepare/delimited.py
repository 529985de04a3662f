"""CSV and its kin: finding the header and separator, and naming the line of a bad row."""

import contextlib
import csv
import io
import itertools
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import duckdb

from p5_jax.data.prepare import files
from p5_jax.data.prepare.database import Database, file_literal, literal
from p5_jax.data.prepare.dialects import Dialect
from p5_jax.data.prepare.table import Lacks, Rows
from p5_jax.errors import P5Error

Lines = list[tuple[int, str]]
_MARK = "\x1f"  # stands for the separator in Python's reader, which takes no `::`
_SEPARATORS = (",", "\t", ";", "|")
_GENRES = (
    "unknown Action Adventure Animation Children's Comedy Crime Documentary Drama Fantasy Film-Noir Horror "
    "Musical Mystery Romance Sci-Fi Thriller War Western"
)
_HEADERLESS = {  # the older MovieLens releases
    "ratings.dat": ("::", ["userId", "movieId", "rating", "timestamp"]),
    "movies.dat": ("::", ["movieId", "title", "genres"]),
    "users.dat": ("::", ["userId", "gender", "age", "occupation", "zip"]),
    "u.data": ("\t", ["userId", "movieId", "rating", "timestamp"]),
    "u.item": ("|", ["movieId", "title", "release_date", "video_release_date", "url", *_GENRES.split()]),
}
_INSPECTED = 1000  # rows of several lines that are enough to tell whether quotes are stray


@contextlib.contextmanager
def _long_fields() -> Iterator[None]:
    """Python's limit on a field's size is the whole process's, so it is raised only for a while."""
    previous = csv.field_size_limit(files.MAX_ROW)
    try:
        yield
    finally:
        csv.field_size_limit(previous)


class Delimited:
    """A reader of one CSV file. `head` is its first lines that are not blank."""

    def __init__(self, db: Database, path: Path, dialect: Dialect, head: Lines, lacks: Lacks) -> None:
        self.db, self.path, self.dialect = db, path, dialect
        self.top = 0  # lines above the first row
        name = files.plain_name(path).name
        separators = [dialect.separator] if dialect.separator else _SEPARATORS
        if dialect.header:
            self.names = list(dialect.header)
            widths = {s: len(_split(head[0][1], s)) for s in (*separators, "::")}
            self.separator = dialect.separator or max(widths, key=lambda s: widths[s] == len(self.names))
            if widths[self.separator] == 1 < len(self.names):
                raise P5Error(
                    f"{path}, line {head[0][0]}: the row does not have the {len(self.names)} fields of "
                    "--header. If the separator is unusual, name it with --separator."
                )
        elif name in _HEADERLESS:
            self.separator, self.names = _HEADERLESS[name]
        else:
            self.top, self.separator, self.names = _find_header(head, separators, lacks)
            self._pass_over([line for number, line in head if number < self.top])
        self.has_quotes = db.options.quotes and self.separator != "::"

    def _pass_over(self, lines: list[str]) -> None:
        """The lines above the header should be titles. In a file that was sorted whole, they are rows."""
        rows = [_split(line, self.separator) for line in lines if re.search(r"\d", line)]
        if sum(_width(row) == len(self.names) for row in rows) > 1:
            raise files.BadInput(
                f"{self.path}, line {self.top}: the header comes after lines that look like rows.",
                "Move it to the top, or name the columns with --header.",
            )
        if lines:
            self.db.notes.append(f"Passed over {len(lines)} line(s) above the header of {self.path}.")

    @_long_fields()
    def load(self, add: Callable[[Rows], int], dropped: Counter[str]) -> None:
        """Passes the file's rows to `add`, which stores all or none and says how many.

        A sound file is read once. Otherwise Python walks it, to stop at the first bad row or count them all:
        DuckDB's own list of rejects takes over a kilobyte of memory for each.
        """
        lines = files.copy_as_utf8(self.path, self.db.copy, self.dialect.encoding, skip=self.top)
        try:
            if add(self._rows(ignore_errors=False)) < lines:
                self._check_for_stray_quotes()
            return
        except duckdb.InvalidInputException as error:
            cause = str(error).splitlines()[0]
        self._check_for_stray_quotes()
        sound = 0
        for line, cells in self._walk():
            if self._fits(cells):
                sound += 1
            elif "".join(cells).strip():
                problem = f"the row has {len(cells)} fields, and the header has {len(self.names)}"
                self.db.reject(dropped, f"{self.path}, line {line}", problem)
            else:
                dropped["empty"] += 1
        if add(self._rows(ignore_errors=True)) != sound:
            raise P5Error(f"Cannot tell where the rows of {self.path} end; check its quotes ({cause}).")

    def _check_for_stray_quotes(self) -> None:
        """Two quotes that are only text make one field of the lines between them, each a whole row."""
        if not self.has_quotes or self.dialect.escape:
            return
        rows = ((line, _MARK.join(cells)) for line, cells in self._walk(strict=False))
        long_rows = list(itertools.islice((row for row in rows if "\n" in row[1]), _INSPECTED))
        swallowing = [
            line
            for line, text in long_rows
            if all(part.count(_MARK) == len(self.names) - 1 for part in text.split("\n") if part)
        ]
        if 2 * len(swallowing) > len(long_rows):
            raise files.BadInput(
                f"{self.path}, line {swallowing[0]}: a quote opens a field that swallows the rows after it.",
                "Pass --no-quotes if quotes are plain text in this file, or --escape '\"' if they are not.",
            )

    def _rows(self, ignore_errors: bool) -> Rows:
        quote = literal('"' if self.has_quotes else "")
        escape = literal(self.dialect.escape) if self.has_quotes and self.dialect.escape else quote
        types = ", ".join(f"'f{i}': 'VARCHAR'" for i in range(len(self.names)))
        source = f"""read_csv({file_literal(self.db.copy)}, auto_detect = false, header = false,
            columns = {{{types}}}, delim = {literal(self.separator)}, quote = {quote}, escape = {escape},
            new_line = '\\n', hive_partitioning = false, ignore_errors = {ignore_errors},
            max_line_size = {files.MAX_ROW}, buffer_size = {2 * files.MAX_ROW})"""
        cells = [(name.strip() or f"column_{i + 1}", f"f{i}") for i, name in enumerate(self.names)]
        return Rows(source, cells, self._locate)

    def _fits(self, cells: list[str]) -> bool:
        """DuckDB's rule: a row may end in spare separators."""
        return len(cells) >= len(self.names) and not any(cells[len(self.names) :])

    @_long_fields()
    def _locate(self, row: int) -> str:
        lines = (line for line, cells in self._walk(strict=False) if self._fits(cells))
        return f"{self.path}, line {next(itertools.islice(lines, row, None), '?')}"

    def _walk(self, strict: bool = True) -> Iterator[tuple[int, list[str]]]:
        """Each row with its first line, which blank lines and quoted line breaks part from its number."""
        blocks = files.utf8_blocks(self.path, self.dialect.encoding)
        texts = (block.decode().replace(self.separator, _MARK) for block in blocks)
        reader = csv.reader(
            itertools.islice(itertools.chain.from_iterable(map(io.StringIO, texts)), self.top, None),
            delimiter=_MARK,
            escapechar=None if self.dialect.escape in ("", '"') else self.dialect.escape,
            quoting=csv.QUOTE_MINIMAL if self.has_quotes else csv.QUOTE_NONE,
            skipinitialspace=True,
            strict=strict,
        )
        line = self.top + 1
        try:
            for cells in reader:
                if cells:
                    yield line, cells
                line = self.top + reader.line_num + 1
        except csv.Error:
            # Never skipped: an open quote swallows the lines after it, and sound rows would go uncounted.
            raise files.BadInput(
                f"{self.path}, line {line}: a quoted field does not close at its end.",
                "Mend the row, or pass --no-quotes if quotes are plain text in this file, "
                "or --escape '\\' if a backslash marks those inside a field.",
            ) from None


@_long_fields()
def _split(line: str, separator: str) -> list[str]:
    if len(separator) > 1:
        return line.split(separator)
    return next(csv.reader([line], delimiter=separator, skipinitialspace=True))


def _width(names: Sequence[str]) -> int:
    return sum(bool(name.strip()) for name in names)


def _find_header(head: Lines, separators: Sequence[str], lacks: Lacks) -> tuple[int, str, list[str]]:
    """The first line that names the required columns; failing that, the likeliest one, to be refused."""
    readings = [(number, s, _split(line, s)) for number, line in head for s in separators]
    for number, separator, names in readings:
        # pandas leaves the name of its index empty.
        if len(names) > 1 and _width(names[1:]) and not lacks(names):
            return number, separator, names
    return max(
        readings[: 5 * len(separators)],
        key=lambda reading: (_width(reading[2]) > 1, -len(lacks(reading[2])), _width(reading[2])),
    )
