"""Decides on validation records how a checkpoint is served: the prior, seen items and quotes."""

from typing import Any

import numpy as np

from p5_jax.answers.all_items import AllItems
from p5_jax.answers.answerer import Answerer
from p5_jax.answers.calibration import BLIND, HIDDEN, KEPT, LISTED, MODES, Calibration
from p5_jax.answers.kind import Answers, Kind
from p5_jax.answers.metrics import LOWER_IS_BETTER
from p5_jax.answers.prior import PROFILE_TERM, REPEAT_TERMS, TREND_TERMS, Weights
from p5_jax.answers.quotes import QUOTABLE
from p5_jax.answers.ranking import Listed
from p5_jax.answers.rating import Rating
from p5_jax.answers.text import Text
from p5_jax.counts.item_text import text_rows
from p5_jax.counts.repeats import LEAST_REPEATS
from p5_jax.prompts.builder import ExampleBuilder
from p5_jax.prompts.sampling import RecordBatch

_TEXTS = 256  # of each kind, at most
_LEAST_VARIETY = 0.6  # of the rule's distinct answers, since a stock answer can win on ROUGE


def trial(builder: ExampleBuilder, with_prior: bool) -> Calibration:
    """What validation answers under: all that it may choose is on, and the prior's terms are counted."""
    weights, modes = {"model": 1.0}, MODES if with_prior else ()
    if builder.has_repeats:
        weights |= dict.fromkeys(REPEAT_TERMS, 0.0)
    if builder.vocabulary.has_times:
        weights |= dict.fromkeys(TREND_TERMS, 0.0)
    by_mode = dict.fromkeys(modes, weights)
    if with_prior and text_rows(builder.data).nnz:
        by_mode |= dict.fromkeys((LISTED, BLIND), weights | {PROFILE_TERM: 0.0})
    return Calibration(None, by_mode, modes, dict.fromkeys(QUOTABLE, True))


class Calibrator:
    """Measures one checkpoint on validation rows, of which `listed_rows` are given lists of candidates."""

    def __init__(self, answerer: Answerer, rows: np.ndarray, listed_rows: np.ndarray) -> None:
        self._answerer, self._builder = answerer, answerer.builder
        self._rows, self._listed_rows = rows, listed_rows
        self.figures: dict[str, float] = {}  # for train.jsonl
        self.alone: dict[str, float] = {}  # the model's own metric, by mode
        self._served: dict[str, float] = {}
        self._weights: dict[str, Weights] = {}

    def calibrate(self) -> Calibration:
        builder, mixture, hide_seen = self._builder, self._builder.mixture, None
        if template := mixture.ranking_prompt():
            records = builder.sampler.plain(self._rows)
            histories = records.histories(builder.data.num_items)
            self.figures["valid/repeats"] = repeats = float(
                histories.at(histories.is_seen, records.item[:, None]).mean()
            )
            self._measure(AllItems(builder, template), records, "NDCG@10")
            hide_seen = repeats < LEAST_REPEATS or self._served[HIDDEN] >= self._served[KEPT]
        if self._answerer.prior(HIDDEN):
            # Of the prompts that pick from a list, the weightiest with a history and the weightiest without.
            lists = [t for t in mixture.trained.values() if Listed.takes(t) and "candidates" in t.fields]
            for template in {"history" in t.fields: t for t in sorted(lists, key=mixture.weight)}.values():
                kind = Listed(builder, template)
                self._measure(kind, kind.held_out(self._listed_rows, "valid"), "NDCG@10")
            raters = (Rating(builder, t) for t in mixture.trained.values() if Rating.takes(t))
            rater = next((rater for rater in raters if rater.takes_prior), None)
            if rater and len(records := self._records(rater)):
                self._measure(rater, records, "RMSE")
        modes = [mode for mode in self._weights if self._served[mode] != self.alone[mode]]
        return Calibration(hide_seen, self._weights, modes, self._own_text())

    def _records(self, kind: Kind[Any]) -> RecordBatch:
        suits = self._builder.mixture.suits(kind.template, self._rows, "valid")
        return self._builder.sampler.plain(self._rows[suits])

    def _measure(self, kind: Kind[Any], records: RecordBatch, metric: str) -> None:
        for answers in kind.measure(self._answerer, records, to_fit=True):
            mode, tag = answers.mode, f"valid/{metric.partition('@')[0].lower()}/{answers.mode}"
            alone = kind.outcomes(records, answers.alone).measure()[metric]
            self.figures[tag] = self.alone[mode] = self._served[mode] = alone
            if answers.terms:
                with_prior = kind.outcomes(records, _cross_fitted(answers, records)).measure()[metric]
                self.figures[f"{tag}+prior"] = with_prior
                self._served[mode] = (min if metric in LOWER_IS_BETTER else max)(self.alone[mode], with_prior)
                weights = answers.terms.fit(records, slice(None))
                self._weights[mode] = {term: round(weight, 4) for term, weight in weights.items()}
                self.figures |= {f"prior/{mode}/{term}": x for term, x in self._weights[mode].items()}

    def _own_text(self) -> dict[str, bool]:
        """Whether what would be served of the model's own text beats quoting."""
        decided = {}
        for field, given in (("explanation", {"item", "rating"}), ("summary", {"review"})):
            if not (template := self._builder.mixture.best_prompt([field], given)):
                continue
            kind = Text(self._builder, template)
            records = self._records(kind)
            records = records.take(slice(None, None, len(records) // _TEXTS + 1))
            if len(records) and (quotes := kind.quotes(records)):
                served = kind.measure(self._answerer, records)[0].served
                own, rule = (kind.outcomes(records, texts).measure() for texts in (served, quotes.written))
                is_varied = own["distinct"] >= _LEAST_VARIETY * rule["distinct"]
                decided[field] = own["ROUGE-L"] > rule["ROUGE-L"] and is_varied
                for tag, metrics in ((f"valid/text/{field}/", own), (f"valid/text/{field}/rule_", rule)):
                    self.figures |= {f"{tag}rouge": metrics["ROUGE-L"], f"{tag}distinct": metrics["distinct"]}
        return decided


def _cross_fitted(answers: Answers[Any], records: RecordBatch) -> Any:
    """Each half's predictions under the other half's weights, so that a gain is no mere fit."""
    terms, middle = answers.terms, (len(records) + 1) // 2
    assert terms is not None
    first, second = slice(middle), slice(middle, None)
    scores = [
        terms.scores(terms.fit(records, second))[first],
        terms.scores(terms.fit(records, first))[second],
    ]
    return terms.predictions(np.concatenate(scores))
