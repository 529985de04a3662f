"""Rows of unequal length, handled a block at a time."""

import dataclasses
import itertools
from collections.abc import Sequence

import numpy as np
import scipy.sparse as sp


@dataclasses.dataclass(frozen=True)
class Ragged:
    """Row i is values[starts[i] : starts[i] + lengths[i]].

    Rows may overlap or skip values, so choosing and trimming rows copies no values.
    """

    values: np.ndarray
    starts: np.ndarray
    lengths: np.ndarray

    @staticmethod
    def of(values: np.ndarray, lengths: np.ndarray) -> "Ragged":
        """Rows that lie end to end in `values`."""
        lengths = np.asarray(lengths, np.int64)
        return Ragged(values, np.cumsum(lengths) - lengths, lengths)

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
    def repeat(row: Sequence[int] | np.ndarray, count: int) -> "Ragged":
        return Ragged(np.array(row, np.int32), np.zeros(count, np.int64), np.full(count, len(row)))

    @staticmethod
    def stack(blocks: Sequence["Ragged"]) -> "Ragged":
        """The blocks' rows, one block after another."""
        return Ragged.of(
            np.concatenate([b.flat() for b in blocks]), np.concatenate([b.lengths for b in blocks])
        )

    @staticmethod
    def join(parts: Sequence["Ragged"]) -> "Ragged":
        """Row i is every part's row i, end to end."""
        lengths = np.sum([part.lengths for part in parts], axis=0)
        joined = Ragged.of(np.empty(lengths.sum(), np.int32), lengths)
        starts = joined.starts
        for part in parts:
            joined.values[spans(starts, part.lengths)] = part.flat()
            starts = starts + part.lengths
        return joined

    def __len__(self) -> int:
        return len(self.lengths)

    def row(self, index: int) -> np.ndarray:
        return self.values[self.starts[index] : self.starts[index] + self.lengths[index]]

    def tolist(self) -> list[list[int]]:
        return [self.row(index).tolist() for index in range(len(self))]

    def take(self, rows: np.ndarray | slice) -> "Ragged":
        return Ragged(self.values, self.starts[rows], self.lengths[rows])

    def head(self, count: np.ndarray | int) -> "Ragged":
        return Ragged(self.values, self.starts, np.clip(count, 0, self.lengths))

    def tail(self, count: np.ndarray | int) -> "Ragged":
        kept = np.clip(count, 0, self.lengths)
        return Ragged(self.values, self.starts + self.lengths - kept, kept)

    def flat(self) -> np.ndarray:
        return self.values[spans(self.starts, self.lengths)]

    def spread(self, per_row: np.ndarray) -> np.ndarray:
        """Each row's entry of `per_row`, once for each of the row's values."""
        return np.repeat(per_row, self.lengths)

    def row_numbers(self) -> np.ndarray:
        return self.spread(np.arange(len(self)))

    def positions(self) -> np.ndarray:
        """Each value's place in its row."""
        return spans(np.zeros_like(self.lengths), self.lengths)

    def running_sum(self, per_value: np.ndarray) -> np.ndarray:
        """A cumulative sum that starts again at each row."""
        total = np.concatenate([[0], np.cumsum(per_value)])
        return total[1:] - self.spread(total[np.cumsum(self.lengths) - self.lengths])

    def row_sums(self, per_value: np.ndarray) -> np.ndarray:
        return np.bincount(self.row_numbers(), per_value, len(self)).astype(np.int64)

    def marks(self, width: int) -> sp.csr_array:
        """[rows, width], with a 1 at each of a row's values."""
        places = self.row_numbers().astype(np.int32), self.flat().astype(np.int32)
        return sp.csr_array((np.ones(len(places[0]), np.float32), places), (len(self), width)).sign()

    def matrix(self) -> np.ndarray:
        """Lists of items, padded with -1, in at least one column."""
        return self.padded(int(self.lengths.max(initial=1)), fill=-1)

    def padded(self, width: int | None = None, fill: int = 0) -> np.ndarray:
        width = int(self.lengths.max(initial=0)) if width is None else width
        matrix = np.full((len(self), width), fill, self.values.dtype)
        matrix[np.arange(width) < self.lengths[:, None]] = self.flat()
        return matrix


def spans(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Ranges end to end: starts [10, 3] and lengths [2, 3] give [10, 11, 3, 4, 5]."""
    shift = np.repeat(starts - (np.cumsum(lengths) - lengths), lengths)
    return shift + np.arange(len(shift))
