"""A file that lists items, or that describes them."""

import contextlib
import itertools
import re
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from p5_jax.data import columns
from p5_jax.data.dataset import Dataset
from p5_jax.data.matching import numbers
from p5_jax.data.prepare import catalogue, readers, sources, text
from p5_jax.data.prepare.database import Database
from p5_jax.data.prepare.files import BadInput
from p5_jax.data.prepare.ids import ROUNDED
from p5_jax.data.prepare.options import Options
from p5_jax.data.prepare.table import MissingColumn, NoRows, RawTable
from p5_jax.errors import P5Error
from p5_jax.paths import copy


def read_items(path: Path, data: Dataset) -> list[str]:
    """The IDs in any table that `--items` would take, or in a file of one ID a line.

    Some may be unknown to the data. If all are, the file is not the list that was meant.
    """
    ids = respelt(path, _read(path, data), data)
    if ids and (numbers(data, "item", ids) < 0).all():
        example = data.items["item_id"][0].as_py()
        raise P5Error(f"No ID in {path} (such as {ids[0]!r}) is an item of the data (such as {example!r}).")
    return ids


def _check_spelling(path: Path, unknown: list[str], data: Dataset) -> None:
    """Stops at IDs that a spreadsheet or a typist has changed, which would leave their items unmatched."""
    if not unknown:
        return
    if rounded := next((name for name in unknown if re.fullmatch(ROUNDED, name)), None):
        raise P5Error(f"{path} has {rounded}, so it has lost digits of its IDs. Export it again as text.")
    known = data.items["item_id"]
    theirs, ours = (pc.utf8_ltrim(pc.utf8_lower(ids), "0") for ids in (pa.array(unknown), known))
    for name, item in zip(unknown, known.take(pc.index_in(theirs, ours)).to_pylist(), strict=True):
        if item is not None:
            raise P5Error(f"{path} has {name!r} where the data has {item!r}. Spell its IDs as the data does.")


def respelt(path: Path, written: Sequence[str], data: Dataset) -> list[str]:
    """A file's IDs as the data spells them. pandas writes whole numbers as 318.0 once a column has a gap."""
    whole = [re.sub(r"^(-?\d+)\.0+$", r"\1", name) for name in written]
    use_whole = (numbers(data, "item", written) < 0) & (numbers(data, "item", whole) >= 0)
    ids = [new if use else old for old, new, use in zip(written, whole, use_whole, strict=True)]
    _check_spelling(path, list(itertools.compress(ids, numbers(data, "item", ids) < 0)), data)
    return ids


def read_rows(path: Path) -> list[dict[str, str | None]]:
    """A table that `--items` would take, cleaned as it would be. Where it repeats an ID, the first counts."""
    with _opened(path, Options()) as (db, local):
        try:
            table = sources.read_side(db, local, "item", {})
        except P5Error as error:
            raise _about(path, local, error) from None
        text.register(db)
        fields = columns.match(table.header, columns.ITEMS, {})
        field_of, id_cell = {column: name for name, column in fields.items()}, table.cell(fields["item"])
        cells = ", ".join(
            catalogue.cleaned(field_of.get(name, ""), table.cell(name)) for name in table.header
        )
        is_item = catalogue.is_an_id(fields["item"], id_cell)
        rows = db.rows(f"""SELECT {cells} FROM {table.name} WHERE {is_item}
            QUALIFY row_number() OVER (PARTITION BY {id_cell} ORDER BY rowid) = 1 ORDER BY rowid""")
        return [dict(zip(table.header, row, strict=True)) for row in rows]


@contextlib.contextmanager
def _opened(path: Path, options: Options) -> Iterator[tuple[Database, Path]]:
    """A database, and a local copy of the file."""
    with tempfile.TemporaryDirectory(prefix="p5-") as scratch, Database(Path(scratch), options) as db:
        local = Path(scratch) / f"list-{path.name}"
        copy(path, local)
        yield db, local


def _about(path: Path, local: Path, error: P5Error) -> P5Error:
    """The error, with the user's own file in it and no advice on the flags of `p5 prepare`."""
    problem = error.problem if isinstance(error, BadInput) else str(error)
    advice = " Name it item_id." if isinstance(error, MissingColumn) else ""
    return P5Error(problem.replace(str(local), str(path)) + advice)


def _read(path: Path, data: Dataset) -> list[str]:
    with _opened(path, Options(header=["item"])) as (db, local):
        named = _after_index(local)
        try:
            table = sources.read_side(db, local, "item", named)
            return _ids(db, table, named) if len(table.header) > 1 else _lines(db, local, data)
        except P5Error as error:
            with contextlib.suppress(P5Error):
                return _lines(db, local, data)
            if isinstance(error, NoRows):
                return []
            raise _about(path, local, error) from None


def _after_index(path: Path) -> dict[str, str]:
    """Names the column of a saved pandas Series, which may be called anything. Its index has no name."""
    with path.open("rb") as file:
        heading = re.fullmatch(rb",(\w+)\s*", file.readline(100))
    return {"item": heading[1].decode()} if heading else {}


def _lines(db: Database, path: Path, data: Dataset) -> list[str]:
    """Any line could be an ID, even `game`, so a column's name is passed over only if no item has it."""
    ids = [line.rstrip(",;") for line in _ids(db, readers.read(db, [path], lambda _: [], "log"), {})]
    if 2 * sum(bool(re.search("[,;\t]", line)) for line in ids) >= len(ids):
        raise P5Error("There is no column of item IDs.")
    unknown = [name for name, number in zip(ids, numbers(data, "item", ids), strict=True) if number < 0]
    headings = {name for name in unknown[:50] if columns.key(name) in columns.ITEMS["item"]}
    top = next((at for at, name in enumerate(ids) if name in headings), 0)
    if ids[:top] == unknown[:top]:  # titles above the heading
        ids = ids[top:]
    return [name for name in ids if name and name not in headings]


def _ids(db: Database, table: RawTable, named: dict[str, str]) -> list[str]:
    cell = table.cell(columns.match(table.header, columns.ITEMS, named)["item"])
    return [row[0] for row in db.rows(f"SELECT {cell} FROM {table.name} WHERE {cell} NOTNULL")]
