"""Splits the histories. Makes `placed`: the table `ordered`, with a `part` of TRAIN, VALID or TEST."""

from collections import Counter

from p5_jax.data.dataset import TEST, TRAIN, VALID
from p5_jax.data.prepare import times
from p5_jax.data.prepare.database import Database
from p5_jax.data.prepare.events import TARGET
from p5_jax.errors import P5Error

_CUTS = {"valid_from": 0.8, "test_from": 0.9}  # the share of targets before each cut, unless the user sets it


def cut_in_time(db: Database, dropped: Counter[str]) -> tuple[int, int]:
    """When validation and test start. Guests only train, so those after the first cut are dropped."""
    first = db.value("SELECT min(time) FROM log")
    if first is None:
        raise P5Error("--split time needs times, and the log has none. Name them with --column time=NAME.")
    valid, test = (
        times.of_flag(db, f"--{name.replace('_', '-')}", str(given))
        if (given := getattr(db.options, name))
        else db.value(
            f"SELECT coalesce(quantile_disc(time, {share}), {first}) FROM log WHERE role = {TARGET}"
        )
        for name, share in _CUTS.items()
    )
    start, valid_text, test_text = (
        db.value(f"SELECT make_timestamp_ns({t})::VARCHAR") for t in (first, valid, test)
    )
    if not first < valid < test:
        raise P5Error(
            f"The log's start ({start}), validation ({valid_text}) and test ({test_text}) must come in that "
            "order. Set --valid-from and --test-from."
        )
    db.notes.append(f"Validation starts at {valid_text} and test at {test_text}, UTC.")
    late = f"SELECT user_id FROM log WHERE guest AND time >= {valid}"
    dropped["guests after the cut"] += db.value(f"DELETE FROM log WHERE guest AND user_id IN ({late})")
    return valid, test


def by_time(db: Database, valid: int, test: int) -> None:
    """A visit that straddles a cut goes to the later split, so that nothing after the cut is trained on."""
    # Earlier steps matter only where a published order disagrees with its times.
    reached = "max(time) OVER (PARTITION BY u ORDER BY step)"
    part = f"if({reached} >= {test}, {TEST}, if({reached} >= {valid}, {VALID}, {TRAIN}))"
    db.run(f"CREATE TABLE placed AS FROM ordered SELECT *, {part}::TINYINT AS part")
    if new := db.value(f"SELECT count(*) FROM placed WHERE position = 0 AND part <> {TRAIN}"):
        db.notes.append(f"{new:,} users first appear after the cut and have no training rows.")


def by_last_steps(db: Database, steps: str) -> None:
    """Holds out the last two steps with a target, of each user who has three. `steps` is their name."""
    db.run(f"""CREATE TABLE starts AS
        WITH ends AS (SELECT u, max(step) AS test FROM ordered WHERE role = {TARGET} GROUP BY u)
        SELECT u, max(step) AS valid, test FROM ordered JOIN ends USING (u)
        WHERE role = {TARGET} AND step < test AND u NOT IN (SELECT n FROM users WHERE guest)
        GROUP BY u, test HAVING min(step) < max(step);
        CREATE VIEW placed AS FROM ordered LEFT JOIN starts USING (u)
        SELECT ordered.*, if(step >= test, {TEST}, if(step >= valid, {VALID}, {TRAIN})) AS part""")
    if short := db.value("SELECT count(*) FROM users WHERE NOT guest AND n NOT IN (SELECT u FROM starts)"):
        db.notes.append(f"{short:,} users have fewer than 3 {steps}. They train, but are not evaluated.")


def at_random(db: Database) -> None:
    """The paper's split of reviews: 80/10/10, with a target of every user and item in training."""
    first = f"ORDER BY role <> {TARGET}, hash, seq"
    db.run(f"""CREATE TABLE placed AS
        WITH hashed AS (
            SELECT ordered.*, guest, md5(to_json([users.id, items.id, time::VARCHAR])) AS hash
            FROM ordered JOIN users ON u = users.n JOIN items ON i = items.n),
        marked AS (
            SELECT *, guest OR row_number() OVER (PARTITION BY u {first}) = 1
                OR row_number() OVER (PARTITION BY i {first}) = 1 AS needed FROM hashed),
        steps AS (
            SELECT u, step, bool_or(needed) AS forced, arg_min(hash, position) AS draw, min(seq) AS seq
            FROM marked GROUP BY u, step),
        ranked AS (SELECT *, cume_dist() OVER (ORDER BY forced DESC, draw, seq) AS share FROM steps),
        parts AS (
            SELECT u, step, if(forced OR share <= 0.8, {TRAIN}, if(share <= 0.9, {VALID}, {TEST})) AS part
            FROM ranked)
        SELECT * REPLACE ((row_number() OVER (PARTITION BY u ORDER BY part, position) - 1)::INT AS position,
                          (dense_rank() OVER (PARTITION BY u ORDER BY part, step) - 1)::INT AS step)
        FROM ordered JOIN parts USING (u, step)""")
    db.notes.append(
        "A random split trains on the future. It is only for comparing with the paper's review tasks."
    )


def not_at_all(db: Database) -> None:
    db.run(f"CREATE VIEW placed AS SELECT *, {TRAIN} AS part FROM ordered")
