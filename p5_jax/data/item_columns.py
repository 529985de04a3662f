"""The item table's columns, which are stored as text, read as the numbers, dates and labels of a rule."""

import contextlib
import re
import unicodedata
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import scipy.sparse as sp

from p5_jax.data import columns
from p5_jax.data.dataset import Dataset, once_per_dataset
from p5_jax.errors import P5Error, unknown
from p5_jax.ragged import Ragged

ISO_DATE = r"\d{4}-\d\d-\d\d"
_CURRENCY = re.compile(r"^(?:[$€£¥₹₽]|[A-Z]{3}\s)|(?:[$€£¥₹₽]|\s[A-Z]{3})$")
# Spellings that have one reading only, each with its marks for thousands and for decimals.
_SPELLINGS = (
    (re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d{1,2})?"), ",", "."),
    (re.compile(r"-?\d{1,3}((,\d{3})+\.\d+|(,\d{3}){2,})"), ",", "."),
    (re.compile(r"-?(0,\d+|\d+,(\d{1,2}|\d{4,})|\d{1,3}((\.\d{3})+,\d+|(\.\d{3}){2,}))"), ".", ","),
)
_IN_DOUBT = re.compile(r"-?[1-9]\d{0,2}[,.]\d{3}")


class ItemColumn:
    """One column. Each distinct cell is read once, and an empty cell matches nothing."""

    def __init__(self, name: str, cells: pa.ChunkedArray) -> None:
        encoded = cells.cast(pa.string()).combine_chunks().dictionary_encode()
        self._name, self._distinct = name, encoded.dictionary
        self._places = encoded.indices.fill_null(len(self._distinct)).to_numpy()
        self.is_present = self._places < len(self._distinct)

    @cached_property
    def numbers(self) -> np.ndarray:
        """NaN where a cell holds none. Other cells say what the mark in `1,250` or `1.250` is."""
        cells = [_bare(cell) for cell in self._distinct.to_pylist()]
        sure = [cell for cell in cells if not _IN_DOUBT.fullmatch(cell) and not np.isnan(as_number(cell))]
        point = next(
            (
                mark
                for mark in ",."
                if any(re.search(rf"[{mark}]\d+$", x) and x.count(mark) == 1 for x in sure)
            ),
            "",
        )
        for cell in (cell for cell in cells if not point and "." in cell and _IN_DOUBT.fullmatch(cell)):
            raise P5Error(
                f"The items' {self._name} has {cell}, whose point may mark thousands or decimals. "
                "Write thousands without it, or decimals with another number of digits."
            )
        return self._read("numbers", lambda cell: as_number(cell, point or "."), np.nan)

    @cached_property
    def dates(self) -> np.ndarray:
        """The day of each cell that begins with one, or else NaT."""
        return self._read("dates such as 2026-11-30", _as_date, np.datetime64("NaT", "D"))

    def containing(self, text: str) -> np.ndarray:
        """In any case."""
        found = pc.match_substring(self._lower, text.lower())
        return np.append(found.to_numpy(zero_copy_only=False), False)[self._places]

    def among(self, values: Sequence[str | float]) -> np.ndarray:
        """Text matches in any case, but for an ID. A category matches any level of an item's own."""
        texts, numbers = [], []
        for value in values:
            if isinstance(value, str) or self._name == "item_id":
                texts.append(self._folded(str(value).removesuffix(".0" if isinstance(value, float) else "")))
            else:
                numbers.append(float(value))
        labels, marks = self._labels
        wanted = pc.is_in(labels, pa.array(texts, pa.string())).to_numpy(zero_copy_only=False)
        found = (marks @ wanted > 0)[self._places]
        return found | np.isin(self.numbers, numbers) if numbers else found

    @cached_property
    def groups(self) -> sp.csr_array:
        """[items, groups]. A cell is one group, or under `categories` one for each of its paths."""
        return self._marked(self._paths)[1][self._places]

    @cached_property
    def _lower(self) -> pa.Array:
        return pc.utf8_lower(self._distinct)

    @cached_property
    def _labels(self) -> tuple[pa.Array, sp.csr_array]:
        def labels(cell: str) -> list[str]:
            found = {cell}
            for path in self._paths(cell) if self._name == "categories" else ():
                levels = [level.strip() for level in path.split(">")]
                found |= {*levels, *(" > ".join(levels[: depth + 1]) for depth in range(len(levels)))}
                found |= {part.strip() for level in levels for part in re.split("[,;]", level)}
            return sorted(found)

        return self._marked(labels)

    def _paths(self, cell: str) -> list[str]:
        return [path.strip() for path in cell.split("|")] if self._name == "categories" else [cell]

    def _folded(self, text: str) -> str:
        return text if self._name == "item_id" else text.casefold()

    def _marked(self, split: Callable[[str], list[str]]) -> tuple[pa.Array, sp.csr_array]:
        """The distinct parts of all cells, and [distinct cells and then the empty one, parts]."""
        numbers: dict[str, int] = {}
        cells = (split(self._folded(cell)) for cell in self._distinct.to_pylist())
        rows = [[numbers.setdefault(part, len(numbers)) for part in parts] for parts in cells]
        return pa.array(list(numbers), pa.string()), Ragged.from_lists([*rows, []]).marks(len(numbers))

    def _read(self, kind: str, parse: Callable[[str], Any], gap: Any) -> np.ndarray:
        cells = self._distinct.to_pylist()
        values = np.array([*map(parse, cells), gap])[self._places]
        is_unread = np.isnan(values) & self.is_present
        if 2 * is_unread.sum() > self.is_present.sum():
            example = cells[self._places[is_unread.argmax()]][:60]
            raise P5Error(f"The items' {self._name} holds values such as {example!r}, and not {kind}.")
        return values


def item_column(data: Dataset, written: str) -> ItemColumn:
    """By its name in the prepared table, or by any name that `prepare` would have read as that."""
    names = data.items.column_names
    if (name := written) not in names and (name := prepared_names([written], names)[written]) not in names:
        raise unknown("item column", written[:100], names)
    return _read(data, name)


@once_per_dataset
def _read(data: Dataset, name: str) -> ItemColumn:
    return ItemColumn(name, data.items[name])


def prepared_names(header: Sequence[str], known: Sequence[str]) -> dict[str, str]:
    """Each column's name beside the `known` ones: `movieId` gives `item_id`, and `genres` `categories`."""
    names = {column: name for column in header if (name := columns.snake_case(column)) in known}
    taken = ["item" if name == "item_id" else name for name in names.values()]
    rest = [column for column in header if column not in names]
    fields = columns.match(rest, {x: usual for x, usual in columns.ITEMS.items() if x not in taken}, {})
    for name, column in (fields | columns.other_names(rest, fields.values(), "item")).items():
        names[column] = "item_id" if name == "item" else name
    return names


def as_number(text: str, decimal_mark: str | None = None) -> float:
    """NaN unless the text is one number, maybe with a currency. Without its mark, `1,250` is none."""
    text = _bare(text)
    if decimal_mark and _IN_DOUBT.fullmatch(text):
        return float(re.sub("[,.]", "." if decimal_mark in text else "", text))
    for spelling, thousands, point in _SPELLINGS:
        if spelling.fullmatch(text):
            return float(text.replace(thousands, "").replace(point, "."))
    return np.nan


def _bare(text: str) -> str:
    return re.sub(r"\s", "", _CURRENCY.sub("", unicodedata.normalize("NFKC", text).strip()))


def _as_date(cell: str) -> np.datetime64:
    if day := re.match(ISO_DATE, cell):
        with contextlib.suppress(ValueError):
            return np.datetime64(day[0], "D")
    return np.datetime64("NaT", "D")
