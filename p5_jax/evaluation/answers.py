"""The model's answers in a study, graded."""

import collections
import dataclasses

import numpy as np

from p5_jax.answers.metrics import Outcomes, rating_errors
from p5_jax.answers.text import Writer
from p5_jax.decoding.predictor import BEAMS
from p5_jax.decoding.ranker import HIDDEN, KEPT, Asked, Ranker, listed_way
from p5_jax.evaluation.eval_sets import EvalSet, Kind, true_choices
from p5_jax.evaluation.texts import graded_texts
from p5_jax.prompts.templates import Template
from p5_jax.prompts.vocabulary import CHOICES

SAMPLES = 3
_FILTERED_ROWS = 4  # in every batch, so that few shapes are compiled
WITH_PRIOR, WITH_QUOTES, WITH_WORDS = " + prior", " + quotes", " + words"


def grade(
    ranker: Ranker, writer: Writer, study: EvalSet, template: Template
) -> tuple[dict[str, list[Outcomes]], list[dict[str, str]]]:
    """Outcomes for each of the study's variants, and a few prompts with their targets and answers.

    The outcomes are by system: the prompt's ID for the model alone, after what is served, if that differs.
    """
    predictor, systems = ranker.predictor, {}
    builder, records, field = predictor.builder, study.records, template.answer_field or ""
    vocabulary, catalogue = builder.vocabulary, builder.data.num_items
    prompts = predictor.prompts(template, records)
    if study.kind in (Kind.ALL_ITEMS, Kind.LIST):
        asked, ways = (
            Asked(prompts, field, records.history, keywords=records.keywords if study.keywords else None),
            (listed_way(template),) if study.kind is Kind.LIST else (HIDDEN, KEPT),
        )
        ranked = (
            [ranker.listed(asked, records.candidates)]
            if study.kind is Kind.LIST
            else ranker.all_items(asked, ways, BEAMS)
        )
        tops = [ranker.served(one, asked, way) for one, way in zip(ranked, ways, strict=True)]
        if study.keywords or not ranker.weights.keys().isdisjoint(ways):
            systems[template.id + (WITH_WORDS if study.keywords else WITH_PRIOR)] = [
                study.ranked(top.items, top.scores, catalogue) for top in tops
            ]
        outcomes = [study.ranked(one.alone.items, one.alone.scores, catalogue) for one in ranked]
    elif study.kind is Kind.YES_NO:
        top = predictor.rank_by_yes_no(template, records)
        # One prompt of the hundred would say little as a sample.
        return {template.id: [study.ranked(top.items, top.scores, catalogue)]}, []
    elif study.kind is Kind.RATING:
        ratings = predictor.ratings(prompts, field)
        outcomes = [study.outcomes(error=rating_errors(ratings, records.rating, vocabulary.scale.levels))]
        if (corrected := ranker.corrected(template, records, ratings)) is not None:
            ratings = corrected
            systems[template.id + WITH_PRIOR] = [study.outcomes(error=ratings - records.rating)]
        answers = [f"{rating:.2f}" for rating in ratings[:SAMPLES]]
    elif study.kind is Kind.CHOICE:
        odds = predictor.log_odds(prompts, field)
        outcomes = [study.outcomes(correct=np.where(true_choices(builder, study), odds > 0, odds < 0))]
        answers = [CHOICES[field][int(value > 0)] for value in odds[:SAMPLES]]
    else:
        own = predictor.texts(prompts)
        outcomes, answers = (
            [graded_texts(builder, study, own)],
            writer.write(template, prompts, records, own).texts,
        )
        if answers != own:
            systems[template.id + WITH_QUOTES] = [graded_texts(builder, study, answers)]
    if "rank" in outcomes[0].columns:
        lists = (
            vocabulary.bare_items.take(items[items >= 0]).tolist() for items in tops[0].items[:SAMPLES, :5]
        )
        answers = [", ".join(map(vocabulary.decode, items)) for items in lists]
    systems[template.id] = outcomes
    questions = map(vocabulary.decode, prompts["inputs"].take(slice(SAMPLES)).tolist())
    targets = builder.references(template, records.take(slice(SAMPLES)))
    samples = zip(questions, targets, answers, strict=False)
    return systems, [dict(zip(("input", "target", "answer"), sample, strict=True)) for sample in samples]


def filtered_next_item(ranker: Ranker, study: EvalSet) -> dict[str, list[Outcomes]]:
    """For requests in words, what a shop could do without them: filter the run's next-item lists."""
    builder = ranker.predictor.builder
    if not (
        study.keywords and study.kind is Kind.ALL_ITEMS and (template := builder.mixture.ranking_prompt())
    ):
        return {}
    asked, ways, alike = ranker.ask(template, study.records), (HIDDEN, KEPT), collections.defaultdict(list)
    for case, words in enumerate(study.records.keywords.tolist()):
        alike[frozenset(words)].append(case)
    shape = len(ways), len(study.records), BEAMS
    items, scores = np.full(shape, -1), np.full(shape, -np.inf)
    for members in map(np.array, alike.values()):
        allowed = study.keywords.matching(study.records.keywords.take(members[:1]))[0]
        for start in range(0, len(members), _FILTERED_ROWS):
            part = np.resize(members[start : start + _FILTERED_ROWS], _FILTERED_ROWS)
            ranked = ranker.all_items(dataclasses.replace(asked.take(part), allowed=allowed), ways, BEAMS)
            for number, way in enumerate(ways):
                top = ranked[number].by(ranker.weights.get(way))
                width = min(BEAMS, top.items.shape[1])
                items[number, part, :width], scores[number, part, :width] = (
                    top.items[:, :width],
                    top.scores[:, :width],
                )
    outcomes = [study.ranked(*one, builder.data.num_items) for one in zip(items, scores, strict=True)]
    return {f"{template.id}, filtered": outcomes}
