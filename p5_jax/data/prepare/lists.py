"""A file that lists items."""

import contextlib
import re
import tempfile
from pathlib import Path

from p5_jax.data import columns
from p5_jax.data.dataset import Dataset
from p5_jax.data.matching import numbers
from p5_jax.data.prepare import readers, sources
from p5_jax.data.prepare.options import Options
from p5_jax.data.prepare.table import RawTable
from p5_jax.data.prepare.workspace import Workspace
from p5_jax.errors import P5Error
from p5_jax.paths import copy


def read_items(path: Path, data: Dataset) -> list[str]:
    """The IDs in any table that `--items` would take, or in a file of one ID a line."""
    with tempfile.TemporaryDirectory(prefix="p5-") as scratch:
        ws, local = Workspace(Path(scratch), Options()), Path(scratch) / f"list-{path.name}"
        with contextlib.closing(ws.db):
            copy(path, local)
            try:
                table = sources.read_side(ws, local, "item", {})
                return _ids(ws, table) if len(table.header) > 1 else _lines(ws, local, data)
            except P5Error as no_table:
                with contextlib.suppress(P5Error):
                    return _lines(ws, local, data)
                if str(no_table).endswith("has no rows."):
                    return []
                reason = re.sub("Pass --column.*", "Name it item_id.", str(no_table))
                reason = re.sub(r",? or pass --[\w-]+.*", ".", reason)
                raise P5Error(reason.replace(str(local), str(path))) from None


def _lines(ws: Workspace, path: Path, data: Dataset) -> list[str]:
    """Any line could be an ID, even `game`, so a column's name is passed over only if no item has it."""
    ids = [line.rstrip(",;") for line in _ids(ws, readers.read(ws, path, lambda _: [], ["item"]))]
    if 2 * sum(bool(re.search("[,;\t]", line)) for line in ids) >= len(ids):
        raise P5Error("There is no column of item IDs.")
    unknown = [name for name, number in zip(ids, numbers(data, "item", ids), strict=True) if number < 0]
    headings = {"", *(name for name in unknown[:50] if columns.key(name) in columns.ITEMS["item"])}
    return [name for name in ids if name not in headings]


def _ids(ws: Workspace, table: RawTable) -> list[str]:
    column = columns.match(table.header, columns.ITEMS, {}).get("item")
    if column is None:
        raise P5Error("There is no column of item IDs.")
    cell = table.cell(column)
    return [row[0] for row in ws.rows(f"SELECT {cell} FROM {table.name} WHERE {cell} NOTNULL")]
