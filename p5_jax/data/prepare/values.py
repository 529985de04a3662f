"""SQL that reads times and ratings from text. An expression gives NULL for what it cannot read."""

from p5_jax.data.prepare.database import Database, literal
from p5_jax.data.prepare.table import RawTable
from p5_jax.errors import P5Error

_MISSING = "('na', 'n/a', '#n/a', 'nan', 'nat', 'null', 'none', '\\n', '-')"
_DAY_AND_MONTH = r"^(\d{1,2})[-/. ](\d{1,2}),?[-/. ]+(\d{4}|\d{2})(\D|$)"
# No %z here: with it, DuckDB reads 30 February as 1 March.
_CLOCKS = ("", " %H:%M", " %H:%M:%S", " %H:%M:%S.%f", " %I:%M %p", " %I:%M:%S %p")
_NAMED_MONTHS = [
    date.replace("%b", month) for date in ("%d %b %y", "%d %b %Y", "%b %d %Y") for month in ("%b", "%B")
]
_SECOND = 10**9


def present(cell: str) -> str:
    """The cell, or NULL where it holds a usual mark for a missing number."""
    return f"if(strlen({cell}) < 5 AND lower({cell}) IN {_MISSING}, NULL, {cell})"


def decimal_point(cell: str) -> str:
    """`4,5` as `4.5`. `1,234` is left alone, since its comma could mark thousands."""
    pointed = rf"regexp_replace({cell}, '^(-?\d+),(\d{{1,2}}|\d{{4,}})$', '\1.\2')"
    return f"if(contains({cell}, ','), {pointed}, {cell})"


def rating(cell: str) -> str:
    number = f"try_cast({decimal_point(cell)} AS DOUBLE)"
    return f"if(isfinite({number}), {number}, NULL)"


def iso_time(cell: str) -> str:
    """Nanoseconds since 1970. DuckDB's zoned times stop at microseconds, so the rest is added."""
    rest = rf"rpad(regexp_extract({cell}, ':\d\d\.\d{{6}}(\d{{1,3}})', 1), 3, '0')::BIGINT"
    return f"try(epoch_ns(try_cast({cell} AS TIMESTAMPTZ)) + if(strlen({cell}) > 26, {rest}, 0))"


def time(db: Database, table: RawTable, cell: str) -> str:
    """Nanoseconds since 1970, in whichever spellings the column uses."""
    if form := db.options.time_format:
        return f"try(epoch_ns(try_strptime({cell}, {literal(form)})))"
    number = rf"regexp_full_match({cell}, '-?\d+([.,]\d+)?')"
    compact = rf"regexp_full_match({cell}, '(19|20)\d\d(0[1-9]|1[0-2])[0-3]\d(\d{{4}}|\d{{6}})?')"
    [(has_words, all_compact)] = db.rows(
        f"""SELECT bool_or(NOT {number}), bool_and({compact} OR NOT {number} OR trim({cell}, '0') = '')
                   AND bool_or({compact}) FROM {table.name}"""
    )
    as_date = f"try(epoch_ns(try_strptime(rpad({cell}, 14, '0'), '%Y%m%d%H%M%S')))"
    numeric = as_date if all_compact else _epoch(cell)
    if not has_words:
        return numeric
    year_first = f"coalesce({iso_time(cell)}, {_spelt(db, table, cell, ['%Y %m %d'])})"
    year_last = _spelt(db, table, cell, [*_NAMED_MONTHS, *_day_and_month(db, table, cell)])
    return rf"""CASE WHEN regexp_matches({cell}, '^\d{{4}}[-/]|^\d{{4}}\.\d+\.') THEN {year_first}
                     WHEN {number} THEN {numeric} ELSE {year_last} END"""


def _spelt(db: Database, table: RawTable, cell: str, dates: list[str]) -> str:
    """A date in one of these formats, whatever its separators, with or without a time of day."""
    forms = [date + clock for date in dates for clock in _CLOCKS]
    spaced = rf"trim(regexp_replace({cell}, '^(\w+)[-/., ]+(\w+)[-/., ]+(\w+),?', '\1 \2 \3 '))"

    def parse(text: str, *forms: str) -> str:
        return f"try(epoch_ns(try_strptime({text}, [{', '.join(map(literal, forms))}])))"

    # A format that fails is slow, so the one that fits the first rows best is tried alone before the rest.
    counts = ", ".join(f"count({parse('text', form)})" for form in forms)
    [fits] = db.rows(f"SELECT {counts} FROM (SELECT {spaced} AS text FROM {table.name} LIMIT 50)")
    return f"coalesce({parse(spaced, forms[fits.index(max(fits))])}, {parse(spaced, *forms)})"


def _epoch(cell: str) -> str:
    """Seconds, or milli-, micro- or nanoseconds, told apart by size. Integers keep every digit."""
    whole = f"try_cast({cell} AS BIGINT)"
    unit = f"""CASE WHEN abs({whole}) < 1e11 THEN {_SECOND} WHEN abs({whole}) < 1e14 THEN 1000000
                    WHEN abs({whole}) < 1e17 THEN 1000 ELSE 1 END"""
    exact = f"try_cast(replace({cell}, ',', '.') AS DECIMAL(28, 9))"
    return f"""try(if(contains({cell}, '.') OR contains({cell}, ','),
        ({exact} * ({unit.replace(whole, exact)})::DECIMAL(10, 0))::BIGINT, {whole} * {unit}))"""


def _day_and_month(db: Database, table: RawTable, cell: str) -> list[str]:
    """The formats of dates like 03/04/2024, by the flag or by a date that reads only one way."""
    order = db.options.date_order
    if order is None:
        first, second = (f"regexp_extract(text, '{_DAY_AND_MONTH}', {n})::INT" for n in (1, 2))
        [(day_first, month_first, row, text)] = db.rows(f"""
            SELECT bool_or({first} > 12), bool_or({second} > 12), min(n), arg_min(text, n)
            FROM (SELECT rowid AS n, {cell} AS text FROM {table.name})
            WHERE regexp_matches(text, '{_DAY_AND_MONTH}')""")
        if row is None:
            return []
        if day_first == month_first:
            raise P5Error(
                f"{table.where(row)}: dates like {text!r} could be day-first or month-first. "
                "Pass --date-order day-first or --date-order month-first."
            )
        order = "day-first" if day_first else "month-first"
    start = "%d %m" if order == "day-first" else "%m %d"
    return [f"{start} %y", f"{start} %Y"]
