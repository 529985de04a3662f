"""Each item's nearest items under the two rules, in lists of bounded length."""

import dataclasses
import functools
import itertools
from typing import IO

import numpy as np
import scipy.sparse as sp

from p5_jax.counts.item_text import is_reworded, text_rows
from p5_jax.counts.rules import Rules
from p5_jax.data.dataset import Dataset, once_per_dataset

_MOST_PAIRS = 20_000_000  # in each table, which shortens a large catalogue's lists
_LIST_LENGTHS = (20, 100)
_MOST_PRODUCTS = 400_000_000  # in the search for similar texts
_BLOCK_PRODUCTS = 1 << 22
_TABLES = ("transitions", "text", "reverse")
_PARTS = ("data", "indices", "indptr")


@dataclasses.dataclass(frozen=True, eq=False)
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


@once_per_dataset
def neighbours_of(data: Dataset) -> Neighbours:
    """From training rows and the catalogue."""
    rules, length = Rules(data), list_length(data)
    transitions = sp.vstack([heaviest(block, length) for block in rules.transition_blocks()], "csr")
    text = _nearest_texts(rules.text, rules.text, length)
    return Neighbours(transitions, text, heaviest(transitions.T.tocsr(), length), rules.popularity)


@once_per_dataset
def amended(data: Dataset, original: Neighbours) -> Neighbours:
    """For a copy that `with_items` made. Only the links of new and reworded items are worked out.

    An added item counts as being of middling popularity, since the prior would take none for a verdict.
    """
    if data is data.original:
        return original
    changed, shape = is_reworded(data, data.original), (data.num_items, data.num_items)
    transitions, text, reverse = (enlarged(getattr(original, name), data.num_items) for name in _TABLES)
    if changed.any():
        links = text_neighbours(data, np.flatnonzero(changed)).tocoo()
        sources = np.flatnonzero(changed).astype(np.int32)[links.row]
        fresh = sp.csr_array((links.data, (sources, links.col)), shape)
        kept = sp.diags_array(~changed, dtype=np.float32)
        text = (kept @ text @ kept + fresh + kept @ fresh.T).tocsr()
    added = data.num_items - len(original.popularity)
    popularity = np.pad(original.popularity, (0, added), constant_values=np.median(original.popularity))
    return Neighbours(transitions, text, reverse, popularity)


def text_neighbours(data: Dataset, items: np.ndarray) -> sp.csr_array:
    """[these items, all items]: the cosines of the most similar texts."""
    rows = text_rows(data)
    return _nearest_texts(rows[items], rows, list_length(data))


def _nearest_texts(asked: sp.csr_array, rows: sp.csr_array, length: int) -> sp.csr_array:
    # A common word leads only to the items in which it weighs most, or the search would be quadratic.
    postings, most = rows.T.tocsr(), max(length, _MOST_PRODUCTS // max(asked.nnz, 1))
    is_few = asked is not rows and most >= rows.shape[0]
    return heaviest_product(asked, postings if is_few else heaviest(postings, most), length)


def list_length(data: Dataset) -> int:
    """How many neighbours an item keeps."""
    return int(np.clip(_MOST_PAIRS // data.num_items, *_LIST_LENGTHS))


def enlarged(table: sp.csr_array, items: int) -> sp.csr_array:
    """[items, items], with nothing in the added rows and columns. It shares the table's entries."""
    starts = np.pad(table.indptr, (0, items - table.shape[0]), mode="edge")
    return sp.csr_array((table.data, table.indices, starts), (items, items))


def heaviest(matrix: sp.csr_array, count: int) -> sp.csr_array:
    """Each row's `count` largest entries above 0."""
    return heaviest_product(matrix, _identity(matrix.shape[1]), count)


@functools.lru_cache(2)
def _identity(size: int) -> sp.csr_array:
    return sp.eye_array(size, dtype=np.float32, format="csr")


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
