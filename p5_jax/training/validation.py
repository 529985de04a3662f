"""Validation during training, on a fixed sample of users and on trained prompts only."""

import dataclasses
import functools
import math
from collections.abc import Sequence

import jax
import numpy as np

from p5_jax import hosts, keyed_random
from p5_jax.answers.answerer import Answerer
from p5_jax.answers.calibration import HIDDEN, KEPT, Calibration
from p5_jax.counts.neighbours import neighbours_of
from p5_jax.decoding.batches import round_up
from p5_jax.decoding.predictor import Predictor
from p5_jax.device import tuning
from p5_jax.feeds import packing
from p5_jax.feeds.packing import Batch, RowShape
from p5_jax.model.loss import example_count, summed_loss
from p5_jax.model.p5 import P5
from p5_jax.prompts.builder import ExampleBuilder
from p5_jax.training.calibrate import Calibrator, trial

_loss = jax.jit(summed_loss, static_argnames="item_slots")
# Late in training the model grows too sure, so its loss stalls while its ranking still improves.
# A gain counts in proportion to the NDCG, or to this floor where that is mere noise.
_NDCG_WEIGHT, _NDCG_FLOOR = 0.5, 0.01
# The most records for each validation user. A prompt with a hundred candidates costs several short ones.
_LOSSES, _LISTS = 0.4, 0.2
_LEAST_RECORDS = 100


class Validation:
    """Validates checkpoints. With no validation data, each gets the `inherited` calibration."""

    def __init__(self, builder: ExampleBuilder, users: int, prior: bool, inherited: Calibration) -> None:
        self._builder, self._users, self._prior, self._inherited = builder, users, prior, inherited
        self._answerer: Answerer | None = None
        self._rows, blocks = builder.sampler.some_users(builder.data.rows("valid"), users), {}
        if len(self._rows) > 2 * users:  # from users with many held-out rows
            generator = keyed_random.generator(0, "validation")
            self._rows = np.sort(generator.choice(self._rows, 2 * users, replace=False))
        for family in builder.mixture.rates:
            numbers = np.flatnonzero(np.isin(builder.mixture.records(family, "valid"), self._rows))
            if len(numbers := self._thinned(numbers, _LOSSES)):
                blocks[family] = builder.fill(family, numbers, 0, 0, "valid", short_lists=True).examples
        longest = max((int(block["inputs"].lengths.max()) for block in blocks.values()), default=0)
        targets = builder.config.lengths["targets"]
        self._shape = RowShape(round_up(longest, 128), targets, targets // 2)
        packed = {family: packing.pack(block, self._shape) for family, block in blocks.items()}
        most = max((len(x["inputs"]) for x in packed.values()), default=1)
        rows = min(round_up(most), round_up(tuning().validation_tokens // self._shape.inputs))
        self._batches = {family: _split(x, rows) for family, x in packed.items()}

    def __call__(self, model: P5, losses_only: bool = False) -> tuple[dict[str, float], Calibration]:
        """The figures for train.jsonl, with the score that picks the best checkpoint, and how to serve it."""
        if not self._batches:
            return {}, self._inherited
        predictor = Predictor(model)
        figures = self._losses(predictor)
        if losses_only:
            return figures, self._inherited
        if self._answerer is None:
            neighbours = functools.partial(neighbours_of, self._builder.data)
            self._answerer = Answerer(self._builder, predictor, neighbours, trial(self._builder, self._prior))
        self._answerer = dataclasses.replace(self._answerer, predictor=predictor)  # which keeps its tries
        calibrator = Calibrator(self._answerer, self._rows, self._thinned(self._rows, _LISTS))
        calibration = calibrator.calibrate()
        ndcg = max(calibrator.alone.get(mode, 0) for mode in (HIDDEN, KEPT))
        score = _NDCG_WEIGHT * math.log1p(ndcg / _NDCG_FLOOR) - figures["valid/loss"]
        return figures | calibrator.figures | {"valid/score": score}, calibration

    def _losses(self, predictor: Predictor) -> dict[str, float]:
        """Each family's, and their mean by the families' shares of training targets."""

        def summed(batches: Sequence[Batch]) -> list[np.ndarray]:
            placed = map(predictor.devices.split, batches)
            return jax.device_get(
                [_loss(predictor.model, x, item_slots=self._shape.examples) for x in placed]
            )

        losses = {}
        for family, batches in self._batches.items():
            total = sum(hosts.divide(summed, batches))
            losses[f"valid/loss/{family}"] = float(total / sum(example_count(batch) for batch in batches))
        shares = [self._builder.mixture.answers(family) for family in self._batches]
        return losses | {"valid/loss": float(np.average(list(losses.values()), weights=shares))}

    def _thinned(self, records: np.ndarray, share: float) -> np.ndarray:
        return records[:: len(records) // max(int(share * self._users), _LEAST_RECORDS) + 1]


def _split(packed: Batch, rows: int) -> list[Batch]:
    starts = range(0, len(packed["inputs"]), rows)
    return [packing.resize(packing.take_rows(packed, slice(at, at + rows)), rows) for at in starts]
