"""Validation during training, on a fixed sample of users and on trained prompts only."""

import jax
import numpy as np

from p5_jax.decoding.batches import round_up
from p5_jax.decoding.predictor import BEAMS, Predictor
from p5_jax.evaluation.metrics import Outcomes, ranks
from p5_jax.model.loss import example_count, summed_loss
from p5_jax.model.t5 import T5
from p5_jax.prompts import packing
from p5_jax.prompts.fill import Prompter
from p5_jax.prompts.packing import Batch, RowShape

_loss = jax.jit(summed_loss, static_argnames="item_slots")
_BATCH_TOKENS = 4096


class Validation:
    def __init__(self, prompter: Prompter, users: int) -> None:
        self.prompter = prompter
        self._predictor: Predictor | None = None
        plan, sampled = prompter.plan, prompter.sampler.some_users(prompter.data.rows("valid"), users)
        blocks = {}
        for family in plan.rates:
            records = np.flatnonzero(np.isin(plan.records(family, "valid"), sampled))[: 2 * users]
            if len(records):
                blocks[family] = prompter.fill(family, records, 0, 0, "valid", short_lists=True).examples
        longest = max((int(block["inputs"].lengths.max()) for block in blocks.values()), default=0)
        targets = prompter.config.lengths["targets"]
        self._shape = RowShape(round_up(longest, 128), targets, targets // 2)
        self._batches = {
            family: self._split(packing.pack(block, self._shape)) for family, block in blocks.items()
        }
        self._ranking = plan.ranking_prompt()
        self._cases = prompter.sampler.plain(sampled[: 2 * users])

    def __call__(self, model: T5) -> dict[str, float]:
        """Each family's loss, NDCG@10 with seen items kept and hidden, and the score that picks the best."""
        found = {}
        for family, batches in self._batches.items():
            total = sum(_loss(model, batch, item_slots=self._shape.examples) for batch in batches)
            found[f"valid/loss/{family}"] = float(total / sum(example_count(batch) for batch in batches))
        if not found:
            return {}
        rates = [self.prompter.plan.rates[family] for family in self._batches]
        found["valid/loss"] = float(np.average(list(found.values()), weights=rates))
        return found | self._ndcg(model) | {"valid/score": -found["valid/loss"]}

    def _ndcg(self, model: T5) -> dict[str, float]:
        if self._ranking is None:
            return {}
        if self._predictor is None:
            self._predictor = Predictor(model, self.prompter)
        self._predictor.use(model)
        cases, found = self._cases, {}
        prompts = self._predictor.prompts(self._ranking, cases)
        for name, excluded in (("kept", None), ("hidden", cases.history)):
            top = self._predictor.top(prompts, self._ranking.target_fields[0], BEAMS, excluded)
            outcomes = Outcomes(cases.user, {"rank": ranks(top.items, top.scores, cases.item)})
            found[f"valid/ndcg/{name}"] = outcomes.measure()["NDCG@10"]
        return found

    def _split(self, packed: Batch) -> list[Batch]:
        rows = max(1, _BATCH_TOKENS // self._shape.inputs)
        starts = range(0, len(packed["inputs"]), rows)
        return [
            packing.resize(packing.take_rows(packed, slice(start, start + rows)), rows) for start in starts
        ]
