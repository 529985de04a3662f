"""Answers one free question."""

import numpy as np

from p5_jax.api.trained import Trained
from p5_jax.decoding import job
from p5_jax.decoding.predictor import Ranking
from p5_jax.prompts.question import Question
from p5_jax.prompts.ragged import Ragged
from p5_jax.prompts.templates import Answer


def ask(trained: Trained, text: str, prompt: str | None = None, count: int = 10) -> job.Line:
    """The model reads the question's own words. `prompt`, or the nearest trained one, sets the decoding."""
    job.check_count(count)
    question = Question(trained.prompter, text)
    template = trained.prompter.template(prompt) if prompt else question.nearest_template()
    trained.prompter.plan.require(template)
    reading, predictor, field = question.read_as(template), trained.predictor, template.answer_field or ""
    if template.answer is not Answer.ITEM:
        (answer,) = job.plain_answers(predictor, template, reading.prompts)
    else:
        if reading.candidates:
            candidates = np.unique(reading.candidates)[None]
            ranking = Ranking.of(candidates, predictor.score(reading.prompts, field, candidates))
        else:
            seen = Ragged.from_lists([reading.history]) if trained.hide_seen else None
            ranking = predictor.top(reading.prompts, field, count, seen)
        (answer,) = job.item_answers(predictor, ranking, count)
    return {"prompt": template.id, "family": template.family, **answer}
