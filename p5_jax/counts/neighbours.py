"""Each item's nearest items under the two rules, in lists of bounded length."""

import dataclasses
import itertools
import weakref
from typing import IO

import numpy as np
import scipy.sparse as sp

from p5_jax.counts.rules import Rules
from p5_jax.data.dataset import Dataset

_MOST_PAIRS = 20_000_000  # in each table, which shortens a large catalogue's lists
_LIST_LENGTHS = (20, 100)
_MOST_PRODUCTS = 400_000_000  # in the search for similar texts
_BLOCK_PRODUCTS = 1 << 22
_TABLES = ("transitions", "text", "reverse")
_PARTS = ("data", "indices", "indptr")


@dataclasses.dataclass(frozen=True)
class Neighbours:
    """The rules' scores, cut to each item's best."""

    transitions: sp.csr_array  # [source, target]
    text: sp.csr_array  # likewise, by cosine
    reverse: sp.csr_array  # [target, source], which tells the prior which way a pair tends to run
    popularity: np.ndarray

    def save(self, file: IO[bytes]) -> None:
        tables = {f"{name}.{part}": getattr(getattr(self, name), part) for name in _TABLES for part in _PARTS}
        np.savez(file, allow_pickle=False, popularity=self.popularity, **tables)

    @staticmethod
    def load(file: IO[bytes]) -> "Neighbours":
        with np.load(file) as arrays:
            popularity = arrays["popularity"]
            parts = (tuple(arrays[f"{name}.{part}"] for part in _PARTS) for name in _TABLES)
            transitions, text, reverse = (sp.csr_array(x, popularity.shape * 2) for x in parts)
        return Neighbours(transitions, text, reverse, popularity)


_found: weakref.WeakKeyDictionary[Dataset, Neighbours] = weakref.WeakKeyDictionary()


def neighbours_of(data: Dataset) -> Neighbours:
    """From training rows and the catalogue. They are worked out once for each open data set."""
    if data not in _found:
        rules, length = Rules(data), int(np.clip(_MOST_PAIRS // data.num_items, *_LIST_LENGTHS))
        transitions = sp.vstack([heaviest(block, length) for block in rules.transition_blocks()], "csr")
        # A common word leads only to the items in which it weighs most, or the search would be quadratic.
        postings = heaviest(rules.text.T.tocsr(), max(length, _MOST_PRODUCTS // max(rules.text.nnz, 1)))
        text = heaviest_product(rules.text, postings, length)
        reverse = heaviest(transitions.T.tocsr(), length)
        _found[data] = Neighbours(transitions, text, reverse, rules.popularity)
    return _found[data]


def heaviest(matrix: sp.csr_array, count: int) -> sp.csr_array:
    """Each row's `count` largest entries above 0."""
    return heaviest_product(matrix, sp.eye_array(matrix.shape[1], dtype=np.float32, format="csr"), count)


def heaviest_product(left: sp.csr_array, right: sp.csr_array, count: int) -> sp.csr_array:
    """`heaviest(left @ right, count)`, without ever holding the product."""
    if not (left.nnz and right.nnz):
        return sp.csr_array((left.shape[0], right.shape[1]), dtype=np.float32)
    try:
        from sparse_dot_topn import sp_matmul_topn
    except ImportError:  # it has no wheel for Linux on ARM
        return _heaviest_by_blocks(sp.csr_array(left), sp.csr_array(right), count)
    return sp.csr_array(sp_matmul_topn(sp.csr_matrix(left), sp.csr_matrix(right), count, threshold=0.0))


def _heaviest_by_blocks(left: sp.csr_array, right: sp.csr_array, count: int) -> sp.csr_array:
    """With SciPy alone. It is slower, and may keep others among equal entries."""
    products = np.cumsum((left != 0) @ np.diff(right.indptr).astype(np.int64))
    starts = np.unique(products // _BLOCK_PRODUCTS, return_index=True)[1]
    blocks = []
    for start, stop in itertools.pairwise([*starts, left.shape[0]]):
        block = left[start:stop] @ right
        np.maximum(block.data, 0, out=block.data)
        for row in np.flatnonzero(np.diff(block.indptr) > count):
            entries = block.data[block.indptr[row] : block.indptr[row + 1]]
            entries[np.argpartition(entries, -count)[:-count]] = 0
        block.eliminate_zeros()
        blocks.append(block.copy())  # which frees the room of what was dropped
    return sp.vstack(blocks, "csr")
