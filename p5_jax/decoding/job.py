"""Answers for blocks of records, as lines in the user's own IDs."""

import dataclasses
from typing import Any

import numpy as np
from scipy.special import expit

from p5_jax.answers.text import Writer, Written, is_quotable
from p5_jax.decoding.predictor import Ranking
from p5_jax.decoding.ranker import HIDDEN, KEPT, Asked, Ranker, listed_way, permitted
from p5_jax.errors import P5Error, unknown
from p5_jax.prompts.examples import Examples
from p5_jax.prompts.sampling import RecordBatch
from p5_jax.prompts.templates import Answer, Template
from p5_jax.prompts.vocabulary import CHOICES
from p5_jax.ragged import Ragged

Line = dict[str, Any]
MOST_ITEMS = 1000
MODES = ("predict", "score")


@dataclasses.dataclass(frozen=True)
class Job:
    ranker: Ranker
    writer: Writer
    hide_seen: bool
    count: int | None = 10  # items in a list; None, for all of each case's candidates
    allowed: np.ndarray | None = None
    mode: str = "predict"
    match_words: bool = True  # list the items that have a request's words first

    def __post_init__(self) -> None:
        if self.count is not None and not 1 <= self.count <= MOST_ITEMS:
            raise P5Error(f"A list can have from 1 to {MOST_ITEMS:,} items, not {self.count:,}.")
        if self.mode not in MODES:
            raise unknown("mode", self.mode, MODES)

    def answers(
        self, template: Template, records: RecordBatch, listed: bool, excluded: Ragged | None = None
    ) -> list[Line]:
        """An answer for each case. With `listed`, items are ranked among the records' candidates."""
        predictor = self.ranker.predictor
        if self.mode == "score":
            return self.scores(
                predictor.prompts(template, records), predictor.builder.targets(template, records)[0]
            )
        if listed and template.answer_field == "is_item":
            items = permitted(records.candidates.matrix(), excluded, self.allowed)
            records = dataclasses.replace(records, candidates=Ragged.from_matrix(items, items >= 0))
            return self._lists(predictor.rank_by_yes_no(template, records))
        return self.predictions(template, predictor.prompts(template, records), records, listed, excluded)

    def predictions(
        self,
        template: Template,
        prompts: Examples,
        records: RecordBatch,
        listed: bool,
        excluded: Ragged | None,
    ) -> list[Line]:
        """For prompts about the records, decoded as `template` is: items, a rating, a choice or text."""
        predictor, field = self.ranker.predictor, template.answer_field or ""
        if template.answer is Answer.ITEM:
            keywords = records.keywords if template.request_field and self.match_words else None
            asked = Asked(prompts, field, records.history, excluded, self.allowed, keywords)
            way = listed_way(template) if listed else HIDDEN if self.hide_seen else KEPT
            return self._lists(self.ranker.best(asked, way, self.count or MOST_ITEMS, records.candidates))
        if template.answer is Answer.RATING:
            alone = predictor.ratings(prompts, field)
            ratings = self.ranker.corrected(template, records, alone)
            return [{"prediction": x} for x in (alone if ratings is None else ratings).round(4).tolist()]
        if template.answer is Answer.CHOICE:
            return [
                {"prediction": CHOICES[field][odds > 0], "probability": round(float(expit(abs(odds))), 4)}
                for odds in predictor.log_odds(prompts, field).tolist()
            ]
        return self._texts(template, self.writer.write(template, prompts, records))

    def scores(self, prompts: Examples, targets: Ragged) -> list[Line]:
        found = self.ranker.predictor.likelihoods({**prompts, "targets": targets})
        return [{"score": score} for score in found.astype(float).round(5).tolist()]

    def popular(self, candidates: Ragged | None, excluded: Ragged) -> list[Line]:
        """Lists for people of whom nothing is known: by the log of each item's share of training rows."""
        counts = self.ranker.predictor.builder.data.popularity + 1.0
        if candidates is None:
            order = np.argsort(-counts, kind="stable")
            order = order if self.allowed is None else order[self.allowed[order]]
            candidates = Ragged.repeat(
                order[: (self.count or MOST_ITEMS) + excluded.lengths.max()], len(excluded)
            )
        items = permitted(candidates.matrix(), excluded, self.allowed)
        return self._lists(
            Ranking.of(items, np.where(items >= 0, np.log(counts / counts.sum())[items], -np.inf))
        )

    def _texts(self, template: Template, written: Written) -> list[Line]:
        lines: list[Line] = [{"prediction": text} for text in written.texts]
        if is_quotable(template):
            for line, quoted in zip(lines, written.quoted.tolist(), strict=True):
                line["quoted"] = quoted
        if written.evidence.lengths.any():
            builder = self.ranker.predictor.builder
            sentences, ids = builder.evidence.sentences, builder.data.items["item_id"]
            for line, own in zip(lines, written.evidence.tolist(), strict=True):
                if own:
                    line["evidence"] = [
                        {"item_id": ids[sentences.item[at]].as_py(), "text": sentences.texts[at]}
                        for at in own
                    ]
        return lines

    def _lists(self, ranking: Ranking) -> list[Line]:
        items, scores = (
            ranking.items[:, : self.count],
            ranking.scores[:, : self.count].astype(float).round(5).tolist(),
        )
        ids = (
            self.ranker.predictor.builder.data.items["item_id"].take(np.maximum(items, 0).ravel()).to_numpy()
        )
        rows = zip(ids.reshape(items.shape).tolist(), scores, (items >= 0).sum(1), strict=True)
        return [{"items": names[:found], "scores": values[:found]} for names, values, found in rows]
