"""Rows with no user: which IDs stand for no one, and whose such a row is."""

from collections.abc import Mapping

from p5_jax.data import columns
from p5_jax.data.prepare.database import Database, literal, literals
from p5_jax.data.prepare.table import RawTable
from p5_jax.errors import P5Error

_WORDS = (
    r"#?n/?a|nan|<na>|null|nil|none|\\n|-+|\?|undefined|unknown|\(not set\)|anon"
    r"|(anonymous|guest)([ _-]?(user|customer|checkout))?|0{8}(-0+)+"
)
_NUMBERS = r"0+|-1"


def placeholders(db: Database, table: RawTable, fields: Mapping[str, str]) -> list[str]:
    """The user IDs that stand for no one. An ID with one visit is left alone, since it merges nobody."""
    if db.options.guest_user is not None:
        return [name for name in db.options.guest_user if name]
    user = table.cell(fields["user"])
    suspects = db.rows(f"""
        SELECT DISTINCT {user}, regexp_full_match({user}, '{_NUMBERS}') FROM {table.name}
        WHERE regexp_full_match({user}, '{_WORDS}|{_NUMBERS}', 'i') ORDER BY 1""")
    if not suspects:
        return []
    acts = [table.cell(fields[field]) for field in ("session", "basket", "time") if field in fields]
    db.run(f"""CREATE TABLE activity AS
        SELECT {user} AS id, count(DISTINCT hash(coalesce({", ".join([*acts, "rowid::VARCHAR"])}))) AS visits
        FROM {table.name} WHERE {user} NOTNULL GROUP BY 1""")
    [(most, coded, counts_from_zero, signed)] = db.rows(f"""
        SELECT max(visits), avg(regexp_matches(id, '[0-9@]')::INT) > 0.9,
               bool_or(regexp_full_match(id, '0*[12]')), bool_or(starts_with(id, '-'))
        FROM activity WHERE id NOT IN {literals(name for name, _ in suspects)}""")
    chosen = []
    for name, is_number in suspects:
        visits = db.value(f"SELECT visits FROM activity WHERE id = {literal(name)}")
        if visits < 2:
            continue
        # A word among codes is no code, and nor is -1 among unsigned numbers.
        if (not is_number and (coded or most is None)) or (name == "-1" and most and not signed):
            chosen.append(name)
        # Research data numbers its users from 0. A shop's export, which has orders, seldom does.
        elif not is_number or (most and (not counts_from_zero or visits > most * _leeway(fields))):
            raise P5Error(
                f"User {name} has {visits:,} visits, and may stand for everyone who was not logged in. "
                f"Pass --guest-user={name} if so, or --guest-user '' if it is one person."
            )
    return chosen


def _leeway(fields: Mapping[str, str]) -> float:
    """How many times busier than anyone else a user 0 may be."""
    return 1 if "basket" in fields or "session" in fields else 1.5


def label(table: RawTable, fields: Mapping[str, str]) -> str:
    """SQL for the ID of a row's guest: one for each session, or else order, or else browser, or else row."""
    browsers = [
        name for name in table.header if columns.key(name) in columns.VISITORS and name != fields["user"]
    ]
    owners = [f"'{field}:' || {field}" for field in ("session", "basket") if field in fields]
    owners += [f"'visitor:' || {table.cell(name)}" for name in browsers]
    return f"""'guest:' || coalesce({", ".join([*owners, "'row:' || (seq + 1)"])})"""


def join_their_users(db: Database) -> None:
    """Gives a guest's rows to the user who is named in the same session or order, as after logging in."""
    if not db.value("SELECT bool_or(guest) FROM log"):
        return
    for act in ("session", "basket"):
        if act in db.columns("log"):
            db.run(f"""UPDATE log SET user_id = known.user_id, guest = false FROM (
                SELECT {act}, min(user_id) AS user_id FROM log
                WHERE NOT guest AND {act} IN (SELECT {act} FROM log WHERE guest)
                GROUP BY 1 HAVING min(user_id) = max(user_id)) AS known
                WHERE log.guest AND log.{act} = known.{act}""")
