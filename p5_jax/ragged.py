"""Rows of unequal length, handled a block at a time."""

import dataclasses
import itertools
from collections.abc import Sequence

import numpy as np
import scipy.sparse as sp

_SMALL = 1 << 19  # cells of a sparse matrix, up to which it is quicker to write it out than to search it


@dataclasses.dataclass(frozen=True)
class Ragged:
    """Row i is values[starts[i] : starts[i] + lengths[i]].

    Rows may overlap or skip values, so choosing and trimming rows copies no values.
    """

    values: np.ndarray
    starts: np.ndarray
    lengths: np.ndarray
    _flat: bool = False  # the rows are known to lie end to end and to fill `values`

    @staticmethod
    def of(values: np.ndarray, lengths: np.ndarray) -> "Ragged":
        """Rows that lie end to end in `values`."""
        lengths = np.asarray(lengths, np.int64)
        return Ragged(values, lengths.cumsum() - lengths, lengths, True)

    @staticmethod
    def from_lists(rows: Sequence[Sequence[int]]) -> "Ragged":
        values = np.fromiter(itertools.chain.from_iterable(rows), np.int32)
        return Ragged.of(values, np.fromiter(map(len, rows), np.int64, len(rows)))

    @staticmethod
    def from_matrix(matrix: np.ndarray, keep: np.ndarray | None = None) -> "Ragged":
        if keep is None:
            return Ragged.of(matrix.ravel(), np.full(len(matrix), matrix.shape[1]))
        return Ragged.of(matrix[keep], keep.sum(1))

    @staticmethod
    def from_sparse(matrix: sp.csr_array) -> "Ragged":
        """The columns of each row's entries, in the order of `matrix.data`."""
        return Ragged.of(matrix.indices, np.diff(matrix.indptr))

    @staticmethod
    def grouped(values: np.ndarray, rows: np.ndarray, count: int, keys: np.ndarray) -> "Ragged":
        """`count` rows, with each value in the row named for it, in the order of rising `keys`."""
        return Ragged.of(values[np.lexsort((keys, rows))], np.bincount(rows, minlength=count))

    @staticmethod
    def repeat(row: Sequence[int] | np.ndarray, count: int) -> "Ragged":
        return Ragged(np.array(row, np.int32), np.zeros(count, np.int64), np.full(count, len(row)))

    @staticmethod
    def stack(blocks: Sequence["Ragged"]) -> "Ragged":
        """The blocks' rows, one block after another."""
        held = [b if len(b.values) <= b.lengths.sum() else Ragged.of(b.flat(), b.lengths) for b in blocks]
        shifts = itertools.accumulate((len(b.values) for b in held), initial=0)
        return Ragged(
            np.concatenate([b.values for b in held]),
            np.concatenate([b.starts + shift for b, shift in zip(held, shifts, strict=False)]),
            np.concatenate([b.lengths for b in held]),
        )

    @staticmethod
    def join(parts: Sequence["Ragged"], dtype: type = np.int32) -> "Ragged":
        """Row i is every part's row i, end to end."""
        stacked = Ragged.stack(parts)
        starts, lengths = (x.reshape(len(parts), -1) for x in (stacked.starts, stacked.lengths))
        values: np.ndarray = stacked.values.astype(dtype, copy=False).take(
            spans(starts.T.ravel(), lengths.T.ravel())
        )
        return Ragged.of(values, lengths.sum(0))

    def __len__(self) -> int:
        return len(self.lengths)

    def row(self, index: int) -> np.ndarray:
        return self.values[self.starts[index] : self.starts[index] + self.lengths[index]]

    def tolist(self) -> list[list[int]]:
        return [self.row(index).tolist() for index in range(len(self))]

    def take(self, rows: np.ndarray | slice) -> "Ragged":
        return Ragged(self.values, self.starts[rows], self.lengths[rows])

    def head(self, count: np.ndarray | int) -> "Ragged":
        return Ragged(self.values, self.starts, np.minimum(np.maximum(count, 0), self.lengths))

    def tail(self, count: np.ndarray | int) -> "Ragged":
        kept = np.minimum(np.maximum(count, 0), self.lengths)
        return Ragged(self.values, self.starts + self.lengths - kept, kept)

    def only(self, rows: np.ndarray) -> "Ragged":
        """With every row empty but those that are marked."""
        return self.head(np.where(rows, self.lengths, 0))

    def where(self, keep: np.ndarray) -> "Ragged":
        """Only the values that are marked."""
        return Ragged.of(self.flat()[keep], self.row_sums(keep))

    def sorted_by(self, keys: np.ndarray) -> "Ragged":
        """Each row in the order of its values' rising keys."""
        return Ragged.grouped(self.flat(), self.row_numbers(), len(self), keys)

    def expanded(self, table: "Ragged") -> "Ragged":
        """With each value replaced by that row of `table`."""
        entries = table.take(self.flat())
        return Ragged.of(entries.flat(), self.row_sums(entries.lengths))

    def flat(self) -> np.ndarray:
        """The rows end to end. It may be `values` itself, so do not write to it."""
        return self.values if self._flat else self.values.take(spans(self.starts, self.lengths))

    def spread(self, per_row: np.ndarray) -> np.ndarray:
        """Each row's entry of `per_row`, once for each of the row's values."""
        return per_row.repeat(self.lengths)

    def row_numbers(self) -> np.ndarray:
        return self.spread(np.arange(len(self)))

    def positions(self) -> np.ndarray:
        """Each value's place in its row."""
        return spans(np.zeros_like(self.lengths), self.lengths)

    def running_sum(self, per_value: np.ndarray) -> np.ndarray:
        """A cumulative sum that starts again at each row."""
        total, ends = _totals(per_value), self.lengths.cumsum()
        return total[1:] - self.spread(total[ends - self.lengths])

    def row_sums(self, per_value: np.ndarray) -> np.ndarray:
        total, ends = _totals(per_value), self.lengths.cumsum()
        return total[ends] - total[ends - self.lengths]

    def counts(self, width: int, weights: np.ndarray | None = None) -> sp.csr_array:
        """[rows, width], with how often each value stands in each row, or the sum of its weights there."""
        columns, ends = self.flat().astype(np.int32), _totals(self.lengths).astype(np.int32)
        entries = np.ones(len(columns), np.float32) if weights is None else weights.astype(np.float32)
        matrix = sp.csr_array((entries, columns, ends), (len(self), width))
        matrix.sum_duplicates()
        return matrix

    def marks(self, width: int) -> sp.csr_array:
        """[rows, width], with a 1 at each of a row's values."""
        matrix = self.counts(width)
        matrix.data[:] = 1
        return matrix

    def filled(self, value: float) -> "Ragged":
        """Rows as long, of one value."""
        return Ragged(np.full(self.lengths.max(initial=0), value), np.zeros_like(self.starts), self.lengths)

    def from_end(self, rows: np.ndarray, places: np.ndarray | int, fill: float) -> np.ndarray:
        """The values at these places, counted from 1 at the end of these rows; `fill` before a start."""
        left = self.lengths[rows] - places
        found = np.full(len(rows), fill, self.values.dtype)
        found[left >= 0] = self.values[(self.starts[rows] + left)[left >= 0]]
        return found

    def last(self, fill: float) -> np.ndarray:
        """Each row's last value, or `fill` for an empty row."""
        return self.from_end(np.arange(len(self)), 1, fill)

    def matrix(self) -> np.ndarray:
        """Lists of items, padded with -1, in at least one column."""
        return self.padded(int(self.lengths.max(initial=1)), fill=-1)

    def padded(self, width: int | None = None, fill: float = 0) -> np.ndarray:
        width = int(self.lengths.max(initial=0)) if width is None else width
        matrix = np.full((len(self), width), fill, self.values.dtype)
        matrix[np.arange(width) < self.lengths[:, None]] = self.flat()
        return matrix


def spans(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Ranges end to end: starts [10, 3] and lengths [2, 3] give [10, 11, 3, 4, 5]."""
    places = (starts - lengths.cumsum() + lengths).astype(np.int64, copy=False).repeat(lengths)
    places += np.arange(len(places))
    return places


def lookup(matrix: sp.csr_array, columns: np.ndarray, rows: np.ndarray | None = None) -> np.ndarray:
    """For each row of `columns`, those entries of the matrix's same row, or of the one in `rows`."""
    if matrix.shape[0] * matrix.shape[1] <= _SMALL:
        own = np.arange(len(columns)) if rows is None else rows
        return matrix.toarray()[own[:, None], np.maximum(columns, 0)]
    wanted = Ragged.from_matrix(np.maximum(columns, 0))
    if rows is None and matrix.nnz > matrix.shape[1]:  # one pass keeps the few entries that are worth sorting
        matrix = matrix.multiply(wanted.marks(matrix.shape[1]))
    matrix.sum_duplicates()  # sorts each row, for a binary search
    return matrix[wanted.row_numbers() if rows is None else wanted.spread(rows), wanted.flat()].reshape(
        columns.shape
    )


def _totals(numbers: np.ndarray) -> np.ndarray:
    """The sum of the first 0, 1, 2 ... whole numbers."""
    totals = np.zeros(len(numbers) + 1, np.int64)
    numbers.cumsum(out=totals[1:])
    return totals
