"""CSV, JSON Lines and Parquet files as tables of text.

DuckDB reads a plain UTF-8 copy of each text file, so that compression, encoding and line ends are settled
in one place, and a cut-off archive is noticed.
"""

import ast
import itertools
import json
import re
import shutil
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import unquote

import duckdb

from p5_jax.data.columns import key
from p5_jax.data.prepare import files
from p5_jax.data.prepare.database import Database, file_literal, literal
from p5_jax.data.prepare.delimited import Delimited
from p5_jax.data.prepare.dialects import Dialect, Role
from p5_jax.data.prepare.table import Lacks, NoRows, RawTable, Rows, by_count, json_cells, require, typed_rows
from p5_jax.errors import P5Error

HEADER_LINES = 50  # how far down a header is looked for


def read(db: Database, paths: Sequence[Path], lacks: Lacks, role: Role) -> RawTable:
    """Reads files, and folders of parts, as one table."""
    table = RawTable(db.new_name(), " and ".join(map(str, paths)))
    parts = [(path, file) for path in paths for file in files.parts(path, db.notes)]
    if repeated := [
        file for file, count in Counter(file.resolve() for _, file in parts).items() if count > 1
    ]:
        raise P5Error(f"{repeated[0]} is given twice.")
    for path, file in parts:
        # In a partitioned folder (day=2024-01-31/part-0.parquet) the folder names are columns.
        steps = dict(step.split("=", 1) for step in file.relative_to(path).parts[:-1] if "=" in step)
        try:
            _add_file(db, table, file, db.dialects.of(file, role), lacks, steps)
        except duckdb.OutOfMemoryException:
            raise
        except duckdb.Error as error:
            cause = str(error).splitlines()[0].replace(str(db.copy), str(file))
            raise P5Error(f"Cannot read {file}: {cause}") from None
    db.run("DROP TABLE IF EXISTS objects")
    db.copy.unlink(missing_ok=True)
    if not table.stored:
        raise NoRows(f"{table.label} has no rows{' that can be read' if table.dropped['malformed'] else ''}.")
    return table


def _add_file(
    db: Database, table: RawTable, path: Path, dialect: Dialect, lacks: Lacks, steps: dict[str, str]
) -> None:
    def add(rows: Rows) -> int:
        if not rows.cells:
            return 0
        own = {key(name) for name, _ in rows.cells}
        rows.cells += [(name, literal(unquote(text))) for name, text in steps.items() if key(name) not in own]
        require(path, [name for name, _ in rows.cells], lacks)
        return table.append(db, rows, path)

    suffix = files.plain_name(path).suffix
    if dialect.header and (suffix in files.PARQUET or "json" in suffix):
        db.notes.append(f"--header is not used for {path.name}, which names its own columns.")
    if suffix in files.PARQUET:
        add(_parquet(db, path))
    elif head := list(itertools.islice(files.numbered_lines(path, dialect.encoding), HEADER_LINES)):
        if "json" in suffix or re.match(r"""\s*{\s*["']""", head[0][1]):
            add(_json(db, path, dialect.encoding, head[0][1].lstrip(), table.dropped))
        else:
            reader = Delimited(db, path, dialect, head, lambda names: lacks([*names, *steps]))
            reader.load(add, table.dropped)


def _parquet(db: Database, path: Path) -> Rows:
    plain = path.resolve()
    if files.plain_name(path).name != path.name.lower():
        with files.open_bytes(path) as stream, db.copy.open("wb") as out:
            shutil.copyfileobj(stream, out)
        plain = db.copy
    return typed_rows(db, f"read_parquet({file_literal(plain)}, hive_partitioning = false)", path)


def _json(db: Database, path: Path, encoding: str, start: str, dropped: Counter[str]) -> Rows:
    """JSON Lines, one JSON array, or Python literals one to a line, as in Amazon's 2014 metadata."""
    is_array = re.match(r"\[\s*($|{|])", start)

    def by_line(row: int) -> str:
        return f"{path}, line {next(itertools.islice(files.numbered_lines(path, encoding), row, None))[0]}"

    if start.startswith("{'"):
        with db.copy.open("w", encoding="utf-8") as out:
            out.writelines(_literal_as_json(line) + "\n" for _, line in files.numbered_lines(path, encoding))
    else:
        files.copy_as_utf8(path, db.copy, encoding)
    form = "format = 'array'" if is_array else "format = 'newline_delimited', ignore_errors = true"
    db.run(f"""CREATE OR REPLACE TABLE objects AS FROM read_json_objects({file_literal(db.copy)}, {form},
               hive_partitioning = false, maximum_object_size = {files.MAX_ROW})""")
    locate = by_count(path) if is_array else by_line
    sound = "coalesce(starts_with(json, '{'), false)"
    bad = [row for (row,) in db.rows(f"SELECT rowid FROM objects WHERE NOT {sound} ORDER BY 1")]
    if bad:
        db.reject(dropped, locate(bad[0]), "the line is not one whole JSON object", len(bad))

    def locate_sound(row: int) -> str:
        for skipped in bad:
            row += skipped <= row
        return locate(row)

    source, cells = json_cells(db, f"(FROM objects WHERE {sound})")
    return Rows(source, cells, locate_sound, typed=True)


def _literal_as_json(line: str) -> str:
    """A Python literal as JSON, or `null` if it is anything else. Nothing in it is run."""
    try:
        return json.dumps(ast.literal_eval(line.strip()))
    except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
        return "null"
