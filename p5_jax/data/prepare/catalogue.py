"""The item and user tables: what the side files and the log say of each ID."""

from collections.abc import Mapping, Sequence

from p5_jax.data import columns
from p5_jax.data.dataset import TRAIN
from p5_jax.data.prepare import values
from p5_jax.data.prepare.table import RawTable
from p5_jax.data.prepare.workspace import Workspace, quoted


def describe(
    ws: Workspace, kind: str, tables: Sequence[RawTable], named: Mapping[str, str], in_log: Mapping[str, str]
) -> dict[str, str]:
    """Joins what is known to the table `items` or `users`, as `item_facts` or `user_facts`.

    `in_log` maps fields to the log's cells. Earlier tables win, then the log. Returns name -> SQL column.
    """
    found: dict[str, list[str]] = {field: [] for field in columns.SIDES[kind] if field != kind}
    joins = []
    for table in tables:
        fields = columns.match(table.header, columns.SIDES[kind], named)
        others = columns.other_names(table.header, fields.values(), kind)
        joins.append(_first_of_each(ws, kind, table, table.cell(fields.pop(kind))))
        for name, column in (fields | others).items():
            found.setdefault(name, []).append(_cleaned(name, f"{joins[-1]}.{table.cell(column)}"))
    for field, cell in in_log.items():
        if field in found:
            joins.append(_from_log(ws, kind, cell))
            found[field].append(_cleaned(field, f"{joins[-1]}.value"))
    known = {name: f"f{number}" for number, name in enumerate(found) if found[name]}
    select = "".join(f", coalesce({', '.join(found[name])}) AS {column}" for name, column in known.items())
    joined = " ".join(f"LEFT JOIN {name} USING (n)" for name in joins)
    ws.run(f"CREATE TABLE {kind}_facts AS SELECT n, id {select} FROM {kind}s {joined}")
    return {
        name: column
        for name, column in known.items()
        if ws.value(f"SELECT count({column}) FROM {kind}_facts")
    }


def query(kind: str, known: Mapping[str, str], given: str | None) -> str:
    """The finished table. `given` is a table of a P5 folder's own numbers, and negatives if it has them."""
    select = "".join(f", {column} AS {quoted(name)}" for name, column in known.items())
    if given:
        select += ", given.* EXCLUDE (id)"
    join = f"LEFT JOIN {given} AS given USING (id)" if given else ""
    return f"SELECT id AS {kind}_id {select} FROM {kind}_facts {join} ORDER BY n"


def _cleaned(field: str, cell: str) -> str:
    if field == "price":  # Amazon 2018 has scraps of web pages here
        return f"if(contains({cell}, '{{'), NULL, clean({values.decimal_point(values.present(cell))}))"
    if field == "categories":
        return f"clean_categories({cell})"
    return f"clean({cell})" if field in ("title", "brand", "name") else cell


def _first_of_each(ws: Workspace, kind: str, table: RawTable, id_cell: str) -> str:
    """A side table's rows for the IDs in the log. Where it repeats an ID, the first row counts."""
    name = ws.new_name()
    ws.run(f"""CREATE TABLE {name} AS SELECT n, copies, side.* FROM {table.name} AS side JOIN (
        SELECT n, min(side.rowid) AS first, count(*) AS copies
        FROM {table.name} AS side JOIN {kind}s ON id = {id_cell} GROUP BY n) ON side.rowid = first""")
    [(used, matched)] = ws.rows(f"SELECT count(*), coalesce(sum(copies), 0) FROM {name}")
    counts = {"used": used, "repeat an ID": matched - used, "not in the log": table.stored - matched}
    account = ", ".join(
        f"{n:,} {what}" for what, n in (counts | table.dropped).items() if n or what == "used"
    )
    if used < table.stored + table.dropped.total():
        ws.notes.append(f"Rows of {table.label}: {account}.")
    if not used:
        theirs = ws.value(f"SELECT min({id_cell}) FROM {table.name}")
        ours = ws.value(f"SELECT min(id) FROM {kind}s")
        ws.notes.append(f"No ID in {table.label} (such as {theirs!r}) is in the log (such as {ours!r}).")
    ws.run(f"DROP TABLE {table.name}")
    return name


def _from_log(ws: Workspace, kind: str, cell: str) -> str:
    """Each ID's commonest value in training rows.

    An item that no training row describes takes a held-out row's value: a title is a fact of the
    catalogue, and its absence would mark the item as held out. A user's name never does.
    """
    name, number = ws.new_name(), kind[0]
    allowed = f"part = {TRAIN}" if kind == "user" else "true"
    ws.run(f"""CREATE TABLE {name} AS
        SELECT {number} AS n, {cell} AS value FROM placed JOIN log USING (seq)
        WHERE {cell} IS NOT NULL AND {allowed} GROUP BY 1, 2
        QUALIFY row_number() OVER (
            PARTITION BY n ORDER BY count(*) FILTER (part = {TRAIN}) DESC, value) = 1""")
    return name
