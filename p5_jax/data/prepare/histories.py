"""Puts each user's rows in order, and groups them into visits.

Makes the table `ordered` (`seq`, `u`, `i`, `time`, `rating`, `role`, `position`, `step`). A step is what a
split never parts: a visit, or in a log that has none, a row or the rows that share a time.
"""

from collections.abc import Mapping, Sequence

from p5_jax.data.prepare.database import Database
from p5_jax.data.prepare.events import CONTEXT, RETURN, TARGET
from p5_jax.data.prepare.times import DAY, SECOND
from p5_jax.errors import P5Error

_FIRST_YEAR = 365 * DAY
_PAUSE = 30 * 60 * SECOND  # the usual gap between two sessions
_LONGEST_ACT = 7 * DAY
_HISTORY = "PARTITION BY u ORDER BY position"


def has_visits(db: Database) -> bool:
    return bool(_acts(db)) or db.value(f"SELECT bool_or(role <> {TARGET}) FROM log")


def _acts(db: Database) -> dict[str, str]:
    """SQL for the session and the order that a row belongs to, if the log has them."""
    # A return or a delivery may bear its order's number weeks later.
    acts = {"session": "session", "basket": f"if(role = {TARGET}, basket, NULL)"}
    return {name: sql for name, sql in acts.items() if name in db.columns("log")}


def order(
    db: Database,
    rule: str,
    fields: Mapping[str, str],
    cells: Mapping[str, str],
    *,
    in_order: bool,
    details: Sequence[str],
) -> None:
    """`fields` and `cells` give each field's column and its SQL name. `details` are the other cells kept.

    `in_order` says that the file's order is the history's.
    """
    acts, visits = _acts(db), has_visits(db)
    [(timed, all_timed)] = db.rows("SELECT count(time) > 0, count(time) = count(*) FROM log")
    if not in_order:
        _note_times(db)
    arrival = "seq"  # orders the rows that have no time
    if acts and not timed:
        _check_file_order(db, fields, cells)
        act = f"coalesce({', '.join(acts.values())})"
        arrival = f"if({act} IS NULL, seq, min(seq) OVER (PARTITION BY user_id, {act}))"

    def by_time(key: str, otherwise: str) -> str:
        """A sort key. Most logs have every time, and narrow keys sort faster."""
        return key if all_timed else f"if(time IS NULL, {otherwise}, {key})"

    untimed = by_time("0::TINYINT", "arrival")
    # Of rows that share a time, a view comes before a purchase, and a purchase before a return.
    moment = f"time NULLS FIRST, {by_time('role', 'arrival')}"
    order, step = f"{moment}, seq", "position"
    tiebreak = "SELECT NULL::BIGINT AS seq, NULL::INT AS tiebreak"
    if rule == "last-basket":
        # Within a basket only the rows' contents set the order.
        order = f"{moment}, {by_time('i', 'seq')}, tiebreak"
        content = f"md5_number(to_json([{', '.join(details)}]))" if details else "0::INT"
        tiebreak = f"""SELECT seq, (dense_rank() OVER (ORDER BY rating, {content}))::INT AS tiebreak
                       FROM log {"" if in_order else "SEMI JOIN twins USING (seq)"}"""
        step = f"dense_rank() OVER (PARTITION BY u ORDER BY time NULLS FIRST, {untimed}) - 1"
    elif in_order:
        order = "seq"
    elif rule == "leave-one-out":
        order = f"time NULLS FIRST, {untimed}, seq"
    cells_of_acts = "".join(f", {sql} AS {name}" for name, sql in acts.items())
    db.run(f"""CREATE TABLE ordered AS
        SELECT * EXCLUDE (tiebreak, arrival),
               (row_number() OVER (PARTITION BY u ORDER BY {order}) - 1)::INT AS position,
               ({"position" if visits else step})::INT AS step
        FROM (SELECT seq, users.n AS u, items.n AS i, time, rating, role,
                     tiebreak, {arrival} AS arrival {cells_of_acts}
              FROM log JOIN users ON user_id = users.id JOIN items ON item_id = items.id
              LEFT JOIN ({tiebreak}) USING (seq))""")
    if visits:
        _group(db, fields, list(acts), join_ties=rule != "leave-one-out")


def _group(db: Database, fields: Mapping[str, str], acts: Sequence[str], join_ties: bool) -> None:
    """A row opens a visit unless something binds it to the rows before it.

    Sessions and orders that overlap become one visit, so that a history stays in time order.
    """
    db.run("ALTER TABLE ordered RENAME TO numbered")
    for act in acts:
        db.run(f"""CREATE TABLE {act}s AS
            SELECT u, {act}, max(position) AS {act}_end, count(*) AS size, max(time) - min(time) AS span
            FROM numbered WHERE {act} NOTNULL GROUP BY u, {act} HAVING size > 1""")
        _check_spans(db, act, fields[act])
    reach = f"greatest({', '.join(f'{act}_end' for act in acts)})"
    bonds = [f"max({reach}) OVER earlier >= position"] if acts else []
    if join_ties:
        bonds.append("lag(time) OVER earlier = time")
    sessionless = "(session IS NULL OR lag(session) OVER earlier IS NULL)" if "session" in acts else "true"
    has_gaps = "bool_or(session IS NULL)" if "session" in acts else "true"
    if db.value(f"SELECT bool_or(role = {CONTEXT}) AND {has_gaps} FROM numbered"):
        # With no session, events belong to the target that they lead to. A return interrupts nothing.
        before = f"last_value(if(role < {RETURN}, role, NULL) IGNORE NULLS) OVER earlier"
        soon = f"(time > {_FIRST_YEAR} AND time - lag(time) OVER earlier <= {_PAUSE})"
        bonds.append(f"{sessionless} AND {before} = {CONTEXT} AND (position <= last_target OR {soon})")
        bonds.append(f"{sessionless} AND {before} = {TARGET} AND role = {TARGET} AND {soon}")
    joins = "".join(f" LEFT JOIN {act}s USING (u, {act})" for act in acts)
    db.run(f"""CREATE TABLE ordered AS
        WITH ends AS (SELECT u, max(position) AS last_target FROM numbered WHERE role = {TARGET} GROUP BY u),
        bonds AS (
            SELECT seq, u, i, time, rating, role, position,
                   coalesce({" OR ".join(bonds) or "false"}, false) AS bound
            FROM numbered {joins} LEFT JOIN ends USING (u)
            WINDOW earlier AS ({_HISTORY} ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING))
        SELECT * EXCLUDE (bound),
               (sum((NOT bound)::INT) OVER ({_HISTORY} ROWS UNBOUNDED PRECEDING) - 1)::INT AS step
        FROM bonds""")
    for table in ("numbered", *(f"{act}s" for act in acts)):
        db.run(f"DROP TABLE {table}")


def _check_spans(db: Database, act: str, column: str) -> None:
    long = db.value(f"SELECT sum(size) FROM {act}s WHERE span > {_LONGEST_ACT}") or 0
    if act not in db.options.columns and 4 * long > db.value(f"SELECT count({act}) FROM numbered"):
        raise P5Error(
            f"Rows that share a value of {column} often lie over a week apart, so it may not be a {act}. "
            f"Pass --column {act}={column} if it is, or --column {act}= if it is not."
        )


def _check_file_order(db: Database, fields: Mapping[str, str], cells: Mapping[str, str]) -> None:
    """With no times, a user's order numbers should rise through the file."""
    if "basket" not in fields or "time" in db.options.columns:
        return
    if db.value(f"""SELECT 1 FROM (
            SELECT user_id, try_cast(any_value({cells["basket"]}) AS DOUBLE) AS number, min(seq) AS first
            FROM log WHERE role = {TARGET} GROUP BY user_id, basket)
            QUALIFY number < lag(number) OVER (PARTITION BY user_id ORDER BY first) LIMIT 1"""):
        raise P5Error(
            f"The log has no times, and {fields['basket']} does not rise through the file. Pass --column "
            f"time={fields['basket']} to follow its numbers, or --column time= to follow the file."
        )


def _note_times(db: Database) -> None:
    [(untimed, first, last)] = db.rows("SELECT count(*) - count(time), min(time), max(time) FROM log")
    if last is None:
        db.notes.append("The log has no times, so each user's rows are taken to be oldest first.")
        return
    if untimed:
        db.notes.append(f"{untimed:,} rows have no time. They open their users' histories, in file order.")
    if first >= 0 and last < _FIRST_YEAR:
        db.notes.append(
            "The times are small numbers, not dates. They set the order and are stored as seconds."
        )
