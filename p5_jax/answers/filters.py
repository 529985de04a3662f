"""The one place that says which items a list may hold. Axes: R records, C candidates, I items."""

import dataclasses
import logging
from collections.abc import Sequence
from functools import cached_property

import numpy as np
import scipy.sparse as sp
from jaxtyping import Bool, Float, Int

from p5_jax.counts.histories import Histories
from p5_jax.data.dataset import Dataset
from p5_jax.data.matching import numbers
from p5_jax.errors import P5Error
from p5_jax.ragged import Ragged, lookup

_log = logging.getLogger(__name__)
MOST_ITEMS = 1000
Ids = Sequence[str] | None


@dataclasses.dataclass(frozen=True)
class Caps:
    """Groups of items, such as brands, and how many of each one list may hold."""

    groups: sp.csr_array  # [I, groups]
    limits: Int[np.ndarray, "groups"]

    @cached_property
    def groups_of(self) -> Ragged:
        return Ragged.from_sparse(self.groups)

    @cached_property
    def members(self) -> Ragged:
        return Ragged.from_sparse(self.groups.T.tocsr())


@dataclasses.dataclass(frozen=True)
class Filters:
    """What is left out of each record's list, and where the list is cut. The default leaves all in."""

    hide_seen: bool = False
    allowed: Bool[np.ndarray, "I"] | None = None
    excluded: Ragged | None = None  # each record's own
    count: int | None = None
    # These three are for served lists only. reranking.py applies the first two.
    boosts: Float[np.ndarray, "I"] | None = None  # added to scores
    caps: Caps | None = None
    because: bool = False  # whether each item names the history items that counted most for it

    @staticmethod
    def of(
        data: Dataset, hide_seen: bool, count: int | None, allowed: Ids = None, excluded: Ids = None
    ) -> "Filters":
        """From the user's own IDs, for every record alike."""
        check_count(count)
        if allowed is None and excluded is None:
            return Filters(hide_seen, count=count)
        mask = np.full(data.num_items, allowed is None)
        mask[_known(data, allowed or (), "allowed")] = True
        mask[_known(data, excluded or (), "excluded")] = False
        if not mask.any():
            raise P5Error("The allowed and excluded items leave none to recommend. Use the data's own IDs.")
        return Filters(hide_seen, mask, count=count)

    def take(self, index: np.ndarray | slice) -> "Filters":
        return dataclasses.replace(self, excluded=self.excluded and self.excluded.take(index))

    def hidden(self, histories: Histories) -> Ragged:
        """The items that are left out for some records only. One that a user has returned always is."""
        own = [self.excluded, histories.seen if self.hide_seen else None, histories.returned]
        return Ragged.join([items for items in own if items is not None])

    def apply(self, items: Int[np.ndarray, "R C"], hidden: Ragged) -> Int[np.ndarray, "R C"]:
        """With -1 for each item that is hidden, not allowed or repeated."""
        gone = items < 0
        if hidden.lengths.any():
            gone |= lookup(hidden.marks(max(items.max(), hidden.flat().max()) + 1), items) > 0
        if self.allowed is not None:
            gone |= ~self.allowed[items]
        order = np.argsort(items, 1, kind="stable")
        is_repeat = np.diff(np.take_along_axis(items, order, 1)) == 0
        gone[np.arange(len(items))[:, None], order[:, 1:]] |= is_repeat
        return np.where(gone, -1, items)


def check_count(count: int | None) -> None:
    if count is not None and not 1 <= count <= MOST_ITEMS:
        raise P5Error(f"A list can have from 1 to {MOST_ITEMS:,} items: that is the range of k, or TOP_K.")


def _known(data: Dataset, ids: Sequence[str], label: str) -> np.ndarray:
    items = numbers(data, "item", ids)
    if len(missing := np.flatnonzero(items < 0)):
        _log.warning(
            f"{len(missing):,} of {len(ids):,} {label} items are unknown, such as {ids[missing[0]]!r}."
        )
    return items[items >= 0]
