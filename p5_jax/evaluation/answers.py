"""The model's answers in a study, graded."""

import numpy as np

from p5_jax.decoding.predictor import BEAMS
from p5_jax.decoding.ranker import HIDDEN, KEPT, Asked, Ranker, listed_way
from p5_jax.evaluation.metrics import Outcomes, rating_errors, text_columns
from p5_jax.evaluation.studies import Kind, Study, true_choices
from p5_jax.prompts.lexicon import CHOICES
from p5_jax.prompts.templates import Template

SAMPLES = 3
WITH_PRIOR = " + prior"


def grade(
    ranker: Ranker, study: Study, template: Template
) -> tuple[dict[str, list[Outcomes]], list[dict[str, str]]]:
    """Outcomes for each of the study's variants, and a few prompts with their targets and answers.

    The outcomes are by system: the prompt's ID for the model alone, after that with the prior, if it is on.
    """
    predictor, systems = ranker.predictor, {}
    prompter, cases, field = predictor.prompter, study.cases, template.answer_field or ""
    lexicon, catalogue = prompter.lexicon, prompter.data.num_items
    prompts = predictor.prompts(template, cases)
    if study.kind in (Kind.ALL_ITEMS, Kind.LIST):
        asked, ways = (
            Asked(prompts, field, cases.history),
            (listed_way(template),) if study.kind is Kind.LIST else (HIDDEN, KEPT),
        )
        ranked = (
            [ranker.listed(asked, cases.candidates)]
            if study.kind is Kind.LIST
            else ranker.all_items(asked, ways, BEAMS)
        )
        tops = [one.by(ranker.weights.get(way)) for one, way in zip(ranked, ways, strict=True)]
        if not ranker.weights.keys().isdisjoint(ways):
            systems[template.id + WITH_PRIOR] = [
                study.ranked(top.items, top.scores, catalogue) for top in tops
            ]
        outcomes = [study.ranked(one.alone.items, one.alone.scores, catalogue) for one in ranked]
    elif study.kind is Kind.YES_NO:
        top = predictor.rank_by_yes_no(template, cases)
        # One prompt of the hundred would say little as a sample.
        return {template.id: [study.ranked(top.items, top.scores, catalogue)]}, []
    elif study.kind is Kind.RATING:
        ratings = predictor.ratings(prompts, field)
        outcomes = [study.outcomes(error=rating_errors(ratings, cases.rating, lexicon.scale.levels))]
        if (corrected := ranker.corrected(template, cases, ratings)) is not None:
            ratings = corrected
            systems[template.id + WITH_PRIOR] = [study.outcomes(error=ratings - cases.rating)]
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
    systems[template.id] = outcomes
    questions = map(lexicon.decode, prompts["inputs"].take(slice(SAMPLES)).tolist())
    targets = prompter.references(template, cases.take(slice(SAMPLES)))
    samples = zip(questions, targets, answers, strict=False)
    return systems, [dict(zip(("input", "target", "answer"), sample, strict=True)) for sample in samples]
