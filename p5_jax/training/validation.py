"""Validation during training, on a fixed sample of users and on trained prompts only."""

import math
from collections.abc import Sequence

import jax
import numpy as np

from p5_jax import hosts, keyed_random
from p5_jax.answers.calibration import Figures, prior_figures
from p5_jax.answers.metrics import Outcomes, ranks, text_columns
from p5_jax.answers.prior import CandidatePool, lookup
from p5_jax.answers.text import EXPLANATION, SUMMARY, Quotes, Writer, is_quotable
from p5_jax.counts.neighbours import neighbours_of
from p5_jax.decoding.batches import round_up
from p5_jax.decoding.predictor import BEAMS, Predictor
from p5_jax.decoding.ranker import HIDDEN, KEPT, Ranker, listed_way
from p5_jax.decoding.rater import RATING, Rated, takes_prior
from p5_jax.evaluation.eval_sets import cases_for
from p5_jax.feeds import packing
from p5_jax.feeds.packing import Batch, RowShape
from p5_jax.model.loss import example_count, summed_loss
from p5_jax.model.t5 import T5
from p5_jax.model.weights import rounded_model
from p5_jax.prompts.builder import ExampleBuilder

_loss = jax.jit(summed_loss, static_argnames="item_slots")
_BATCH_TOKENS = 4096
# Late in training the model grows too sure, so its loss stalls while its ranking still improves.
# A gain counts in proportion to the NDCG, or to this floor where that is mere noise.
_NDCG_WEIGHT, _NDCG_FLOOR = 0.5, 0.01
# The most records for each validation user. A prompt with a hundred candidates costs several short ones.
_LOSSES, _LISTS = 0.4, 0.2
_LEAST_RECORDS = 100
_TEXTS = 256  # of each kind, at most


class Validation:
    """With `prior`, it also fits the prior's weights. `otherwise` is its answer if it has no data."""

    def __init__(
        self, builder: ExampleBuilder, users: int, prior: bool = False, otherwise: Figures | None = None
    ) -> None:
        self.builder, self._prior, self._otherwise = builder, prior, dict(otherwise or {})
        self._users = users
        self._predictor: Predictor | None = None
        mixture, sampled = builder.mixture, builder.sampler.some_users(builder.data.rows("valid"), users)
        if len(sampled) > 2 * users:  # from users with many held-out rows
            sampled = np.sort(
                keyed_random.generator(0, "validation").choice(sampled, 2 * users, replace=False)
            )
        self._rows, blocks = sampled, {}
        for family in mixture.rates:
            records = np.flatnonzero(np.isin(mixture.records(family, "valid"), sampled))
            records = records[:: len(records) // self._most(_LOSSES) + 1]
            if len(records):
                blocks[family] = builder.fill(family, records, 0, 0, "valid", short_lists=True).examples
        longest = max((int(block["inputs"].lengths.max()) for block in blocks.values()), default=0)
        targets = builder.config.lengths["targets"]
        self._shape = RowShape(round_up(longest, 128), targets, targets // 2)
        self._batches = {
            family: self._split(packing.pack(block, self._shape)) for family, block in blocks.items()
        }

    def __call__(self, model: T5) -> dict[str, float]:
        """Each family's loss, the figures of training/serving.py, and the score that picks the best."""
        if not self._batches:
            return self._otherwise
        found = self.losses(model)
        predictor = self._predictor = self._predictor or Predictor(model, self.builder)
        predictor.use(model)
        found |= self._ndcg(predictor) | self._rmse(predictor) | self._texts(predictor)
        ndcg = max(found.get(f"valid/ndcg/{way}", 0) for way in (HIDDEN, KEPT))
        return found | {"valid/score": _NDCG_WEIGHT * math.log1p(ndcg / _NDCG_FLOOR) - found["valid/loss"]}

    def losses(self, model: T5) -> dict[str, float]:
        """Each family's, and their mean in the mixture."""
        model = rounded_model(model)

        def summed(batches: Sequence[Batch]) -> list[np.ndarray]:
            return jax.device_get([_loss(model, batch, item_slots=self._shape.examples) for batch in batches])

        found = {}
        for family, batches in self._batches.items():
            total = sum(hosts.divide(summed, batches))
            found[f"valid/loss/{family}"] = float(total / sum(example_count(batch) for batch in batches))
        if found:
            rates = [self.builder.mixture.rates[family] for family in self._batches]
            found["valid/loss"] = float(np.average(list(found.values()), weights=rates))
        return found

    def _rmse(self, predictor: Predictor) -> dict[str, float]:
        mixture = self.builder.mixture
        template = next(filter(takes_prior, mixture.trained.values()), None) if self._prior else None
        if template is None or not len(rows := self._rows[mixture.suits(template, self._rows, "valid")]):
            return {}
        records = self.builder.sampler.plain(rows)
        alone = predictor.ratings(predictor.prompts(template, records), template.target_fields[0])
        rated = Rated.of(self.builder, alone, records)
        found = {RATING: alone, f"{RATING}+prior": _cross_fitted(rated, records.rating)}
        errors = {
            f"valid/rmse/{name}": float(np.mean((x - records.rating) ** 2) ** 0.5)
            for name, x in found.items()
        }
        return errors | prior_figures(RATING, rated.fit(records.rating))

    def _texts(self, predictor: Predictor) -> dict[str, float]:
        """The text that would be served if the model were trusted, beside the rule's."""
        builder, found = self.builder, {}
        for field, given in ((EXPLANATION, {"item", "rating"}), (SUMMARY, {"review"})):
            template = builder.mixture.best_prompt(field, given)
            if not (template and is_quotable(template)):
                continue
            if not len(rows := self._rows[builder.mixture.suits(template, self._rows, "valid")]):
                continue
            records = builder.sampler.plain(rows[:: len(rows) // _TEXTS + 1])
            quotes = Quotes.of(builder, template.input_fields, field, records)
            own = Writer(predictor, {field}).write(template, predictor.prompts(template, records), records)
            for label, written in (("", own), ("rule_", quotes.written)):
                columns = text_columns(written.texts, builder.references(template, records))
                measured = Outcomes(records.user, columns).measure()
                found[f"valid/text/{field}/{label}rouge"] = measured["ROUGE-L"]
                found[f"valid/text/{field}/{label}distinct"] = measured["distinct"]
        return found

    def _ndcg(self, predictor: Predictor) -> dict[str, float]:
        builder, mixture = self.builder, self.builder.mixture
        ranker, ranked = Ranker(predictor, neighbours_of(builder.data) if self._prior else None), {}
        found, targets = {}, builder.data.item[self._rows]
        if template := mixture.ranking_prompt():
            asked = ranker.ask(template, builder.sampler.plain(self._rows))
            found["valid/repeats"] = float(
                lookup(asked.history.marks(builder.data.num_items), targets[:, None]).mean()
            )
            ranked = dict(zip((HIDDEN, KEPT), ranker.all_items(asked, (HIDDEN, KEPT), BEAMS), strict=True))
        listed = self._rows[:: len(self._rows) // self._most(_LISTS) + 1]
        for template in mixture.list_prompts() if self._prior else ():
            records = cases_for(builder, template, listed, "valid")
            ranked[listed_way(template)] = ranker.listed(ranker.ask(template, records), records.candidates)
        for way, one in ranked.items():
            targets = builder.data.item[self._rows] if way in (HIDDEN, KEPT) else records.item
            found[f"valid/ndcg/{way}"] = _ndcg(one.alone.items, one.alone.scores, targets)
            if one.pool:
                found[f"valid/ndcg/{way}+prior"] = _ndcg(
                    one.pool.items, _cross_fitted(one.pool, targets), targets
                )
                found |= prior_figures(way, one.pool.fit(targets))
        return found

    def _most(self, share: float) -> int:
        return max(int(share * self._users), _LEAST_RECORDS)

    def _split(self, packed: Batch) -> list[Batch]:
        rows = max(1, _BATCH_TOKENS // self._shape.inputs)
        starts = range(0, len(packed["inputs"]), rows)
        return [
            packing.resize(packing.take_rows(packed, slice(start, start + rows)), rows) for start in starts
        ]


def _ndcg(items: np.ndarray, scores: np.ndarray, targets: np.ndarray) -> float:
    return Outcomes(np.arange(len(targets)), {"rank": ranks(items, scores, targets)}).measure()["NDCG@10"]


def _cross_fitted(pool: CandidatePool | Rated, targets: np.ndarray) -> np.ndarray:
    """Each half's scores under the other half's weights, so that a gain is no mere fit."""
    halves = np.array_split(np.arange(len(targets)), 2)
    weights = [pool.take(half).fit(targets[half]) for half in reversed(halves)]
    return np.concatenate([pool.take(half).scores(w) for half, w in zip(halves, weights, strict=True)])
