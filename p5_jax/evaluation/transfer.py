"""A second domain, seen through a run: its shared users keep their IDs and names, and its items are text."""

import dataclasses

import numpy as np

from p5_jax.data.dataset import Dataset
from p5_jax.data.matching import matches
from p5_jax.errors import P5Error
from p5_jax.prompts.builder import ExampleBuilder
from p5_jax.prompts.item_ids import ItemIds
from p5_jax.prompts.templates import ID_FIELDS, Template

FAMILY = "zeroshot"


class Transfer:
    """Another domain's records of a run's users, and a builder of their prompts."""

    def __init__(self, source: ExampleBuilder, target: Dataset, templates: list[Template]) -> None:
        for template in templates:
            needs_ids = template.fields & {"history", "candidates", "is_item"}
            if needs_ids or template.answer_field in ID_FIELDS:
                raise P5Error(f"Prompt {template.id} needs item IDs, which a new domain lacks.")
        data, vocabulary = source.data, source.vocabulary
        self.own_user, known_item = matches(target, data, "user"), matches(target, data, "item") >= 0
        # The run has learnt from no row of this domain, so every split counts.
        self.rows = np.flatnonzero(
            (self.own_user[target.user] >= 0) & ~known_item[target.item] & target.target
        )
        if not len(self.rows):
            raise P5Error(f"{target.path} has no record of this run's users with an item that is new to it.")
        ratings, levels = target.rating[self.rows], vocabulary.scale.levels
        if not levels or np.isnan(ratings).all():
            raise P5Error("Transfer needs ratings in both data sets.")
        if np.nanmin(ratings) < levels[0] or np.nanmax(ratings) > levels[-1]:
            raise P5Error(f"{target.path} has ratings off this run's scale, {levels[0]:g} to {levels[-1]:g}.")
        shared = np.maximum(self.own_user, 0)  # the others are never asked about
        target.users = data.users.take(shared)
        unused = vocabulary.item_ids.numbers.max() + 1 + np.arange(target.num_items)  # if it has no title
        ids, users = ItemIds(target, number=unused), vocabulary.user_numbers[shared]
        vocabulary = dataclasses.replace(vocabulary, item_ids=ids, user_numbers=users)
        config = dataclasses.replace(source.config, families=None, prompts=None, weights={}, rates={})
        self.builder = ExampleBuilder(target, vocabulary, {t.id: t for t in templates}, config)
        self.builder.fields.rating_biases = source.fields.rating_biases.for_domain(target, shared)
