"""Which items share an order, and which are looked at in one visit, counted from training rows."""

import dataclasses

import numpy as np
import scipy.sparse as sp

from p5_jax.counts.neighbours import heaviest_product, list_length
from p5_jax.data.dataset import TRAIN, Dataset, once_per_dataset

_LARGEST = 1000  # items in a group. A larger one says next to nothing of any pair, and costs its square.


@dataclasses.dataclass(frozen=True)
class Pairs:
    """Each of an item's groups gives it one vote, which the group's other items share."""

    votes: sp.csr_array  # [item, its companions], cut to the heaviest
    totals: np.ndarray  # each item's votes in all

    @staticmethod
    def of(groups: sp.csr_array, length: int) -> "Pairs":
        """From marks [groups, items]."""
        sizes = np.diff(groups.indptr)
        groups = groups[(sizes > 1) & (sizes <= _LARGEST)]
        shares = sp.diags_array(1 / (groups.sum(1) - 1), dtype=np.float32) @ groups
        votes = heaviest_product(groups.T.tocsr(), shares.tocsr(), length + 1)
        return Pairs(without_own(votes), groups.sum(0))


@once_per_dataset
def pairs_of(data: Dataset) -> tuple[Pairs, Pairs]:
    """In orders, and among the items that visits passed over."""
    is_train, length = data.split == TRAIN, list_length(data)
    orders, looks = (Pairs.of(by_visit(data, is_train & x), length) for x in ordered_and_seen(data))
    return orders, looks


def ordered_and_seen(data: Dataset) -> tuple[np.ndarray, np.ndarray]:
    """Which rows are targets that were kept, and which are looks at an item that its visit passed over.

    A look at an item that was then ordered would make companions pass for alternatives.
    """
    is_look = ~data.target & ~data.is_return
    if is_look.any():
        pairs = visits(data).astype(np.int64) * data.num_items + data.item
        is_look &= ~np.isin(pairs, pairs[data.target])
    return data.target & ~data.undone, is_look


def visits(data: Dataset) -> np.ndarray:
    """A number for each row. Where the log names no visits, a user's rows of one moment are one."""
    return np.cumsum(~(data.continues_visit | data.ties_previous), dtype=np.int32) - 1


def by_visit(data: Dataset, is_counted: np.ndarray) -> sp.csr_array:
    """[visits, items], with a 1 for each item of these rows."""
    visit = visits(data)
    entries = np.ones(is_counted.sum(), np.float32), (visit[is_counted], data.item[is_counted])
    return sp.csr_array(entries, (visit[-1] + 1, data.num_items)).sign()


def without_own(table: sp.csr_array) -> sp.csr_array:
    """[items, items], with no item paired with itself."""
    return (table - sp.diags_array(table.diagonal())).tocsr()
