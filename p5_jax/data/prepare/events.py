"""What each row of a log is: a target, mere context, a return, or a line of a cancelled order."""

import re
import unicodedata
from collections.abc import Mapping, Sequence

from p5_jax.data.columns import key
from p5_jax.data.prepare import values
from p5_jax.data.prepare.database import Database, literals
from p5_jax.data.prepare.table import RawTable, mostly
from p5_jax.errors import P5Error, unknown

# A row's role. Rows of the same time are put in this order.
CONTEXT, TARGET, RETURN, CANCELLED = range(4)
MAX_TYPES = 1000
# These match a type of event in lower case without punctuation.
_OF = "(order|item|product|purchase|ecommerce)?"
_BUYS = "purchased?|buy|bought|transaction|order(ed)?|sale"
_PURCHASE = f"(placed|completed?)?{_OF}({_BUYS}){_OF}(placed|completed?)?"
_RETURN = f"{_OF}(return(ed)?|refund(ed)?|cancell?(ed|ation)?|chargeback){_OF}"
_VIEW = "(page|item|product|detail)?(view(ed)?|pv)(item|product)?"
_APPROVAL = "liked?|favou?rited?|fav"
_OTHER = ".*(cart|basket|click|checkout|wishlist|impression).*"
_CANCELLED = ("cancelled", "canceled", "refunded", "returned", "voided", "void", "failed")
_MOST_UNKNOWN_TYPES = 50  # with more values and none that is known, a column such as `event` names things


def are_types(column: str, sample: Sequence[str]) -> bool:
    """Whether a column's values are types of event."""
    known = "|".join((_PURCHASE, _RETURN, _VIEW, _APPROVAL, _OTHER))
    if key(column) == "type":
        return mostly(known, list(map(_plain, sample)))
    return bool(_matching(known, sample)) or 0 < len(set(sample)) <= _MOST_UNKNOWN_TYPES


def says_cancelled(table: RawTable, column: str) -> str:
    """SQL for whether a status, or a column such as `cancelled_at`, marks the row. NULL where it is empty."""
    text = f"lower({values.present(table.cell(column))})"
    if re.search("cancel|refund|return", key(column)) and "status" not in key(column):
        return f"({text} NOT IN ('0', '0.0', 'f', 'false', 'n', 'no'))"
    return f"(regexp_replace({text}, '^wc-', '') IN {literals(_CANCELLED)})"  # WooCommerce's prefix


def type_of(cell: str) -> str:
    return f"lower({values.present(cell)})"


def choose_targets(db: Database, table: RawTable, fields: Mapping[str, str]) -> tuple[list[str], list[str]]:
    """The log's types of event, the commonest first, and those among them that are targets."""
    asked = [name.strip().lower() for name in db.options.target_event]
    if "event" not in fields:
        if asked:
            raise P5Error("--target-event needs a column of events. Name it with --column event=NAME.")
        return [], []
    column = fields["event"]
    rows = db.rows(f"""
        WITH spellings AS MATERIALIZED (
            SELECT {table.cell(column)} AS text, count(*) AS n FROM {table.name} GROUP BY 1)
        SELECT {type_of("text")} AS type FROM spellings
        GROUP BY 1 HAVING type NOTNULL ORDER BY sum(n) DESC, 1 LIMIT {MAX_TYPES + 1}""")
    types = [name for (name,) in rows]
    if len(types) > MAX_TYPES:
        raise P5Error(f"{column} has over {MAX_TYPES:,} types of event. Pass --column event= if it has none.")
    for name in asked:
        if _plain(name) not in map(_plain, types):
            raise unknown("event", name, types)
        if _matching(_RETURN, [name]):
            raise P5Error(f"--target-event names {name}, but a return or cancellation is never a target.")
    possible = [name for name in types if not _matching(_RETURN, [name])]
    besides_views = [name for name in possible if not _matching(_VIEW, [name])]
    wanted = "|".join(re.escape(_plain(name)) for name in asked) or _PURCHASE
    if targets := _matching(wanted, possible):
        return types, targets
    if len(possible) == 1:
        return types, possible
    if len(besides_views) == 1 and _matching(_APPROVAL, besides_views):
        return types, besides_views
    raise P5Error(
        f"No event in {column} is a purchase: it has {', '.join(types[:20])}. Say which to predict with "
        "--target-event NAME,NAME, or pass --column event= to treat all rows alike."
    )


def role(fields: Mapping[str, str], types: Sequence[str], targets: Sequence[str]) -> str:
    """SQL for a row's role, from whichever of `event`, `quantity` and `cancelled` the log has."""
    bought = is_purchase(types, targets)
    cases = {
        "status": f"WHEN cancelled AND {bought} THEN {CANCELLED}",
        "quantity": f"WHEN quantity < 0 AND {bought} THEN {RETURN}",
        "event": f"""WHEN event IN {literals(_matching(_RETURN, types))} THEN {RETURN}
                     WHEN event NOT IN {literals(targets)} THEN {CONTEXT}""",
    }
    tests = " ".join(case for field, case in cases.items() if field in fields)
    return f"CASE {tests} ELSE {TARGET} END" if tests else str(TARGET)


def is_purchase(types: Sequence[str], targets: Sequence[str]) -> str:
    """SQL for whether a row is of the type that a return undoes."""
    return f"event IN {literals(_matching(_PURCHASE, types) or targets)}" if types else "true"


def mark_undone(db: Database, purchase: str) -> None:
    """Makes the table `undone`, of the purchases that later returns cancel in full.

    A return undoes the order that it names, or else the latest purchases that still stand. Only returns of
    the same split count, so that no row tells of a later split.
    """
    basket = "basket" if "basket" in db.columns("log") else "NULL"
    quantity = "abs(quantity)" if "quantity" in db.columns("log") else "NULL"
    history = "PARTITION BY u, i, part, lot ORDER BY position"
    db.run(f"""CREATE TABLE undone AS
        WITH acts AS (
            SELECT seq, u, i, part, position, placed.role = {RETURN} AS back, {quantity} AS units,
                   {basket} AS order_number
            FROM placed SEMI JOIN (FROM ordered WHERE role = {RETURN}) USING (u, i) JOIN log USING (seq)
            WHERE placed.role = {RETURN} OR (placed.role <> {CANCELLED} AND {purchase})),
        lots AS (
            SELECT *, if(back, bool_or(NOT back) OVER (PARTITION BY u, i, order_number ORDER BY position),
                         bool_or(back) OVER (PARTITION BY u, i, order_number, part)) AS is_matched,
                   if(is_matched, order_number, NULL) AS lot FROM acts),
        changes AS (  -- a return with no quantity is of the whole purchase before it
            SELECT *, last_value(if(back, NULL, units) IGNORE NULLS) OVER ({history}) AS last_bought,
                   if(back, -coalesce(units, last_bought, 1), coalesce(units, 1)) AS change FROM lots),
        holdings AS (SELECT *, sum(change) OVER ({history}) AS held FROM changes)
        SELECT seq FROM holdings
        QUALIFY change > 0 AND min(held) OVER ({history} DESC) <= held - change + 1e-9""")


def _matching(pattern: str, types: Sequence[str]) -> list[str]:
    return [name for name in types if re.fullmatch(pattern, _plain(name))]


def _plain(name: str) -> str:
    """A type as it is matched: `Add to cart.` and `add_to_cart` are one."""
    return key(unicodedata.normalize("NFKC", name))
