"""Logs whose rows each hold several items."""

import re
from collections import Counter
from collections.abc import Sequence

from p5_jax.data import columns
from p5_jax.data.columns import key
from p5_jax.data.prepare.database import Database, literal
from p5_jax.data.prepare.table import Part, RawTable, Rows, json_cells, mostly
from p5_jax.errors import P5Error


def one_item_a_row(db: Database, table: RawTable) -> RawTable:
    """The table with a row for each entry of the item column's lists, or as it is if that holds IDs."""
    column = columns.match(table.header, columns.LOG, db.options.columns)["item"]
    cell, sample, separator = table.cell(column), table.sample(db, column), db.options.item_separator
    if separator:
        pieces, wrapping = f"string_split(trim({cell}, '[]{{}}'), {literal(separator)})", literal(" \"'")
        entries = f"[to_json(trim(piece, {wrapping})) FOR piece IN {pieces} IF trim(piece) <> '']"
    elif all(part.typed for part in table.parts) and mostly(r"(?s)\[.*\]", sample):
        listed = f"""from_json({cell}, '["JSON"]')"""
        entries = f"if(starts_with({cell}, '[') AND json_valid({cell}), {listed}, [to_json({cell})])"
    else:
        if separator is None:
            _refuse_lists(table, column, sample)
        return table
    expanded = RawTable(db.new_name(), table.label, dropped=table.dropped)
    for part in table.parts:
        expanded.append(db, _expand(db, table, part, column, entries), part.label)
    db.run(f"DROP TABLE {table.name}; DROP TABLE entries")
    return expanded


def _expand(db: Database, table: RawTable, part: Part, column: str, entries: str) -> Rows:
    # A row with no items stays, to be accounted for.
    db.run(f"""CREATE OR REPLACE TABLE entries AS
        SELECT * EXCLUDE (entries), unnest(if(len(entries) > 0, entries, [NULL])) AS json
        FROM (SELECT rowid AS origin, * EXCLUDE ({table.cell(column)}), {entries} AS entries
              FROM {table.name} WHERE rowid >= {part.rowids.start} AND rowid < {part.rowids.stop})""")
    origins = db.batches("SELECT origin FROM entries").read_all()["origin"]
    outer = [(name, table.cell(name)) for name in table.header if name != column and key(name) in part.keys]
    source, inner = json_cells(db, "entries")
    if not inner:
        inner = [(column, "json ->> '$'")]
    elif (item := columns.match([name for name, _ in inner], columns.ITEMS, {}).get("item")) is None:
        raise P5Error(f"{part.label}: the entries of {column} have no item_id.")
    else:
        # An entry's fields describe its item: its `name` is the item's, and so is any that the row has too.
        taken = {"id", "name", *(key(name) for name, _ in outer)}
        renamed = {name: f"item_{name}" for name, _ in inner if key(name) in taken and key(name) != "id"}
        renamed[item] = column
        inner = [(renamed.get(name, name), sql) for name, sql in inner if name == item or key(name) != "id"]
    return Rows(source, outer + inner, lambda row: table.where(origins[row].as_py()))


def _refuse_lists(table: RawTable, column: str, sample: Sequence[str]) -> None:
    cells = sorted({cell for cell in sample if not cell.startswith("[")})
    for separator in " ,;|":
        lists = {
            cell: [piece.strip() for piece in cell.split(separator)] for cell in cells if separator in cell
        }
        alike = [cell for cell, pieces in lists.items() if _are_alike(pieces)]
        # In a title, a space would follow the comma.
        packed = separator in ",;" and mostly(
            f"[^{separator}]+({separator}[^ {separator}][^{separator}]*)+", cells
        )
        if packed or (separator != " " and _are_names(list(lists.values()))):
            alike = list(lists)
        if 10 * len(alike) > len(cells):
            raise P5Error(
                f"{table.label}: {column} seems to hold lists of items, such as {alike[0][:40]!r}. Pass "
                f"--item-separator '{separator}' to read a row for each, "
                "or --item-separator '' if each cell is one ID."
            )


def _are_names(lists: Sequence[Sequence[str]]) -> bool:
    """Names such as "milk" have no shape, but in lists they recur in other company."""
    uses = Counter(piece for pieces in lists for piece in pieces)
    return 3 * sum(count > 1 for count in uses.values()) > 2 * len(uses)


def _are_alike(pieces: Sequence[str]) -> bool:
    """Whether they look like IDs of one scheme: the same but for their numbers, or of one length."""
    shapes, lengths = {re.sub(r"\d+", "0", piece) for piece in pieces}, set(map(len, pieces))
    numbered = all(re.search(r"\d", piece) for piece in pieces)
    return numbered and (len(shapes) == 1 or (len(lengths) == 1 and min(lengths) >= 8))
