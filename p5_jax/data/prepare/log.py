"""From a table of text to the table `log`: typed, checked, without duplicates, filtered if asked.

Its columns are `seq` (file order), `user_id`, `item_id`, `time` (nanoseconds), `rating`, `role` and `guest`;
`event`, `quantity`, `session` and `basket` (the last two hashed) if the source has them; and the source
table's other cells under their own SQL names.
"""

from collections import Counter
from collections.abc import Mapping, Sequence

from p5_jax.data.prepare import events, guests, ids, times, values, where
from p5_jax.data.prepare.database import Database, literal, literals
from p5_jax.data.prepare.fields import date_beside
from p5_jax.data.prepare.table import RawTable, Source
from p5_jax.errors import P5Error

MAX_ID = 1000  # bytes
_HINTS = {
    "time": " (--time-format names a spelling, and --column time=NAME another column)",
    "quantity": " (--column quantity= ignores the column)",
}
_FEW_MALFORMED = 10  # rows, which may be skipped even if they are most of the log


def build(db: Database, source: Source, fields: Mapping[str, str]) -> tuple[list[str], list[str]]:
    """Returns the log's types of event, and those that are targets."""
    table = source.log
    cells = {field: table.cell(column) for field, column in fields.items()}
    table.drop(db, " AND ".join(f"{table.cell(column)} IS NULL" for column in table.header), "empty")
    heading = " AND ".join(f"{cells[field]} = {literal(fields[field])}" for field in ("user", "item"))
    table.drop(db, heading, "repeated header")
    for field in ("user", "item", "session", "basket"):
        if field in fields:
            ids.restore(db, table, fields[field])

    text = {field: cells[field] for field in ("time", "rating", "quantity") if field in cells}
    for cell in text.values():  # once, since the SQL that parses a cell reads it many times
        db.run(f"UPDATE {table.name} SET {cell} = NULL WHERE {values.is_missing(cell)}")
    parsed = {"time": "NULL", "rating": values.number(text["rating"]) if "rating" in text else "NULL"}
    if "quantity" in text:
        parsed["quantity"] = values.quantity(text["quantity"])
    if "time" in text:
        text["time"] = _with_date(db, table, fields["time"])
        parsed["time"] = times.parse(db, table, fields["time"], text["time"])
    where.apply(db, table, fields, parsed["time"])
    if not db.value(f"SELECT count(*) FROM {table.name}"):
        raise _nothing_left(table.dropped)
    types, targets = events.choose_targets(db, table, fields)
    nobody = []
    if not source.format.published or db.options.guest_user:
        nobody = guests.placeholders(db, table, fields)

    typed = _typed_cells(table, fields, parsed, nobody)
    no_item = f"coalesce({values.present(cells['item'])} = '(not set)', true)"  # Google Analytics' word
    faults: dict[str, str] = {
        "event": "event IS NULL" if "event" in fields else "false",
        "no item": f"role = {events.CONTEXT} AND {no_item}",
        "user": f"NOT guest AND {_is_no_id(cells['user'])}",
        "item": _is_no_id(cells["item"]),
        **{field: f"{field} IS NULL AND {sql} IS NOT NULL" for field, sql in text.items()},
    }
    fault = " ".join(f"WHEN {test} THEN {number}" for number, test in enumerate(faults.values()))
    kept = [name for name in ("event", "quantity") if name in fields]
    kept += [
        f"if({act} IS NULL, NULL, hash({act})) AS {act}" for act in ("session", "basket") if act in fields
    ]
    converted = [cells.get(field) for field in ("user", "item", "time", "rating")]
    kept += [cell for cell in map(table.cell, table.header) if cell not in converted]
    db.run(f"""CREATE TABLE log AS
        SELECT seq, if(guest, {guests.label(table, fields)}, {cells["user"]}) AS user_id,
               {cells["item"]} AS item_id, time, rating,
               ({events.role(fields, types, targets)})::TINYINT AS role, guest,
               (CASE {fault} END)::TINYINT AS fault, {", ".join(kept)}
        FROM (SELECT rowid AS seq, *, {typed} FROM {table.name})""")
    _drop_faults(db, table, list(faults), cells | text)
    if "status" in fields and "status" not in db.options.columns:
        _check_status(db, fields["status"])
    guests.join_their_users(db)
    if "time" in fields:
        _fill_times(db, fields["time"])
    return types, targets


def _typed_cells(
    table: RawTable, fields: Mapping[str, str], parsed: Mapping[str, str], nobody: Sequence[str]
) -> str:
    typed = {field: f"({sql})::{'BIGINT' if field == 'time' else 'DOUBLE'}" for field, sql in parsed.items()}
    user = table.cell(fields["user"])
    typed["guest"] = f"{user} IS NULL OR {user} IN {literals(nobody)}"
    for act in ("session", "basket"):
        if act in fields:
            typed[act] = f"nullif({values.present(table.cell(fields[act]))}, '-1')"
    if "event" in fields:
        typed["event"] = events.type_of(table.cell(fields["event"]))
    if "status" in fields:
        typed["cancelled"] = said = events.says_cancelled(table, fields["status"])
        # An export may give an order's status in its first line only. A return's date is one line's own.
        if "basket" in fields and "return" not in fields["status"].lower():
            order = f"{typed['basket']}, {user}"
            cancelled = f"SELECT hash({order}) FROM {table.name} WHERE {said} AND {typed['basket']} NOTNULL"
            typed["cancelled"] = f"coalesce({said}, hash({order}) IN ({cancelled}))"
    return ", ".join(f"{sql} AS {name}" for name, sql in typed.items())


def _with_date(db: Database, table: RawTable, column: str) -> str:
    """SQL for the time's text, after the date column's where it is only a time of day."""
    time = table.cell(column)
    if (date := date_beside(db, table, column)) is None:
        return time
    # A short number beside a date (930, or a duration) is joined too, and so refused: alone it would
    # order the rows wrongly. Naming the column says that it is the whole time.
    partial = r"^\d\d?:\d\d|^$" + ("" if "time" in db.options.columns else "|^.{1,7}$")
    joined = f"nullif(concat_ws(' ', {values.present(table.cell(date))}, {time}), '')"
    return f"if(regexp_matches(coalesce({time}, ''), '{partial}'), {joined}, {time})"


def _is_no_id(cell: str) -> str:
    is_list = f"starts_with({cell}, '[') AND ends_with({cell}, ']')"
    return f"coalesce(strlen({cell}) > {MAX_ID} OR {is_list}, true)"


def _drop_faults(db: Database, table: RawTable, faults: Sequence[str], text: Mapping[str, str]) -> None:
    """A fault that is named for a field makes its row malformed. `text` is SQL for each field's text."""
    tally = "SELECT fault, count(*), min(seq) FROM log WHERE fault IS NOT NULL GROUP BY 1 ORDER BY 3"
    for number, count, row in db.rows(tally):
        name = faults[number]
        if name in text:
            value = db.value(f"SELECT {text[name]} FROM {table.name} WHERE rowid = {row}")
            db.reject(table.dropped, table.where(row), _describe(name, value), count)
        else:
            table.dropped[name] += count
    db.run(f"DELETE FROM log WHERE fault IS NOT NULL; ALTER TABLE log DROP fault; DROP TABLE {table.name}")
    if (bad := table.dropped["malformed"]) > max(_FEW_MALFORMED, db.value("SELECT count(*) FROM log")):
        raise P5Error(
            f"Most rows ({bad:,}) are malformed, so the log is being misread. "
            "Leave out --skip-bad-rows to see the first."
        )


def _describe(field: str, value: str | None) -> str:
    if value is None or field == "event":
        return f"the {field} is missing"
    if field in ("user", "item") and value.startswith("["):
        return f"the {field} is a list, and each {field} needs a row of its own (see --item-separator)"
    if field in ("user", "item"):
        return f"the {field} ID is longer than the limit of {MAX_ID:,} bytes"
    return f"cannot read {value[:40]!r} as a {field}{_HINTS.get(field, '')}"


def _check_status(db: Database, column: str) -> None:
    """In a library's log, "returned" is how a loan should end."""
    if db.value(f"SELECT count_if(role = {events.CANCELLED}) > count_if(role = {events.TARGET}) FROM log"):
        raise P5Error(
            f"By column {column}, most rows were cancelled or returned, and so are no targets. "
            f"Pass --column status={column} if that is right, or --column status= if not."
        )


def _fill_times(db: Database, column: str) -> None:
    """A row with no time takes that of its order or session."""
    for act in ("basket", "session"):
        if act in db.columns("log") and db.value("SELECT bool_or(time IS NULL) FROM log"):
            db.run(f"""UPDATE log SET time = known.time
                FROM (SELECT user_id, {act}, min(time) AS time FROM log GROUP BY ALL) AS known
                WHERE log.time IS NULL AND log.user_id = known.user_id AND log.{act} = known.{act}""")
    [(timed, total)] = db.rows("SELECT count(time), count(*) FROM log")
    if 0 < 2 * timed < total and "time" not in db.options.columns:
        raise P5Error(
            f"Most rows have nothing in {column}, so their order is unknown. Name the time with "
            "--column time=NAME, or pass --column time= to follow the file's order."
        )


def drop_duplicates(db: Database, dropped: Counter[str]) -> None:
    """Keeps the first of the rows that have a time and match in every column.

    It leaves the table `twins`, of the `seq` of each row that shares its user, item and time with another.
    """
    every = ", ".join(column for column in db.columns("log") if column != "seq")
    # A hash narrows the search cheaply; the cells themselves decide.
    mark = "hash(user_id, item_id, time)"
    db.run(f"""CREATE TABLE twins AS SELECT seq FROM log WHERE time IS NOT NULL AND {mark} IN (
        SELECT {mark} FROM log WHERE time IS NOT NULL GROUP BY 1 HAVING count(*) > 1)""")
    dropped["duplicate"] += db.value(f"""DELETE FROM log WHERE seq IN (
        SELECT seq FROM log SEMI JOIN twins USING (seq)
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
        raise _nothing_left(dropped)
    if not db.value(f"SELECT bool_or(role = {events.TARGET}) FROM log"):
        raise P5Error("No row that is left is a target. Check --target-event and --where.")


def _nothing_left(dropped: Counter[str]) -> P5Error:
    causes = ", ".join(f"{count:,} {cause}" for cause, count in dropped.items() if count)
    return P5Error(f"No rows are left: {causes}.")
