"""A file that lists items."""

import contextlib
import re
import tempfile
from pathlib import Path

from p5_jax.data import columns, readers, sources
from p5_jax.data.options import Options
from p5_jax.data.table import Table
from p5_jax.data.workspace import Workspace
from p5_jax.errors import P5Error
from p5_jax.folders import copy


def read_items(path: Path) -> list[str]:
    """The IDs in any table that `--items` would take, or in a file of one ID a line."""
    with tempfile.TemporaryDirectory(prefix="p5-") as scratch:
        ws, local = Workspace(Path(scratch), Options()), Path(scratch) / f"list-{path.name}"
        with contextlib.closing(ws.db):
            copy(path, local)
            if not local.read_bytes().strip():
                return []
            try:
                return _ids(ws, sources.read_side(ws, local, "item", {}))
            except P5Error as no_table:
                with contextlib.suppress(P5Error):
                    ids = _ids(ws, readers.read(ws, local, lambda _: [], ["item"]))
                    if 2 * sum(bool(re.search("[,;\t]", line)) for line in ids) < len(ids):
                        return ids
                reason = re.sub("Pass --column.*", "Name it item_id.", str(no_table))
                raise P5Error(reason.replace(str(local), str(path))) from None


def _ids(ws: Workspace, table: Table) -> list[str]:
    column = columns.match(table.header, columns.ITEMS, {}).get("item")
    if column is None:
        raise P5Error("There is no column of item IDs.")
    cell = table.cell(column)
    return [row[0] for row in ws.rows(f"SELECT {cell} FROM {table.name} WHERE {cell} NOTNULL")]
