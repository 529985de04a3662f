"""SQL that reads a column of times as nanoseconds since 1970, and gives NULL for what it cannot read."""

import re

from p5_jax.data.prepare.database import Database, literal
from p5_jax.data.prepare.options import listed
from p5_jax.data.prepare.table import RawTable
from p5_jax.errors import P5Error

SECOND = 10**9
DAY = 86_400 * SECOND
UNIX_TIME = r"[12]\d{9}(\d{3}){0,3}([.,]\d+)?"  # from 2001 to 2065
COMPACT_DATE = r"(19|20)\d\d(0[1-9]|1[0-2])[0-3]\d(\d{4}|\d{6})?"
_YEAR_LAST = r"[0-3]?\d[0-3]\d(19|20)\d\d(\d{4}|\d{6})?"  # 31012024
_DAY_AND_MONTH = r"^(\d{1,2})[-/. ](\d{1,2}),?[-/. ]+(\d{4}|\d{2})(\D|$)"
# No %z here: with it, DuckDB reads 30 February as 1 March.
_CLOCKS = ("", " %H:%M", " %H:%M:%S", " %H:%M:%S.%f", " %I:%M %p", " %I:%M:%S %p")
_NAMED_MONTHS = [
    date.replace("%b", month) for date in ("%d %b %y", "%d %b %Y", "%b %d %Y") for month in ("%b", "%B")
]
_DATES = {
    "day-first": ["%d %m %y", "%d %m %Y"],
    "month-first": ["%m %d %y", "%m %d %Y"],
    "year-first": ["%y %m %d"],
}
_ZONE_NAME = r":\d\d(?:\.\d+)? ?([A-Z]{3,5})$"
# Only abbreviations with one usual meaning. BST, CST and IST each have several.
_ZONES = {
    **{
        "UTC": "+00:00",
        "GMT": "+00:00",
        "CET": "+01:00",
        "CEST": "+02:00",
        "EET": "+02:00",
        "EEST": "+03:00",
    },
    **{"EST": "-05:00", "EDT": "-04:00", "MST": "-07:00", "MDT": "-06:00", "PST": "-08:00", "PDT": "-07:00"},
    **{"JST": "+09:00", "KST": "+09:00"},
}
_SPREADSHEET_DAYS = (25_569, 73_051)  # how spreadsheets number the first days of 1970 and 2100


def iso(cell: str) -> str:
    """DuckDB's zoned times stop at microseconds, so the rest is added."""
    rest = rf"rpad(regexp_extract({cell}, ':\d\d\.\d{{6}}(\d{{1,3}})', 1), 3, '0')::BIGINT"
    return f"try(epoch_ns(try_cast({cell} AS TIMESTAMPTZ)) + if(strlen({cell}) > 26, {rest}, 0))"


def of_flag(db: Database, flag: str, text: str) -> int:
    """The time that the user gave as a flag's value."""
    time = db.value(f"SELECT {iso(literal(text))}") if text[:4].isdigit() else None
    if time is None:
        raise P5Error(f"{flag} takes an ISO date such as 2024-03-31, not {text!r}.")
    return time


def parse(db: Database, table: RawTable, column: str, cell: str) -> str:
    """Reads whichever spellings the column uses. `cell` is SQL for its text."""
    if form := db.options.time_format:
        return f"try(epoch_ns(try_strptime({cell}, {literal(form)})))"
    if db.value(f"SELECT bool_and(regexp_full_match({cell}, '{UNIX_TIME}')) FROM {table.name}"):
        return _unix(cell)  # the usual case in a large log, and the quickest to tell
    number = rf"regexp_full_match({cell}, '-?\d+([.,]\d+)?')"
    [(numbers, dates)] = db.rows(f"""
        SELECT count_if(number), count_if(NOT number AND regexp_matches(text, '\\d'))
        FROM (SELECT {cell} AS text, {number} AS number FROM {table.name})""")
    numeric = _numeric(db, table, column, cell, number, among_dates=bool(dates)) if numbers else "NULL"
    if not dates:
        return numeric
    zoned = _with_offsets(db, table, cell)
    year_first = f"coalesce({iso(zoned)}, {_spelt(db, table, cell, ['%Y %m %d'])})"
    year_last = _spelt(db, table, cell, [*_NAMED_MONTHS, *_day_and_month(db, table, cell)])
    return rf"""CASE WHEN regexp_matches({cell}, '^\d{{4}}[-/]|^\d{{4}}\.\d+\.') THEN {year_first}
                     WHEN {number} THEN {numeric} ELSE {year_last} END"""


def _numeric(db: Database, table: RawTable, column: str, cell: str, number: str, among_dates: bool) -> str:
    """Numbers are compact dates, Unix times, a spreadsheet's days or a count, as the whole column shows."""
    size = f"abs(try_cast(replace({cell}, ',', '.') AS DOUBLE))"
    compact = f"regexp_full_match({cell}, '{COMPACT_DATE}')"
    first_day, last_day = _SPREADSHEET_DAYS
    [(total, compacts, year_last, six_digits, days, small, middling, row, text)] = db.rows(f"""
        SELECT count(*), count_if(compact),
               count_if(NOT compact AND strlen(text) <> 13 AND regexp_full_match(text, '{_YEAR_LAST}')),
               count_if(size BETWEEN 100000 AND 991231), count_if(size BETWEEN {first_day} AND {last_day}),
               count_if(size < 1e8 AND NOT compact), count_if(size BETWEEN 1e8 AND 6e8),
               min(n), arg_min(text, n)
        FROM (SELECT rowid AS n, {cell} AS text, {size} AS size, {compact} AS compact
              FROM {table.name} WHERE {number})""")
    called_date = bool(re.search("date|day|dt$", column, re.I))
    if 2 * year_last > total or (called_date and 2 * six_digits > total):
        raise P5Error(
            f"{table.where(row)}: dates like {text!r} do not show which digits are the day, month and year. "
            "Say so with --time-format, as in --time-format %d%m%Y."
        )
    if (called_date and 2 * days > total) or ("time" in column.lower() and days == total):
        seconds = f"round(({size} - {first_day}) * 86400)::BIGINT"
        return f"if({size} BETWEEN {first_day} AND {last_day}, {seconds} * {SECOND}, NULL)"
    unix = _unix(cell)
    has_compacts = compacts and 2 * compacts >= small
    # A count that starts from zero passes through the middling sizes. Unix times since 1989 lie above them.
    if small and (among_dates or has_compacts or (2 * small <= total and not middling)):
        unix = f"if({size} < 1e8, NULL, {unix})"
    if not has_compacts:
        return unix
    return f"if({compact}, try(epoch_ns(try_strptime(rpad({cell}, 14, '0'), '%Y%m%d%H%M%S'))), {unix})"


def _unix(cell: str) -> str:
    """Seconds, or milli-, micro- or nanoseconds, told apart by size. Integers keep every digit."""
    whole = f"try_cast({cell} AS BIGINT)"
    unit = f"""CASE WHEN abs({whole}) < 1e11 THEN {SECOND} WHEN abs({whole}) < 1e14 THEN 1000000
                    WHEN abs({whole}) < 1e17 THEN 1000 ELSE 1 END"""
    exact = f"try_cast(replace({cell}, ',', '.') AS DECIMAL(28, 9))"
    return f"""try(if(contains({cell}, '.') OR contains({cell}, ','),
        ({exact} * ({unit.replace(whole, exact)})::DECIMAL(10, 0))::BIGINT, {whole} * {unit}))"""


def _with_offsets(db: Database, table: RawTable, cell: str) -> str:
    """The cell with its zone as an offset that touches the time, which is how DuckDB reads one surely."""
    zones = dict(_ZONES)
    for text in listed(db.options.time_zone):
        if not (given := re.fullmatch(r"([A-Za-z]+)=([-+]\d\d(:?\d\d)?)", text)):
            raise P5Error(
                f"--time-zone takes an abbreviation and its offset, as in BST=+01:00, not {text!r}."
            )
        zones[given[1].upper()] = given[2]
    endings = db.rows(rf"""
        SELECT regexp_extract(upper({cell}), '{_ZONE_NAME}', 1), min(rowid) FROM {table.name}
        WHERE regexp_matches({cell}, '([A-Za-z]{{3}}| [-+]\d\d:?\d\d)$') GROUP BY 1 ORDER BY 2""")
    if endings:
        cell = rf"regexp_replace({cell}, ' ([-+]\d\d:?\d\d)$', '\1')"
    for name, row in endings:
        if name in zones:
            cell = f"regexp_replace({cell}, ' ?{name}$', '{zones[name]}', 'i')"
        elif name:
            raise P5Error(
                f"{table.where(row)}: the zone {name} can have several meanings. "
                f"Give its offset from UTC, as in --time-zone {name}=+01:00."
            )
    return cell


def _spelt(db: Database, table: RawTable, cell: str, dates: list[str]) -> str:
    """A date in one of these formats, whatever its separators, with or without a time of day."""
    forms = [date + clock for date in dates for clock in _CLOCKS]
    spaced = rf"trim(regexp_replace({cell}, '^(\w+)[-/., ]+(\w+)[-/., ]+(\w+),?', '\1 \2 \3 '))"

    def read(text: str, *forms: str) -> str:
        return f"try(epoch_ns(try_strptime({text}, [{', '.join(map(literal, forms))}])))"

    # A format that fails is slow, so the one that fits the first rows best is tried alone before the rest.
    counts = ", ".join(f"count({read('text', form)})" for form in forms)
    [fits] = db.rows(f"SELECT {counts} FROM (SELECT {spaced} AS text FROM {table.name} LIMIT 50)")
    return f"coalesce({read(spaced, forms[fits.index(max(fits))])}, {read(spaced, *forms)})"


def _day_and_month(db: Database, table: RawTable, cell: str) -> list[str]:
    """The formats of dates like 03/04/24, by the flag or by the one order that fits the whole column."""
    if db.options.date_order:
        return _DATES[db.options.date_order]
    a, b, c = (f"regexp_extract(text, '{_DAY_AND_MONTH}', {n})" for n in (1, 2, 3))
    # A first number that takes 28 values is the day of the month: no log has 28 years of two digits.
    [(day_first, month_first, year_first, row, text)] = db.rows(f"""
        SELECT max(a::INT) <= 31 AND max(b::INT) <= 12, max(a::INT) <= 12,
               max(b::INT) <= 12 AND bool_and(strlen(a) = 2 AND c::INT BETWEEN 1 AND 31)
                   AND count(DISTINCT a) < 28, min(n), arg_min(text, n)
        FROM (SELECT n, text, {a} AS a, {b} AS b, {c} AS c
              FROM (SELECT rowid AS n, {cell} AS text FROM {table.name})
              WHERE regexp_matches(text, '{_DAY_AND_MONTH}'))""")
    if row is None:
        return []
    orders = [order for order, fits in zip(_DATES, (day_first, month_first, year_first), strict=True) if fits]
    if len(orders) != 1:
        orders = orders or list(_DATES)
        flags = " or ".join(f"--date-order {order}" for order in orders)
        raise P5Error(
            f"{table.where(row)}: dates like {text!r} could be {' or '.join(orders)}. Pass {flags}."
        )
    return _DATES[orders[0]]
