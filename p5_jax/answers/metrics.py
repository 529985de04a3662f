"""Metrics from per-record outcomes, with 95% intervals from a bootstrap over users."""

import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from p5_jax import keyed_random
from p5_jax.decoding.predictor import Ranking

CUTOFFS = (1, 5, 10)
LOWER_IS_BETTER = ("RMSE", "MAE")
_COMBINED = ("rank", "top", "catalogue", "error", "correct", "bleu", "rouge", "sentence")
_RESAMPLES = 200

Columns = dict[str, np.ndarray]  # an entry for each record
Figure = dict[str, float]  # value, low, high


@dataclasses.dataclass(frozen=True)
class Outcomes:
    """What one system did on each record: all that its metrics need.

    A column that `measure` has no formula for is a metric itself: its mean, without any NaN.
    """

    users: np.ndarray
    columns: Mapping[str, np.ndarray]

    def measure(self, weights: np.ndarray | None = None) -> dict[str, float]:
        """The metrics, with each record counted `weights` times."""
        weights = np.ones(len(self.users)) if weights is None else weights
        share, columns = weights / weights.sum(), self.columns
        metrics: dict[str, Any] = {}
        if "rank" in columns:
            by_rank = np.bincount(columns["rank"], share, CUTOFFS[-1] + 1)[1:]
            gains = by_rank / np.log2(np.arange(len(by_rank)) + 2)
            metrics |= {f"HR@{k}": by_rank[:k].sum() for k in CUTOFFS}
            metrics |= {f"NDCG@{k}": gains[:k].sum() for k in CUTOFFS}
        if "top" in columns:
            shown = np.bincount(columns["top"][weights > 0].ravel() + 1)[1:]
            metrics["coverage"] = np.count_nonzero(shown) / columns["catalogue"]
        if "error" in columns:
            metrics["RMSE"] = np.sqrt(share @ columns["error"] ** 2)
            metrics["MAE"] = share @ np.abs(columns["error"])
        if "correct" in columns:
            metrics["accuracy"] = share @ columns["correct"]
        if "bleu" in columns:
            metrics["BLEU-4"] = _bleu(weights @ columns["bleu"])
            metrics["ROUGE-1"], metrics["ROUGE-2"], metrics["ROUGE-L"] = 100 * share @ columns["rouge"]
            metrics["distinct"] = len(np.unique(columns["sentence"][weights > 0])) / np.count_nonzero(weights)
        for name in columns:
            if name not in _COMBINED and (applies := ~np.isnan(columns[name])).any():
                own = weights[applies]  # a resample may have none of a few records
                metrics[name] = np.average(columns[name][applies], weights=own if own.any() else None)
        return {name: float(value) for name, value in metrics.items()}

    def figures(self) -> dict[str, Figure]:
        figures = bootstrap(self.measure, self.users)
        return {name: {**figure, "low": max(figure["low"], 0.0)} for name, figure in figures.items()}


def bootstrap(measure: Callable[[np.ndarray], dict[str, float]], users: np.ndarray) -> dict[str, Figure]:
    """Each value, give or take 1.96 standard deviations of it over resampled users."""
    values = measure(np.ones(len(users)))
    margins = 1.96 * np.std([list(measure(weights).values()) for weights in _resamples(users)], axis=0)
    pairs = zip(values.items(), margins.tolist(), strict=True)
    return {name: {"value": x, "low": x - margin, "high": x + margin} for (name, x), margin in pairs}


def _resamples(users: np.ndarray) -> Iterator[np.ndarray]:
    distinct, owner = np.unique(users, return_inverse=True)
    count, generator = len(distinct), keyed_random.generator(0, "bootstrap")
    for _ in range(_RESAMPLES):
        yield np.bincount(generator.integers(count, size=count), minlength=count)[owner].astype(float)


def ranks(ranking: Ranking, targets: np.ndarray) -> np.ndarray:
    """Each target's rank in its row, from 1, or 0 if it is past the last cut-off.

    A tie counts against the target, and so does a score that is not a number.
    """
    items, scores = ranking.items, ranking.scores
    own = np.where(items == targets[:, None], scores, -np.inf).max(1)
    rank = (~(scores < own[:, None])).sum(1)
    return np.where((own > -np.inf) & (rank <= CUTOFFS[-1]), rank, 0)


def rating_errors(answers: np.ndarray, truth: np.ndarray, levels: Sequence[float]) -> np.ndarray:
    """A missing answer (NaN) counts as the end of the scale that is further from the truth."""
    worst = np.where(truth - levels[0] > levels[-1] - truth, levels[0], levels[-1])
    return np.where(np.isfinite(answers), answers, worst) - truth


def text_columns(answers: Sequence[str], references: Sequence[str]) -> Columns:
    """sacreBLEU's counts (its 13a tokens, case kept) and rouge-score's F1 (no stemming), pair by pair."""
    import regex
    from rouge_score import rouge_scorer
    from sacrebleu import BLEU

    class Words:
        """rouge-score's own rule for English, but it would drop every other script's letters."""

        tokenize = staticmethod(lambda text: regex.findall(r"[\p{L}\p{M}\p{N}]+", text.lower()))

    bleu = BLEU(effective_order=True)
    rouge = rouge_scorer.RougeScorer(["rouge1", "rouge2", "rougeL"], tokenizer=Words)
    pairs = list(zip(answers, references, strict=True))
    sentences = [bleu.sentence_score(answer, [reference]) for answer, reference in pairs]
    counts = [[*s.counts, *s.totals, s.sys_len, s.ref_len] for s in sentences]
    rouges = [[s.fmeasure for s in rouge.score(reference, answer).values()] for answer, reference in pairs]
    numbers = np.unique(np.array(answers, object), return_inverse=True)[1]
    return {"bleu": np.array(counts, float), "rouge": np.array(rouges), "sentence": numbers}


def _bleu(counts: np.ndarray) -> float:
    from sacrebleu import BLEU

    numbers = counts.astype(int).tolist()
    return BLEU.compute_bleu(numbers[:4], numbers[4:8], numbers[8], numbers[9], smooth_method="none").score


def as_number(answer: object) -> float:
    """NaN where the answer is no number."""
    try:
        return float(str(answer))
    except ValueError:
        return float("nan")
