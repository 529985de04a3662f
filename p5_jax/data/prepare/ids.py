"""Columns of IDs that have passed through a program which took them for numbers."""

from p5_jax.data.prepare.database import Database
from p5_jax.data.prepare.table import RawTable
from p5_jax.errors import P5Error

ROUNDED = r"-?\d([.,]\d+)?[eE]\+\d+"


def restore(db: Database, table: RawTable, column: str) -> None:
    """Reads `50.0` as `50` in a file that writes every number so, and stops at `9.78045E+12`."""
    cell = table.cell(column)
    [(has_floats, row)] = db.rows(f"""
        SELECT bool_or(ends_with({cell}, '.0') OR ends_with({cell}, '.00')),
               min(rowid) FILTER (regexp_full_match({cell}, '{ROUNDED}'))
        FROM {table.name} WHERE contains({cell}, '.0') OR contains({cell}, '+')""")
    if row is not None:
        value = db.value(f"SELECT {cell} FROM {table.name} WHERE rowid = {row}")
        raise P5Error(
            f"{table.where(row)}: {column} is {value}, so the file has lost digits of its IDs. "
            "Export it again with that column as text."
        )
    if not has_floats:
        return
    for part in table.parts:
        numbers = rf"""rowid >= {part.rowids.start} AND rowid < {part.rowids.stop}
                       AND regexp_full_match({cell}, '-?\d+(\.\d+)?')"""
        if db.value(rf"SELECT bool_and(regexp_matches({cell}, '\.0+$')) FROM {table.name} WHERE {numbers}"):
            db.run(f"UPDATE {table.name} SET {cell} = split_part({cell}, '.', 1) WHERE {numbers}")
