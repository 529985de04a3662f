"""SQL that reads numbers from text. An expression gives NULL for what it cannot read."""

_MISSING = "('na', 'n/a', '#n/a', 'nan', 'nat', 'null', 'none', '\\n', '-')"


def trimmed(cell: str) -> str:
    """Without the spaces around it. `trim` decodes every character, so ASCII with no space is spared it."""
    may_change = f"contains({cell}, ' ') OR strlen({cell}) <> length({cell})"
    return f"if({may_change}, nullif(trim({cell}), ''), nullif({cell}, ''))"


def is_missing(cell: str) -> str:
    """Whether the cell holds a usual mark for a missing number."""
    return f"(strlen({cell}) < 5 AND lower({cell}) IN {_MISSING})"


def present(cell: str) -> str:
    return f"if({is_missing(cell)}, NULL, {cell})"


def decimal_point(cell: str) -> str:
    """`4,5` as `4.5`. `1,234` is left alone, since its comma could mark thousands."""
    pointed = rf"regexp_replace({cell}, '^(-?\d+),(\d{{1,2}}|\d{{4,}})$', '\1.\2')"
    return f"if(contains({cell}, ','), {pointed}, {cell})"


def price(cell: str) -> str:
    """Text, with any plain number spelt one way: `1.200,25`, `1 200,25` and `1,200.25` are `1200.25`."""
    grouped = r"\d{1,3}((\.\d{3})+,\d+|(,\d{3})+\.\d+|([ \x{a0}\x{202f}]\d{3})+([.,]\d+)?)"
    marked = rf"regexp_replace({cell}, '[.,](\d+)$', '#\1')"
    joined = rf"replace(regexp_replace({marked}, '[^\d#]', '', 'g'), '#', '.')"
    return f"if(regexp_full_match({cell}, '{grouped}'), {joined}, {decimal_point(present(cell))})"


def quantity(cell: str) -> str:
    """A number that may have spaces in it, and be negative as accounts write it: `(2)` or `2-`."""
    unspaced = rf"regexp_replace({cell}, '[\s\x{{a0}}\x{{202f}}]', '', 'g')"
    signed = rf"regexp_replace({unspaced}, '^(?:\((.+)\)|(.+)-|\x{{2212}}(.+))$', '-\1\2\3')"
    return f"if({cell} IS NULL, NULL, coalesce({number(cell)}, {number(signed)}))"


def number(cell: str) -> str:
    value = f"try_cast({decimal_point(cell)} AS DOUBLE)"
    return f"if(isfinite({value}), {value}, NULL)"
