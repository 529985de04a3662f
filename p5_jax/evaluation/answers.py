"""The model's answers in a study, graded."""

import numpy as np

from p5_jax.decoding.predictor import BEAMS, Predictor
from p5_jax.evaluation.metrics import Outcomes, rating_errors, text_columns
from p5_jax.evaluation.studies import Kind, Study, true_choices
from p5_jax.prompts.lexicon import CHOICES
from p5_jax.prompts.templates import Template

SAMPLES = 3


def grade(
    predictor: Predictor, study: Study, template: Template
) -> tuple[list[Outcomes], list[dict[str, str]]]:
    """Outcomes for each of the study's variants, and a few prompts with their targets and answers."""
    prompter, cases, field = predictor.prompter, study.cases, template.answer_field or ""
    lexicon, catalogue = prompter.lexicon, prompter.data.num_items
    prompts = predictor.prompts(template, cases)
    if study.kind is Kind.ALL_ITEMS:
        tops = [predictor.top(prompts, field, BEAMS, excluded) for excluded in (cases.history, None)]
        outcomes = [study.ranked(top.items, top.scores, catalogue) for top in tops]
    elif study.kind in (Kind.LIST, Kind.YES_NO):
        tops = [predictor.rank_candidates(template, cases)]
        outcomes = [study.ranked(tops[0].items, tops[0].scores, catalogue)]
    elif study.kind is Kind.RATING:
        ratings = predictor.ratings(prompts, field)
        outcomes = [study.outcomes(error=rating_errors(ratings, cases.rating, lexicon.scale.levels))]
        answers = [f"{rating:.2f}" for rating in ratings[:SAMPLES]]
    elif study.kind is Kind.CHOICE:
        odds = predictor.log_odds(prompts, field)
        outcomes = [study.outcomes(correct=np.where(true_choices(prompter, study), odds > 0, odds < 0))]
        answers = [CHOICES[field][int(value > 0)] for value in odds[:SAMPLES]]
    else:
        answers = predictor.texts(prompts)
        outcomes = [study.outcomes(**text_columns(answers, prompter.references(template, cases)))]
    if "rank" in outcomes[0].columns:
        lists = (lexicon.bare_items.take(items[items >= 0]).tolist() for items in tops[0].items[:SAMPLES, :5])
        answers = [", ".join(map(lexicon.decode, items)) for items in lists]
    if study.kind is Kind.YES_NO:  # one prompt of the hundred would say little
        return outcomes, []
    questions = map(lexicon.decode, prompts["inputs"].take(slice(SAMPLES)).tolist())
    targets = prompter.references(template, cases.take(slice(SAMPLES)))
    samples = zip(questions, targets, answers, strict=False)
    return outcomes, [dict(zip(("input", "target", "answer"), sample, strict=True)) for sample in samples]
