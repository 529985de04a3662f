"""The prior: the two rules' scores, added to the model's log-probability by a few fitted weights."""

import dataclasses

import numpy as np
import scipy.sparse as sp

from p5_jax.counts.neighbours import Neighbours, heaviest
from p5_jax.counts.rules import HISTORY, recent
from p5_jax.ragged import Ragged

FEATURES = (
    *("model", "transitions", "log_transitions", "text", "squared_text", "reverse"),
    *("last_transitions", "last_text", "last_reverse", "popularity", "seen"),
)
_SUGGESTED = 20  # by each rule
_PULL = 1.0  # towards the model alone, as strong as about this many records


class HistoryFeatures:
    """What the rules make of a block of histories."""

    def __init__(self, neighbours: Neighbours, history: Ragged) -> None:
        self._history, self._popularity = history, neighbours.popularity
        catalogue, ends = len(neighbours.popularity), history.starts + history.lengths
        self._scores = [
            recent(history.values, ends, np.minimum(history.lengths, most), catalogue) @ table
            for most in (HISTORY, 1)
            for table in (neighbours.transitions, neighbours.text, neighbours.reverse)
        ]
        self._seen = history.marks(catalogue)

    def suggestions(self, allowed: np.ndarray | None, with_seen: bool) -> np.ndarray:
        """[histories, C], padded with -1: each rule's best unseen items, and maybe the latest seen ones."""
        columns = [self._history.tail(HISTORY).padded(HISTORY, fill=-1)] * with_seen
        for scores in self._scores[:2]:
            unseen = scores - scores.multiply(self._seen)
            if allowed is not None:
                unseen.data *= allowed[unseen.indices]
            best = heaviest(unseen, _SUGGESTED)
            columns.append(Ragged.from_sparse(best).padded(_SUGGESTED, fill=-1))
        return np.hstack(columns)

    def features(self, items: np.ndarray, model: np.ndarray) -> np.ndarray:
        """[histories, C, FEATURES] for items [histories, C] and the model's log-probabilities of them."""
        transitions, text, reverse, last_transitions, last_text, last_reverse, seen = (
            lookup(scores, items) for scores in (*self._scores, self._seen)
        )
        columns = [
            np.where(items >= 0, model, 0),
            transitions,
            _log(transitions),
            text,
            text**2,
            _log(reverse),
        ]
        columns += [
            _log(last_transitions),
            last_text,
            _log(last_reverse),
            np.log1p(self._popularity[items]),
            seen,
        ]
        return np.stack(columns, -1, dtype=np.float32)


@dataclasses.dataclass(frozen=True)
class CandidatePool:
    """The items that compete for each case's list."""

    items: np.ndarray  # [records, C], distinct in a row but for -1
    features: np.ndarray

    def take(self, index: np.ndarray) -> "CandidatePool":
        return CandidatePool(self.items[index], self.features[index])

    def scores(self, weights: np.ndarray) -> np.ndarray:
        return np.where(self.items >= 0, (self.features * weights.astype(np.float32)).sum(-1), -np.inf)

    def fit(self, targets: np.ndarray) -> np.ndarray:
        """The weights under which a softmax over each pool gives its target the most probability."""
        from scipy.optimize import minimize  # slow to import
        from scipy.special import logsumexp

        alone, hit = np.eye(len(FEATURES))[0], self.items == targets[:, None]
        features, real = self.features[hit.any(1)].astype(float), self.items[hit.any(1)] >= 0
        wanted = self.features[hit].sum(0, dtype=float)

        def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
            scores, away = np.where(real, features @ weights, -np.inf), weights - alone
            totals = logsumexp(scores, 1, keepdims=True)
            expected = np.exp(scores - totals).ravel() @ features.reshape(-1, len(weights))
            return totals.sum() - wanted @ weights + _PULL * away @ away / 2, expected - wanted + _PULL * away

        return minimize(loss, alone, jac=True, method="L-BFGS-B", tol=1e-6).x if hit.any() else alone


def _log(transitions: np.ndarray) -> np.ndarray:
    return np.log1p(10 * transitions)


def lookup(matrix: sp.csr_array, items: np.ndarray) -> np.ndarray:
    """Each row's entries at its own `items`."""
    wanted = Ragged.from_matrix(np.maximum(items, 0))
    if matrix.nnz > matrix.shape[1]:  # a pass over the entries, to keep the few that are worth sorting
        matrix = matrix.multiply(wanted.marks(matrix.shape[1]))
    matrix.sum_duplicates()  # sorts each row, for a binary search
    return matrix[wanted.row_numbers(), wanted.flat()].reshape(items.shape)
