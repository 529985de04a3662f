"""The item and user tables: what the side files and the log say of each ID."""

from collections.abc import Mapping

from p5_jax.data import columns
from p5_jax.data.dataset import TRAIN
from p5_jax.data.prepare import values
from p5_jax.data.prepare.database import Database, quoted
from p5_jax.data.prepare.table import RawTable, Source


def describe(
    db: Database, kind: str, source: Source, named: Mapping[str, str], in_log: Mapping[str, str]
) -> str:
    """The query for the finished table of items or users. It leaves their fields in the table `{kind}_facts`.

    `in_log` maps fields to the log's cells. Earlier side tables win, then the log.
    """
    candidates: dict[str, list[str]] = {field: [] for field in columns.SIDES[kind] if field != kind}
    joins = []
    for table in source.sides[kind]:
        fields = columns.match(table.header, columns.SIDES[kind], named)
        others = columns.other_names(table.header, fields.values(), kind)
        joins.append(_first_of_each(db, kind, table, table.cell(fields.pop(kind))))
        for name, column in (fields | others).items():
            candidates.setdefault(name, []).append(_cleaned(name, f"{joins[-1]}.{table.cell(column)}"))
    for field, cell in in_log.items():
        if field in candidates:
            joins.append(_from_log(db, kind, cell))
            candidates[field].append(_cleaned(field, f"{joins[-1]}.value"))
    facts = "".join(
        f", coalesce({', '.join([*cells, 'NULL'])}) AS {quoted(name)}" for name, cells in candidates.items()
    )
    joined = " ".join(f"LEFT JOIN {name} USING (n)" for name in joins)
    db.run(f"CREATE TABLE {kind}_facts AS SELECT n AS {kind}, id AS {kind}_id {facts} FROM {kind}s {joined}")
    filled = [name for name in map(quoted, candidates) if db.value(f"SELECT count({name}) FROM {kind}_facts")]
    select, tables = [f"{kind}_id", *(f"facts.{name}" for name in filled)], f"{kind}_facts AS facts"
    if given := source.given.get(kind):
        select.append("given.* EXCLUDE (id)")
        tables += f" LEFT JOIN {given} AS given ON given.id = {kind}_id"
    return f"SELECT {', '.join(select)} FROM {tables} ORDER BY facts.{kind}"


def _cleaned(field: str, cell: str) -> str:
    if field == "price":  # Amazon 2018 has scraps of web pages here
        return f"if(contains({cell}, '{{'), NULL, clean({values.decimal_point(values.present(cell))}))"
    if field == "categories":
        return f"clean_categories({cell})"
    return f"clean({cell})" if field in ("title", "brand", "name") else cell


def _first_of_each(db: Database, kind: str, table: RawTable, id_cell: str) -> str:
    """A side table's rows for the IDs in the log. Where it repeats an ID, the first row counts."""
    name = db.new_name()
    db.run(f"""CREATE TABLE {name} AS SELECT n, copies, side.* FROM {table.name} AS side JOIN (
        SELECT n, min(side.rowid) AS first, count(*) AS copies
        FROM {table.name} AS side JOIN {kind}s ON id = {id_cell} GROUP BY n) ON side.rowid = first""")
    [(used, matched)] = db.rows(f"SELECT count(*), coalesce(sum(copies), 0) FROM {name}")
    counts = {"used": used, "repeat an ID": matched - used, "not in the log": table.stored - matched}
    account = ", ".join(
        f"{n:,} {what}" for what, n in (counts | table.dropped).items() if n or what == "used"
    )
    if used < table.stored + table.dropped.total():
        db.notes.append(f"Rows of {table.label}: {account}.")
    if not used:
        theirs = db.value(f"SELECT min({id_cell}) FROM {table.name}")
        ours = db.value(f"SELECT min(id) FROM {kind}s")
        db.notes.append(f"No ID in {table.label} (such as {theirs!r}) is in the log (such as {ours!r}).")
    db.run(f"DROP TABLE {table.name}")
    return name


def _from_log(db: Database, kind: str, cell: str) -> str:
    """Each ID's commonest value in training rows.

    An item that no training row describes takes a held-out row's value: a title is a fact of the
    catalogue, and its absence would mark the item as held out. A user's name never does.
    """
    name, number = db.new_name(), kind[0]
    allowed = f"part = {TRAIN}" if kind == "user" else "true"
    db.run(f"""CREATE TABLE {name} AS
        SELECT {number} AS n, {cell} AS value FROM placed JOIN log USING (seq)
        WHERE {cell} IS NOT NULL AND {allowed} GROUP BY 1, 2
        QUALIFY row_number() OVER (
            PARTITION BY n ORDER BY count(*) FILTER (part = {TRAIN}) DESC, value) = 1""")
    return name
