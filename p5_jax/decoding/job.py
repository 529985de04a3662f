"""The batch job: answers for many cases, a block at a time, as lines in the user's own IDs."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy.special import expit

from p5_jax.decoding.predictor import Predictor, Ranking
from p5_jax.errors import P5Error
from p5_jax.prompts.examples import Examples
from p5_jax.prompts.lexicon import CHOICES
from p5_jax.prompts.sampling import Cases
from p5_jax.prompts.templates import Answer, Template

Line = dict[str, Any]
MOST_ITEMS = 1000


def check_count(count: int) -> None:
    if not 1 <= count <= MOST_ITEMS:
        raise P5Error(f"A list can have from 1 to {MOST_ITEMS:,} items, not {count:,}.")


def lines(
    predictor: Predictor, template: Template, cases: Cases, count: int, hide_seen: bool
) -> Iterator[Line]:
    """One line for each case, in order."""
    data = predictor.prompter.data
    keys = {"user_id": data.users["user_id"].take(cases.user).to_pylist()}
    if template.answer is not Answer.ITEM and template.answer_field != "is_item":
        keys["item_id"] = data.items["item_id"].take(cases.item).to_pylist()
        answers = plain_answers(predictor, template, predictor.prompts(template, cases))
    elif cases.candidates.lengths.any():
        answers = item_answers(predictor, predictor.rank_candidates(template, cases), count)
    else:
        prompts, excluded = predictor.prompts(template, cases), cases.history if hide_seen else None
        answers = item_answers(
            predictor, predictor.top(prompts, template.target_fields[0], count, excluded), count
        )
    for index, answer in enumerate(answers):
        yield {name: values[index] for name, values in keys.items()} | answer


def item_answers(predictor: Predictor, ranking: Ranking, count: int) -> list[Line]:
    items, scores = ranking.items[:, :count], ranking.scores[:, :count].astype(float).round(5).tolist()
    ids = predictor.prompter.data.items["item_id"].take(np.maximum(items, 0).ravel()).to_numpy()
    rows = zip(ids.reshape(items.shape).tolist(), scores, (items >= 0).sum(1), strict=True)
    return [{"items": names[:found], "scores": values[:found]} for names, values, found in rows]


def plain_answers(predictor: Predictor, template: Template, prompts: Examples) -> list[Line]:
    """A rating, a choice with its probability, or text."""
    field = template.answer_field or ""
    if template.answer is Answer.RATING:
        return [{"prediction": rating} for rating in predictor.ratings(prompts, field).round(4).tolist()]
    if template.answer is Answer.CHOICE:
        return [
            {"prediction": CHOICES[field][odds > 0], "probability": round(float(expit(abs(odds))), 4)}
            for odds in predictor.log_odds(prompts, field).tolist()
        ]
    return [{"prediction": text} for text in predictor.texts(prompts)]
