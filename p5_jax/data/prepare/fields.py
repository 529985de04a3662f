"""Which column of a log fills each field. A name proposes a column, and its values must bear that out."""

import re
import statistics
from collections.abc import Sequence

from p5_jax.data import columns
from p5_jax.data.columns import key, snake_case
from p5_jax.data.prepare import events, values
from p5_jax.data.prepare.database import Database
from p5_jax.data.prepare.table import RawTable, mostly
from p5_jax.data.prepare.times import COMPACT_DATE, UNIX_TIME
from p5_jax.errors import P5Error

_NUMBER = r"[-+]?\d+([.,]\d+)?"
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_DATE = (
    r"((19|20)\d\d[-/.年][01]?\d[-/.月][0-3]?\d日?|\d\d?[-/.][0-3]?\d[-/.](19|20)?\d\d"
    rf"|(\w+,? )?(\d\d?[- ]{_MONTH}[-, ]+|{_MONTH} \d\d?,? )(19|20)?\d\d)([ T,:].*)?"
)
_YEAR_AND_MONTH = r"(19|20)\d\d[-/](0[1-9]|1[0-2])"
_CLOCK = r"\d\d?:\d\d.*"
# These search a name in snake case.
_NAMES_A_MOMENT = r"(^|_)(date|timestamp|datetime|dt|ts)($|_)|ed_(at|on)$"
_NAMES_A_TIME = rf"(time|date|stamp|epoch|unix|when|created)($|_)|{_NAMES_A_MOMENT}"
_NAMES_A_COUNT_OF_TIME = r"(^|_)time($|_)|^(day|week)(_no)?$"
_NAMES_A_DURATION = (
    "on_(page|site)|spent|dwell|watch|play|read|listen|duration|elapsed|total|load|response|zone"
)
_NAMES_AN_ID = r"(^|_)(id|no|nr|number|code|key)$"
_OTHER_DATES = "birth|dob|signup|join|since|regist|release|launch|publish|expir"
_AMOUNTS = ("amount", "total", "linetotal", "totalprice", "price", "unitprice", "sales", "revenue")
_LONGEST_TITLE = 100  # characters, in the median description that is taken for a title


def choose(db: Database, table: RawTable, kind: columns.Format) -> dict[str, str]:
    """Field -> column."""
    named = {**kind.columns, **db.options.columns}
    by_key = {key(column): column for column in table.header}
    usual = columns.LOG | {"title": [*columns.LOG["title"], *columns.DESCRIPTIONS]}
    for field, names in usual.items():
        fitting = [name for name in names if name in by_key and _fits(db, table, field, by_key[name])]
        usual[field] = names if field in ("user", "item") and not fitting else fitting
    fields = columns.match(table.header, usual, named)
    if "explanation" not in fields:  # then the feature word is extracted too, and this column is not it
        fields.pop("feature", None)
    if "time" not in named and (time := _time(db, table, fields)):
        fields["time"] = time
    if "user" not in named and key(fields["user"]) in columns.LOG["session"]:
        _check_session_as_user(db, table, fields)
    if (
        "title" not in named
        and key(fields.get("title", "")) == "title"
        and "review" in fields
        and "summary" not in fields
    ):
        name = fields["title"]
        raise P5Error(
            f"Column {name} could head the review or name the item. "
            f"Pass --column summary={name} or --column title={name}."
        )
    if not {"quantity", "event"} & {*fields, *named}:
        _check_amounts(db, table)
    _check_parts(table, fields)
    return {field: fields[field] for field in columns.LOG if field in fields}


def is_title(descriptions: Sequence[str]) -> bool:
    return bool(descriptions) and statistics.median(map(len, descriptions)) <= _LONGEST_TITLE


def date_beside(db: Database, table: RawTable, time: str) -> str | None:
    """The column of dates that goes with a column which may hold only times of day."""
    prefix, others = key(time).removesuffix("time"), [column for column in table.header if column != time]
    dates = [column for column in others if key(column) == f"{prefix}date"]
    if not dates and mostly(_CLOCK, table.sample(db, time)):
        dates = [column for column in others if _holds_times(db, table, column)]
    return dates[0] if len(dates) == 1 else None


def _fits(db: Database, table: RawTable, field: str, column: str) -> bool:
    if field in ("user", "item", "basket", "session"):
        return bool(table.sample(db, column))
    if field == "quantity":
        return mostly(_NUMBER, table.sample(db, column))
    if field == "event":
        return events.are_types(column, table.sample(db, column))
    if field == "status":
        return bool(db.value(f"SELECT bool_or({events.says_cancelled(table, column)}) FROM {table.name}"))
    if key(column) in columns.DESCRIPTIONS:
        return is_title(table.sample(db, column)) and not _mostly_varies(db, table, column)
    return True


def _mostly_varies(db: Database, table: RawTable, description: str) -> bool:
    """Whether descriptions are of rows rather than of items, as notes on an order are."""
    item = columns.match(table.header, columns.LOG, db.options.columns)["item"]
    texts = (
        f"SELECT count(DISTINCT {table.cell(description)}) AS n FROM {table.name} GROUP BY {table.cell(item)}"
    )
    return db.value(f"SELECT median(n) > 1 FROM ({texts})")


def _holds_times(db: Database, table: RawTable, column: str) -> bool:
    """Whether the values are dates. Numbers that could be dates count only under a name that says so."""
    sample = table.sample(db, column)
    if re.search(_NAMES_A_TIME, snake_case(column)):
        return mostly(f"{_DATE}|{COMPACT_DATE}|{UNIX_TIME}", sample)
    return mostly(_DATE, sample)


def _varies(db: Database, table: RawTable, column: str, within: str) -> bool:
    cell, group = table.cell(column), values.present(table.cell(within))
    changes = (
        f"SELECT 1 FROM {table.name} WHERE {group} NOTNULL GROUP BY {group} HAVING min({cell}) <> max({cell})"
    )
    return bool(db.value(f"{changes} LIMIT 1"))


def _time(db: Database, table: RawTable, fields: dict[str, str]) -> str | None:
    usual = fields.get("time")
    if usual and (date_beside(db, table, usual) or _holds_times(db, table, usual) or db.options.time_format):
        return _clock_beside(table, usual)

    def is_of_row(column: str) -> bool:
        """A date of birth or of release is the same in all of a user's or an item's rows."""
        if not re.search(_OTHER_DATES, key(column)):
            return True
        return all(_varies(db, table, column, fields[kind]) for kind in ("user", "item"))

    rest = [column for column in table.header if column not in fields.values() and is_of_row(column)]
    candidates = [column for column in rest if _holds_times(db, table, column)]
    # Small numbers and unknown spellings need a name that no duration would have.
    by_name = [column for column in rest if re.search(_NAMES_A_MOMENT, snake_case(column))]
    if usual and (not candidates or mostly(_NUMBER, table.sample(db, usual))):
        candidates.insert(0, usual)
    candidates = candidates or [column for column in by_name if table.sample(db, column)]
    if len(candidates) > 1:
        raise P5Error(f"The time could be {' or '.join(candidates)}. Choose with --column time=NAME.")
    if candidates and (
        re.search(_NAMES_A_TIME, snake_case(candidates[0]))
        or _varies(db, table, candidates[0], fields["user"])
    ):
        return _clock_beside(table, candidates[0])
    for column in candidates or [column for column in rest if _may_hold_times(db, table, column)]:
        raise P5Error(
            f"Column {column} could be the time of each row. "
            f"Pass --column time={column} if it is, or --column time= if it is not."
        )
    return None


def _may_hold_times(db: Database, table: RawTable, column: str) -> bool:
    name, sample = snake_case(column), table.sample(db, column)
    if re.search(_NAMES_A_COUNT_OF_TIME, name) and mostly(_NUMBER, sample):
        return not re.search(_NAMES_A_DURATION, name)
    if re.search(_NAMES_A_TIME, name):  # in an unknown spelling
        return mostly(r".*(19|20)\d\d.*", sample)
    return not re.search(_NAMES_AN_ID, name) and mostly(
        f"{COMPACT_DATE}|{UNIX_TIME}|{_YEAR_AND_MONTH}", sample
    )


def _clock_beside(table: RawTable, date: str) -> str:
    """The column of times of day that goes with a column of dates, or else that column itself."""
    clock = key(date).removesuffix("date") + "time"
    return next((column for column in table.header if key(column) == clock), date)


def _check_session_as_user(db: Database, table: RawTable, fields: dict[str, str]) -> None:
    """A session stands in for the user only if no other ID groups whole sessions, as a person's would."""
    session = fields["user"]
    for column in table.header:
        if column in fields.values() or not re.search(_NAMES_AN_ID, snake_case(column)):
            continue
        counts = (
            f"count(DISTINCT {table.cell(column)}) BETWEEN 2 AND count(DISTINCT {table.cell(session)}) - 1"
        )
        if not _varies(db, table, column, session) and db.value(f"SELECT {counts} FROM {table.name}"):
            raise P5Error(f"The user could be {column} or {session}. Choose with --column user=NAME.")


def _check_amounts(db: Database, table: RawTable) -> None:
    """With no quantities, money that goes back is the only sign of a return."""
    for column in table.header:
        amount = values.number(table.cell(column))
        if key(column) in _AMOUNTS and db.value(f"SELECT bool_or({amount} < 0) FROM {table.name}"):
            raise P5Error(
                f"Column {column} has negative values, which may be returns. "
                f"Pass --column quantity={column} if they are, or --column quantity= if not."
            )


def _check_parts(table: RawTable, fields: dict[str, str]) -> None:
    """A file that names a column otherwise than the rest would pass for rows of guests, or with no time."""
    for field in ("user", "item", "time", "event"):
        for part in table.parts:
            if field in fields and part.rowids and key(fields[field]) not in part.keys:
                raise P5Error(
                    f"{part.label} has no column {fields[field]}, which is the {field} in other files. "
                    "Give the column one name in all of them."
                )
