"""Cleaning of titles, reviews and category lists."""

import html
import html.entities
import json
import re
from collections.abc import Callable

import duckdb
import pyarrow as pa

from p5_jax.data.prepare.database import Database

# Only real HTML goes: `</s>`, `<item_7>`, `<3` and `a < b > c` are text.
_ATTRIBUTES = r"""(?:\s+[\w:-]+\s*=\s*(?:"[^"<>]*"|'[^'<>]*'|[^\s"'<>]+))*\s*/?>"""
_INLINE = re.compile(rf"</?(?:a|b|i|u|em|strong|span|font|sup|sub|small|big){_ATTRIBUTES}", re.I)
_BLOCK = re.compile(
    rf"</?(?:br|p|div|ul|ol|li|h[1-6]|hr|img|input|video|table|tbody|tr|td|th|blockquote){_ATTRIBUTES}", re.I
)
# The semicolon is required, or `rock&reggae` would gain a registered mark.
_ENTITY = re.compile(r"&(?:amp;)*(#\d{1,7};|#[xX][0-9a-fA-F]{1,6};|\w+;)")


def _unescape(entity: re.Match[str]) -> str:
    name = entity[1]
    return html.unescape("&" + name) if name[0] == "#" or name in html.entities.html5 else entity[0]


def strip_markup(text: str) -> str:
    return _ENTITY.sub(_unescape, _BLOCK.sub(" ", _INLINE.sub("", text)))


def join_categories(text: str) -> str:
    """A JSON list of levels as `a > b`, and a list of such lists as `a > b | c > d`."""
    try:
        levels = json.loads(text)
    except (ValueError, RecursionError):
        return text
    paths = levels if all(isinstance(level, list) for level in levels) else [levels]
    return " | ".join(" > ".join(map(str, path)) for path in paths)


def register(db: Database) -> None:
    """Defines `clean(text)` and `clean_categories(text)` in SQL. Python sees only the cells it must."""
    for function in (strip_markup, join_categories):
        text = duckdb.sqltypes.VARCHAR
        db.connection.create_function(function.__name__, _over_array(function), [text], text, type="arrow")  # type: ignore
    db.run(r"""
        CREATE MACRO clean(t) AS nullif(trim(regexp_replace(
            if(contains(t, '&') OR contains(t, '<'), strip_markup(t), t),
            '[\s\x00\x{a0}]{2,}|[\t\n\r\f\x00\x{a0}]', ' ', 'g')), '');
        CREATE MACRO clean_categories(t) AS clean(
            nullif(if(starts_with(t, '['), join_categories(t), t), '(no genres listed)'))""")


def _over_array(function: Callable[[str], str]) -> Callable[[pa.Array], pa.Array]:
    return lambda cells: pa.array([function(cell) for cell in cells.to_pylist()], pa.string())
