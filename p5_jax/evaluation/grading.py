"""A model's answers on an evaluation set, graded."""

import collections
import dataclasses

import numpy as np

from p5_jax.answers.all_items import BEAMS, AllItems
from p5_jax.answers.answerer import Answerer
from p5_jax.answers.kind import SAMPLES, Query
from p5_jax.answers.kinds import kind_of
from p5_jax.decoding.predictor import Ranking
from p5_jax.evaluation.eval_sets import EvalSet, Systems
from p5_jax.prompts import examples
from p5_jax.prompts.templates import Template

_FILTERED_ROWS = 4  # in every batch, so that few shapes are compiled


def grade(answerer: Answerer, eval_set: EvalSet, template: Template) -> tuple[Systems, list[dict[str, str]]]:
    """What is served, if that differs, and the model alone; and a few prompts with their answers."""
    builder, kind, systems = answerer.builder, kind_of(answerer.builder, template), {}
    answers = kind.measure(answerer, eval_set.records)
    if added := max(one.added for one in answers):
        systems[f"{template.id} + {added}"] = [one.served for one in answers]
    systems[template.id] = [one.alone for one in answers]
    first = eval_set.records.take(slice(SAMPLES))
    inputs = map(builder.vocabulary.decode, builder.inputs(template, first)[0]["inputs"].tolist())
    samples = zip(inputs, builder.references(template, first), kind.samples(answers[0].served), strict=False)
    return eval_set.graded(systems), [{"input": x, "target": y, "answer": z} for x, y, z in samples]


def told_the_time(answerer: Answerer, eval_set: EvalSet) -> Systems:
    """Next-item lists that know their target's time, as a live service does and a nightly job does not."""
    builder, kind, records = answerer.builder, eval_set.kind, eval_set.records
    if not (isinstance(kind, AllItems) and kind.template.asks_next_item and builder.vocabulary.has_times):
        return {}
    if builder.data.manifest.split == "time":  # its histories stop at a date, and a live service's do not
        return {}
    answers = kind.measure(answerer, dataclasses.replace(records, asked_at=builder.data.time[records.row]))
    return eval_set.graded({f"{kind.template.id} + the request's time": [one.served for one in answers]})


def filtered_next_item(answerer: Answerer, eval_set: EvalSet) -> Systems:
    """For requests in words, what a shop could do without them: filter the run's next-item lists."""
    builder, records, template = answerer.builder, eval_set.records, answerer.builder.mixture.ranking_prompt()
    if not (template and isinstance(eval_set.kind, AllItems) and eval_set.kind.template.request_field):
        return {}
    kind, prompts = AllItems(builder, template), builder.inputs(template, records)[0]
    alike = collections.defaultdict(list)
    for record, words in enumerate(records.keywords.tolist()):
        alike[frozenset(words)].append(record)
    shape = len(kind.protocols), len(records), min(BEAMS, builder.data.num_items)
    items, scores = np.full(shape, -1), np.full(shape, -np.inf)
    for members in map(np.array, alike.values()):
        allowed = builder.sampler.keywords.matching(records.keywords.take(members[:1]))[0]
        filters = [dataclasses.replace(x, allowed=allowed, count=shape[2]) for x in kind.protocols.values()]
        for start in range(0, len(members), _FILTERED_ROWS):
            part = np.resize(members[start : start + _FILTERED_ROWS], _FILTERED_ROWS)
            answers = kind.answer(answerer, Query(records.take(part), filters, examples.take(prompts, part)))
            for protocol, one in enumerate(answers):
                items[protocol, part], scores[protocol, part] = one.served.items, one.served.scores
    return eval_set.graded({f"{template.id}, filtered": list(map(Ranking, items, scores))})
