"""Numbers users and items, orders each history and splits it.

Makes the tables `users` and `items` (`id`, `n`) and `placed` (`seq`, `u`, `i`, `position`, `part`,
`time`, `rating`), where `part` is TRAIN, VALID or TEST.
"""

from collections.abc import Sequence

from p5_jax.data.dataset import TEST, TRAIN, VALID
from p5_jax.data.prepare import values
from p5_jax.data.prepare.database import Database, literal
from p5_jax.errors import P5Error

MIN_HISTORY = 3  # one row or basket each to train, validate and test
_FIRST_YEAR = 365 * 86_400 * 10**9
_CUTS = {"valid_from": 0.8, "test_from": 0.9}  # the share of rows before each cut, unless the user sets it


def place(db: Database, rule: str, *, in_order: bool, details: Sequence[str]) -> None:
    """`in_order` says that the file's order is the history's. `details` are the log's other kept cells."""
    for kind in ("user", "item"):
        db.run(f"""CREATE TABLE {kind}s AS
            SELECT id, (row_number() OVER (ORDER BY md5('p5:' || id), id) - 1)::INT AS n
            FROM (SELECT DISTINCT {kind}_id AS id FROM log)""")
    if not in_order:
        _note_times(db)

    order, content = "seq" if in_order else "time NULLS FIRST, seq", "0"
    step = "position"
    if rule == "last-basket":
        # Each row with no time is a basket of its own. Within a basket only the rows' contents set the order.
        order = "time NULLS FIRST, if(time IS NULL, seq, i), rating, content"
        content = f"md5_number(to_json([{', '.join(details)}]))" if details else "0"
        step = "dense_rank() OVER (PARTITION BY u ORDER BY time NULLS FIRST, if(time IS NULL, seq, 0)) - 1"
    drawn = str(TRAIN)
    if rule == "random":
        _draw_parts(db)
        order, drawn = f"drawn, {order}", "(SELECT part FROM parts WHERE parts.seq = log.seq)"
    db.run(f"""CREATE TABLE ordered AS
        SELECT seq, u, i, time, rating, drawn,
               (row_number() OVER (PARTITION BY u ORDER BY {order}) - 1)::INT AS position,
               ({step})::INT AS step
        FROM (SELECT seq, users.n AS u, items.n AS i, time, rating, {content} AS content, {drawn} AS drawn
              FROM log JOIN users ON user_id = users.id JOIN items ON item_id = items.id)""")
    db.run("CREATE TABLE lengths AS SELECT u, max(step) + 1 AS steps FROM ordered GROUP BY u")
    db.run(f"CREATE VIEW placed AS SELECT *, {_part(db, rule)} AS part FROM ordered JOIN lengths USING (u)")
    _note_unevaluated(db, rule)


def _draw_parts(db: Database) -> None:
    """The paper's split of reviews: 80/10/10 at random, with a row of every user and item in training."""
    db.run(f"""CREATE TABLE parts AS
        WITH hashed AS (SELECT *, md5(to_json([user_id, item_id, time::VARCHAR])) AS hash FROM log),
        marked AS (SELECT seq, hash, row_number() OVER (PARTITION BY user_id ORDER BY hash, seq) = 1
            OR row_number() OVER (PARTITION BY item_id ORDER BY hash, seq) = 1 AS forced FROM hashed),
        ranked AS (SELECT *, cume_dist() OVER (ORDER BY forced DESC, hash, seq) AS share FROM marked)
        SELECT seq, if(forced OR share <= 0.8, {TRAIN}, if(share <= 0.9, {VALID}, {TEST})) AS part
        FROM ranked""")
    db.notes.append(
        "A random split trains on the future. It is only for comparing with the paper's review tasks."
    )


def _note_times(db: Database) -> None:
    [(untimed, first, last)] = db.rows("SELECT count(*) - count(time), min(time), max(time) FROM log")
    if last is None:
        db.notes.append(
            "The log has no times, so each user's rows are taken to be oldest first, and each is a basket. "
            "A rising order number serves as a time: --column time=NAME."
        )
        return
    if untimed:
        db.notes.append(f"{untimed:,} rows have no time. They open their users' histories, in file order.")
    if first >= 0 and last < _FIRST_YEAR:
        db.notes.append(
            "The times are small numbers, not dates. They set the order and are stored as seconds."
        )


def _part(db: Database, rule: str) -> str:
    if rule in ("none", "random"):
        return "drawn"
    if rule == "time":
        valid, test = _cuts(db)
        # The running maximum matters only where a published order disagrees with its times.
        reached = "max(time) OVER (PARTITION BY u ORDER BY position)"
        return f"if({reached} >= {test}, {TEST}, if({reached} >= {valid}, {VALID}, {TRAIN}))"
    return f"""CASE WHEN steps < {MIN_HISTORY} THEN {TRAIN} WHEN step = steps - 1 THEN {TEST}
                    WHEN step = steps - 2 THEN {VALID} ELSE {TRAIN} END"""


def _cuts(db: Database) -> tuple[int, int]:
    first = db.value("SELECT min(time) FROM ordered")
    if first is None:
        raise P5Error("--split time needs times, and the log has none. Name them with --column time=NAME.")
    cuts = []
    for name, share in _CUTS.items():
        given = str(getattr(db.options, name) or "")
        sql = values.iso_time(literal(given)) if given else f"quantile_disc(time, {share}) FROM ordered"
        if (given and not given[:4].isdigit()) or (cut := db.value(f"SELECT {sql}")) is None:
            raise P5Error(f"--{name.replace('_', '-')} takes an ISO date such as 2024-03-31, not {given!r}.")
        cuts.append(cut)
    valid, test = cuts
    start, valid_text, test_text = (
        db.value(f"SELECT make_timestamp_ns({t})::VARCHAR") for t in (first, *cuts)
    )
    if not first < valid < test:
        raise P5Error(
            f"The log's start ({start}), validation ({valid_text}) and test ({test_text}) must come in that "
            "order. Set --valid-from and --test-from."
        )
    db.notes.append(f"Validation starts at {valid_text} and test at {test_text}, UTC.")
    return valid, test


def _note_unevaluated(db: Database, rule: str) -> None:
    if rule == "time":
        if new := db.value(f"SELECT count(*) FROM placed WHERE position = 0 AND part <> {TRAIN}"):
            db.notes.append(f"{new:,} users first appear after the cut and have no training rows.")
    elif rule not in ("none", "random") and (
        short := db.value(f"SELECT count(*) FROM lengths WHERE steps < {MIN_HISTORY}")
    ):
        unit = "baskets (distinct times)" if rule == "last-basket" else "rows"
        db.notes.append(
            f"{short:,} users have fewer than {MIN_HISTORY} {unit}. They train, but are not evaluated."
        )
