"""The item and user tables: what the side files and the log say of each ID."""

from collections.abc import Mapping

from p5_jax.data import columns
from p5_jax.data.dataset import TRAIN
from p5_jax.data.prepare import ids, values
from p5_jax.data.prepare.database import Database, literals, quoted
from p5_jax.data.prepare.fields import is_title
from p5_jax.data.prepare.table import RawTable, Source
from p5_jax.errors import P5Error


def id_column(table: RawTable, kind: str, named: Mapping[str, str]) -> str:
    return columns.match(table.header, columns.SIDES[kind], named)[kind]


def is_an_id(column: str, cell: str) -> str:
    """SQL for whether a cell of a table's ID column is neither a gap, a header nor a footer."""
    no_items = literals([column.lower(), "total", "totals", "grand total"])
    return f"{values.present(cell)} IS NOT NULL AND lower({cell}) NOT IN {no_items}"


def number(db: Database, source: Source, named: Mapping[str, str], catalogue: RawTable | None) -> None:
    """Makes the tables `users` (`id`, `guest`, `n`) and `items` (`id`, `logged`, `n`).

    The items are those of the log, and all those of the `catalogue` if there is one.
    """
    for kind, sides in source.sides.items():
        for table in sides:
            ids.restore(db, table, id_column(table, kind, named))
    items = "SELECT item_id AS id, true AS logged FROM log"
    if catalogue:
        column = id_column(catalogue, "item", named)
        cell = catalogue.cell(column)
        items += f" UNION ALL SELECT {cell}, false FROM {catalogue.name} WHERE {is_an_id(column, cell)}"
    tables = {
        "users": "SELECT user_id AS id, bool_and(guest) AS guest FROM log GROUP BY 1",
        "items": f"SELECT id, bool_or(logged) AS logged FROM ({items}) GROUP BY 1",
    }
    for name, rows in tables.items():
        db.run(f"""CREATE TABLE {name} AS
            SELECT *, (row_number() OVER (ORDER BY md5('p5:' || id), id) - 1)::INT AS n FROM ({rows})""")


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
        if kind == "item" and "title" not in fields and "title" not in named:
            described = [column for column in table.header if columns.key(column) in columns.DESCRIPTIONS]
            if described and is_title(table.sample(db, described[0])):
                fields["title"] = described[0]
        id_cell = table.cell(fields.pop(kind))
        _check_match(db, kind, table, id_cell)
        joins.append(_first_of_each(db, kind, table, id_cell))
        for name, column in (fields | others).items():
            candidates.setdefault(name, []).append(cleaned(name, f"{joins[-1]}.{table.cell(column)}"))
    for field, cell in in_log.items():
        if field in candidates:
            joins.append(_from_log(db, kind, cell))
            candidates[field].append(cleaned(field, f"{joins[-1]}.value"))
    if kind == "user" and db.value("SELECT bool_or(guest) FROM users"):
        candidates["guest"] = ["users.guest"]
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


def cleaned(field: str, cell: str) -> str:
    if field == "price":  # Amazon 2018 has scraps of web pages here
        return f"if(contains({cell}, '{{'), NULL, clean({values.price(cell)}))"
    if field == "categories":
        return f"clean_categories({cell})"
    return f"clean({cell})" if field in ("title", "brand", "name") else cell


def _check_match(db: Database, kind: str, table: RawTable, id_cell: str) -> None:
    """Stops if a side table spells its IDs otherwise than the log, or is about something else."""
    logged = "(SELECT id FROM items WHERE logged)" if kind == "item" else "(SELECT id FROM users)"
    listed = f"(SELECT {id_cell} AS id FROM {table.name})"
    if not db.value(f"SELECT 1 FROM {logged} SEMI JOIN {listed} USING (id) LIMIT 1"):
        theirs, ours = (db.value(f"SELECT min(id) FROM {side}") for side in (listed, logged))
        raise P5Error(
            f"No ID in {table.label} (such as {theirs!r}) is in the log (such as {ours!r}). "
            f"Check that --{kind}s names the right file, and --column {kind}=NAME the right column."
        )
    for ours, theirs in db.rows(f"""SELECT a.id, b.id FROM (FROM {logged} ANTI JOIN {listed} USING (id)) AS a
        JOIN (FROM {listed} ANTI JOIN {logged} USING (id)) AS b ON ltrim(a.id, '0') = ltrim(b.id, '0')
        ORDER BY 1, 2 LIMIT 1"""):
        raise P5Error(
            f"The log has {kind} {ours} where {table.label} has {theirs}, so one of them has lost its "
            "leading zeros. Export it again with that column as text."
        )


def _first_of_each(db: Database, kind: str, table: RawTable, id_cell: str) -> str:
    """A side table's rows for the IDs that are kept. Where it repeats an ID, the first row counts."""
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
