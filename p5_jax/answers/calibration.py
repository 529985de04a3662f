"""How a checkpoint is served, as its validation decided. The decisions travel in its line of train.jsonl."""

import dataclasses
import re
from collections.abc import Mapping

import numpy as np

from p5_jax.answers.prior import FEATURES
from p5_jax.answers.text import QUOTABLE
from p5_jax.decoding.ranker import HIDDEN, KEPT, WAYS
from p5_jax.decoding.rater import RATING, RATING_TERMS

Figures = Mapping[str, float]
TERMS = {**dict.fromkeys(WAYS, FEATURES), RATING: RATING_TERMS}  # the prior's, for each way that it is used
_LEAST_VARIETY = 0.6  # of the rule's distinct answers, since a stock answer can win on ROUGE


@dataclasses.dataclass(frozen=True)
class Serving:
    hide_seen: bool | None  # None where nothing was validated
    weights: Mapping[str, np.ndarray]  # the prior's, for each way of ranking and for ratings
    gains: frozenset[str]  # the ways in which the prior did better than the model alone
    writes: Mapping[str, bool]  # for each validated kind of text, whether the model's own beat the rule's

    @staticmethod
    def of(figures: Figures) -> "Serving":
        weights = {
            way: np.array([figures[f"prior/{way}/{name}"] for name in names])
            for way, names in TERMS.items()
            if f"prior/{way}/{names[0]}" in figures
        }
        # Named for the way alone, such as "hidden" or "hidden+prior", and the higher the better.
        ndcg = {name.rpartition("/")[2]: value for name, value in figures.items() if "/ndcg/" in name}
        merits = ndcg | {
            name.rpartition("/")[2]: -value for name, value in figures.items() if "/rmse/" in name
        }
        gains = frozenset(way for way in weights if merits[f"{way}+prior"] > merits[way])
        best = {way: ndcg.get(f"{way}+prior" if way in gains else way, 0) for way in (HIDDEN, KEPT)}
        # Where targets are hardly ever repeats, two fits of the prior differ by noise alone.
        repeats = next((value for name, value in figures.items() if name.endswith("/repeats")), 1)
        hide_seen = repeats < 0.01 or best[HIDDEN] >= best[KEPT] if HIDDEN in ndcg else None
        text = {name.partition("/text/")[2]: value for name, value in figures.items() if "/text/" in name}
        writes = {
            field: text[f"{field}/rouge"] > text[f"{field}/rule_rouge"]
            and text[f"{field}/distinct"] >= _LEAST_VARIETY * text[f"{field}/rule_distinct"]
            for field in QUOTABLE
            if f"{field}/rouge" in text
        }
        return Serving(hide_seen, weights, gains, writes)


def prior_figures(way: str, weights: np.ndarray) -> dict[str, float]:
    return {f"prior/{way}/{name}": round(float(x), 4) for name, x in zip(TERMS[way], weights, strict=True)}


def inherited(figures: Figures, prior: bool) -> dict[str, float]:
    """The figures that settle serving, for a later run that has no validation data of its own."""
    kept = {
        name: x for name, x in figures.items() if re.search("^prior/|/ndcg/|/rmse/|/text/|/repeats$", name)
    }
    return {
        name.replace("valid/", "inherited/"): x for name, x in kept.items() if prior or "prior" not in name
    }
