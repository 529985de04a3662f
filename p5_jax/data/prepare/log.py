"""From a table of text to the table `log`: typed, checked, without duplicates, filtered if asked.

Its columns are `seq` (file order), `user_id`, `item_id`, `time` (nanoseconds), `rating`, and the
source table's other cells under their own SQL names.
"""

from collections import Counter
from collections.abc import Mapping

from p5_jax.data.columns import key
from p5_jax.data.prepare import values
from p5_jax.data.prepare.database import Database, literal
from p5_jax.data.prepare.table import RawTable
from p5_jax.errors import P5Error

MAX_ID = 1000  # bytes
_HINTS = {"time": " (--time-format names a spelling, and --column time=NAME another column)"}


def build(db: Database, table: RawTable, fields: Mapping[str, str]) -> None:
    cells = {
        field: table.cell(fields[field]) for field in ("user", "item", "time", "rating") if field in fields
    }
    text = {field: values.present(cells[field]) for field in ("time", "rating") if field in cells}
    if (name := key(fields.get("time", ""))).endswith("time"):
        text["time"] = _with_date(db, table, text["time"], name.removesuffix("time"))
    time = values.time(db, table, text["time"]) if "time" in text else "NULL"
    rating = values.rating(text["rating"]) if "rating" in text else "NULL"
    everything = [table.cell(name) for name in table.header]
    others = "".join(f", {cell}" for cell in everything if cell not in cells.values())
    heading = " AND ".join(f"{cells[field]} = {literal(fields[field].strip())}" for field in ("user", "item"))
    faults: dict[str, str] = {
        "empty": f"coalesce({', '.join(everything)}) IS NULL",
        "repeated header": heading,
        **{field: _is_no_id(cells[field]) for field in ("user", "item")},
        **{field: f"parsed_{field} IS NULL AND {sql} IS NOT NULL" for field, sql in text.items()},
    }
    fault = " ".join(f"WHEN {test} THEN {number}" for number, test in enumerate(faults.values()))
    db.run(f"""CREATE TABLE log AS
        SELECT seq, {cells["user"]} AS user_id, {cells["item"]} AS item_id, parsed_time AS time,
               parsed_rating AS rating, (CASE {fault} END)::TINYINT AS fault {others}
        FROM (SELECT rowid AS seq, *, ({time})::BIGINT AS parsed_time, ({rating})::DOUBLE AS parsed_rating
              FROM {table.name})""")
    tally = "SELECT fault, count(*), min(seq) FROM log WHERE fault IS NOT NULL GROUP BY 1 ORDER BY 3"
    for number, count, row in db.rows(tally):
        name = list(faults)[number]
        if name in cells:
            value = db.value(f"SELECT {text.get(name, cells[name])} FROM {table.name} WHERE rowid = {row}")
            db.reject(table.dropped, table.where(row), _describe(name, value), count)
        else:
            table.dropped[name] += count
    db.run(f"DELETE FROM log WHERE fault IS NOT NULL; ALTER TABLE log DROP fault; DROP TABLE {table.name}")


def _with_date(db: Database, table: RawTable, time: str, prefix: str) -> str:
    """Puts the date column, if there is one, before a time that is only a time of day."""
    dates = [name for name in table.header if key(name) == f"{prefix}date"]
    if not (dates or prefix):
        dates = [name for name in table.header if key(name).endswith("date")]
    if len(dates) != 1:
        return time
    # A short number beside a date (930, or a duration) is joined too, and so refused: alone it would
    # order the rows wrongly. Naming the column says that it is the whole time.
    partial = r"^\d\d?:\d\d|^$" + ("" if "time" in db.options.columns else "|^.{1,7}$")
    joined = f"nullif(concat_ws(' ', {values.present(table.cell(dates[0]))}, {time}), '')"
    return f"if(regexp_matches(coalesce({time}, ''), '{partial}'), {joined}, {time})"


def _is_no_id(cell: str) -> str:
    is_list = f"starts_with({cell}, '[') AND ends_with({cell}, ']')"
    return f"coalesce(strlen({cell}) > {MAX_ID} OR {is_list}, true)"


def _describe(field: str, value: str | None) -> str:
    if value is None:
        return f"the {field} is missing"
    if field in ("user", "item") and value.startswith("["):
        return f"the {field} is a list, and each {field} needs a row of its own"
    if field in ("user", "item"):
        return f"the {field} ID is longer than the limit of {MAX_ID:,} bytes"
    return f"cannot read {value[:40]!r} as a {field}{_HINTS.get(field, '')}"


def drop_duplicates(db: Database, dropped: Counter[str]) -> None:
    """Keeps the first of the rows that have a time and match in every column."""
    every = ", ".join(column for column in db.columns("log") if column != "seq")
    # A hash narrows the search cheaply; the cells themselves decide.
    mark = "hash(user_id, item_id, time)"
    db.run(f"""CREATE TABLE suspects AS
               SELECT {mark} AS mark FROM log WHERE time IS NOT NULL GROUP BY 1 HAVING count(*) > 1""")
    dropped["duplicate"] += db.value(f"""DELETE FROM log WHERE seq IN (
        SELECT seq FROM log WHERE time IS NOT NULL AND {mark} IN (FROM suspects)
        QUALIFY row_number() OVER (PARTITION BY {every} ORDER BY seq) > 1)""")


def drop_rare(db: Database, min_count: int, dropped: Counter[str]) -> None:
    """Drops users and items with too few rows, until none is left: the k-core."""
    rare = " OR ".join(
        f"{column} IN (SELECT {column} FROM log GROUP BY 1 HAVING count(*) < {min_count:d})"
        for column in ("user_id", "item_id")
    )
    while min_count > 1 and (count := db.value(f"DELETE FROM log WHERE {rare}")):
        dropped["below --min-count"] += count
    if not db.value("SELECT count(*) FROM log"):
        causes = ", ".join(f"{count:,} {cause}" for cause, count in dropped.items() if count)
        raise P5Error(f"No rows are left: {causes}.")
