"""The allowed answers as a tree of tokens, held in flat arrays with one set for each depth.

The answers [5], [5 6] and [7 8] get an end mark E and are padded with 0 to one length:

    root ─ 5 ─ E ─ 0
         │   └ 6 ─ E
         └ 7 ─ 8 ─ E

A node with one child gives it probability 1. So the end mark counts only where one answer
begins another, and the last depth here, where nothing branches, is never decoded.
"""

import dataclasses

import jax
import numpy as np

from p5_jax.prompts.examples import with_end
from p5_jax.ragged import Ragged


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Level:
    """The step from one depth's nodes to the next's. A node's children are consecutive."""

    first_child: jax.Array  # [parents]
    child_count: jax.Array  # [parents]
    token: jax.Array  # [children]
    column: jax.Array  # [children], the token's place in `vocabulary`
    vocabulary: jax.Array  # the distinct tokens at this depth: the only logits needed
    widest: int = dataclasses.field(metadata={"static": True})
    of_items: bool = dataclasses.field(metadata={"static": True})


class Trie:
    """A closed set of answers: the catalogue, a rating scale, or two words."""

    def __init__(self, answers: Ragged, of_items: bool = False) -> None:
        """With `of_items`, the answers are paths in the item head, and not tokens for the decoder."""
        tokens = with_end([answers]).padded().astype(np.int64)
        node = np.zeros(len(answers), np.int64)
        levels: list[Level] = []
        self._nodes, self._parents, self._slots, self._sizes = [], [], [], []
        while not levels or node.max() + 1 < len(answers):
            if len(levels) == tokens.shape[1]:
                raise ValueError("Two answers are spelt with the same tokens.")
            pairs, node = np.unique(node << 32 | tokens[:, len(levels)], return_inverse=True)
            parent, token = pairs >> 32, pairs & 0xFFFFFFFF
            count = np.bincount(parent)
            first = np.cumsum(count) - count
            vocabulary, column = np.unique(token, return_inverse=True)
            tables = [x.astype(np.int32) for x in (first, count, token, column, vocabulary)]
            levels.append(Level(*jax.device_put(tables), widest=int(count.max()), of_items=of_items))  # type: ignore[misc]
            self._sizes.append(np.bincount(node))
            self._nodes.append(node)
            self._parents.append(parent)
            self._slots.append(np.arange(len(parent)) - first[parent])
        self.levels = tuple(levels)
        self.answer_of_leaf = np.argsort(node)

    @property
    def is_flat(self) -> bool:
        """Whether its answers are items, which one softmax scores."""
        return self.levels[0].of_items and len(self.levels) == 1

    def make_room(self, leaves: int, widest: int) -> None:
        """Pads the last level, so that a catalogue can grow without a change to any compiled shape."""
        *upper, last = self.levels
        padded = {
            name: jax.device_put(np.pad(np.asarray(table), (0, leaves - len(table))))
            for name, table in (
                ("token", last.token),
                ("column", last.column),
                ("vocabulary", last.vocabulary),
            )
        }
        self.levels = (*upper, dataclasses.replace(last, widest=widest, **padded))  # type: ignore[arg-type]

    def paths(self, answers: np.ndarray) -> np.ndarray:
        """Answers [B, C] -> the node that each reaches at each depth, [depth, B, C]."""
        return np.stack([nodes[answers] for nodes in self._nodes]).astype(np.int32)

    def sizes(self, allowed: np.ndarray | None) -> list[np.ndarray]:
        """For each depth, how many allowed answers are under each node."""
        if allowed is None:
            return self._sizes
        return [
            np.bincount(x, allowed, len(level.token))
            for x, level in zip(self._nodes, self.levels, strict=True)
        ]

    def closed(self, excluded: Ragged, width: int, sizes: list[np.ndarray]) -> np.ndarray:
        """The nodes with no allowed answer left under them once each row's `excluded` are gone.

        Returns [depth, 2, B, width]: each node's parent and its place among the children, padded with -1.
        """
        count = len(self.answer_of_leaf)
        rows, answers = np.divmod(np.unique(excluded.row_numbers() * count + excluded.flat()), count)
        allowed = sizes[-1][self._nodes[-1][answers]] > 0
        rows, answers, closed = rows[allowed], answers[allowed], []
        for nodes, parents, slots, size in zip(self._nodes, self._parents, self._slots, sizes, strict=True):
            pairs, gone = np.unique(rows * count + nodes[answers], return_counts=True)
            row, node = np.divmod(pairs[gone == size[pairs % count]], count)
            lengths = np.bincount(row, minlength=len(excluded))
            closed.append([Ragged.of(x[node], lengths).padded(width, fill=-1) for x in (parents, slots)])
        return np.array(closed, np.int32)
