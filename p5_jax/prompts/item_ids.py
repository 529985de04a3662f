"""The ID schemes: how a run numbers its items, spells them in prompts and decodes them."""

from functools import cached_property

import numpy as np

from p5_jax.counts.clusters import BRANCHES, cluster_items, join_clusters
from p5_jax.data.dataset import Dataset
from p5_jax.errors import P5Error, unknown
from p5_jax.prompts.tokenizer import Tokenizer
from p5_jax.ragged import Ragged

_MOST_ITEM_TOKENS = 100_000  # above this, scoring every item for every user costs too much


class ItemIds:
    """`digits`, which the other schemes build on: an item is a number, spelt in sub-word pieces.

    `stored` has the columns of an earlier `columns()`. Without them, items are numbered from training rows.
    """

    name = "digits"
    leaks = False  # whether the numbers were chosen with the test items in view
    is_token = False  # whether an item is one token of its own, which the item head scores

    def __init__(self, data: Dataset, **stored: np.ndarray) -> None:
        self._data, self._stored = data, stored
        self.numbers = stored["number"] if stored else self._numbered()  # the N of item_N

    def _numbered(self) -> np.ndarray:
        return first_seen_numbers(self._data, np.arange(self._data.num_users))

    def user_numbers(self) -> np.ndarray:
        return np.arange(1, self._data.num_users + 1)

    def columns(self) -> dict[str, np.ndarray]:
        return {"number": self.numbers}

    def remapped(self, data: Dataset, places: np.ndarray) -> "ItemIds":
        """For a newer catalogue, whose items have these places in this one, or -1 if they are new."""
        return type(self)(data, number=continued(self.numbers, places))

    def spelt(self, tokenizer: Tokenizer, prefix: str) -> Ragged:
        """Each item's tokens."""
        if self.is_token:
            return Ragged.from_matrix(tokenizer.size + np.arange(len(self.numbers), dtype=np.int32)[:, None])
        return tokenizer.encode([f"{prefix}{number}" for number in self.numbers.tolist()])

    @property
    def paths(self) -> np.ndarray:
        """[items, levels]: each item's node at each level of the item head, ending with the item itself."""
        return np.arange(len(self.numbers))[:, None]


class Given(ItemIds):
    """The numbers of a P5 folder, for users too."""

    name, leaks = "given", True

    def _numbered(self) -> np.ndarray:
        if "given_id" not in self._data.items.column_names:
            raise P5Error(f"ITEM_IDS=given needs a P5 folder's own numbers, and {self._data.path} has none.")
        return self._data.items["given_id"].to_numpy()

    def user_numbers(self) -> np.ndarray:
        return self._data.users["given_id"].to_numpy()


class Tokens(ItemIds):
    """An item is one new token, and an answer is one softmax over all items."""

    name, is_token = "tokens", True


class Codes(Tokens):
    """As `tokens`, but an answer is three small softmaxes: a group, a cluster in it, and an item in that."""

    name = "codes"

    def _clustered(self) -> np.ndarray:
        return cluster_items(self._data)

    @cached_property
    def _clusters(self) -> np.ndarray:
        return self._stored["cluster"] if self._stored else self._clustered()

    def columns(self) -> dict[str, np.ndarray]:
        return {"number": self.numbers, "cluster": self._clusters}

    def remapped(self, data: Dataset, places: np.ndarray) -> ItemIds:
        clusters = join_clusters(data, self._clusters, places)
        return type(self)(data, number=continued(self.numbers, places), cluster=clusters)

    @property
    def paths(self) -> np.ndarray:
        return np.column_stack([self._clusters // BRANCHES, self._clusters, super().paths])


SCHEMES = {scheme.name: scheme for scheme in (ItemIds, Given, Tokens, Codes)}


def scheme_named(name: str, data: Dataset) -> type[ItemIds]:
    if name == "auto":
        return Tokens if data.num_items <= _MOST_ITEM_TOKENS else Codes
    if name not in SCHEMES:
        raise unknown("ITEM_IDS", name, ["auto", *SCHEMES])
    return SCHEMES[name]


def first_seen_numbers(data: Dataset, users: np.ndarray) -> np.ndarray:
    """Numbers items as they first occur in these users' training rows, so neighbours share leading digits.

    Items with no training row come last, in the table's hashed order.
    """
    starts = data.offsets[users]
    histories = Ragged(data.item, starts, data.train_end[users] - starts)
    walk = np.concatenate([histories.flat(), np.arange(data.num_items)])
    first = np.full(data.num_items, len(walk))
    np.minimum.at(first, walk, np.arange(len(walk)))
    return np.argsort(np.argsort(first)) + 1


def continued(numbers: np.ndarray, places: np.ndarray) -> np.ndarray:
    """The numbers at these places. A place of -1 gets the next free number."""
    return np.where(places >= 0, numbers[places], numbers.max() + np.cumsum(places < 0))
