"""A file that lists items."""

import contextlib
import tempfile
from pathlib import Path

from p5_jax.data import columns, readers, sources
from p5_jax.data.options import Options
from p5_jax.data.workspace import Workspace
from p5_jax.errors import P5Error


def read_items(path: Path) -> list[str]:
    """The IDs in any table that `--items` would take, or in a file of one ID a line."""
    with tempfile.TemporaryDirectory(prefix="p5-") as scratch:
        ws, copy = Workspace(Path(scratch), Options()), Path(scratch) / f"list-{path.name}"
        copy.write_bytes(path.read_bytes())  # from wherever it is stored
        with contextlib.closing(ws.db):
            try:
                table = sources.read_side(ws, copy, "item", {})
            except P5Error as no_header:
                try:
                    table = readers.read(ws, copy, lambda _: [], ["item"])
                except P5Error:
                    raise P5Error(str(no_header).replace(str(copy), str(path))) from None
            column = columns.match(table.header, columns.ITEMS, {}).get("item")
            if column is None:
                raise P5Error(f"{path} has no column of item IDs. Name it item_id.")
            cell = table.cell(column)
            return [row[0] for row in ws.rows(f"SELECT {cell} FROM {table.name} WHERE {cell} NOTNULL")]
