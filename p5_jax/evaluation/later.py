"""What users did after a run's data ends, as records to grade its lists on."""

import dataclasses

import numpy as np

from p5_jax.answers.all_items import AllItems
from p5_jax.data.dataset import Dataset
from p5_jax.data.matching import matches
from p5_jax.errors import P5Error
from p5_jax.evaluation.eval_sets import EvalSet, Users
from p5_jax.prompts.builder import ExampleBuilder
from p5_jax.prompts.templates import Template


class Later:
    """The later targets of the run's users. An item that the run lacks is in no list, and so is a miss."""

    def __init__(self, builder: ExampleBuilder, newer: Dataset) -> None:
        self._builder, data = builder, builder.data
        for one in (data, newer):
            if "timestamp" not in one.columns:
                raise P5Error(
                    f"LATER_DATA_DIR needs times, to tell what came later, and {one.path} has none."
                )
        end = np.nanmax(data.column("timestamp").to_numpy())
        rows = np.flatnonzero(newer.target & (newer.column("timestamp").to_numpy() > end))
        if not len(rows):
            raise P5Error(
                f"{newer.path} has no target after {end.astype('M8[s]')}, when the run's data ends."
            )
        users = matches(newer, data, "user")[newer.user[rows]]
        has_list = (users >= 0) & ~data.guest[users] & ~newer.guest[newer.user[rows]]
        if not has_list.any():
            raise P5Error(
                f"No later row in {newer.path} is by one of the run's users. IDs must be spelt alike."
            )
        self._rows, self._users = rows[has_list], users[has_list]
        self._items = matches(newer, data, "item")[newer.item[self._rows]]
        self.summary = {
            "name": newer.path.resolve().name,
            "after": str(end.astype("M8[s]")),
            "targets": len(rows),
            "of_users_without_a_list": int((~has_list).sum()),
            "of_new_items": int((self._items < 0).sum()),
        }

    def eval_set(self, templates: list[Template], users: Users) -> EvalSet:
        """Each record has its user's whole history, as the lists of `p5 infer` do."""
        if not templates:
            raise P5Error("This run learnt no prompt that ranks all items, so it has no lists to grade.")
        for template in templates:
            if not template.asks_next_item:
                raise P5Error(
                    f"LATER_DATA_DIR grades lists of next items, which prompt {template.id} is not."
                )
        sampler, kind = self._builder.sampler, AllItems(self._builder, templates[0])
        kind.table = templates
        kept = sampler.are_sampled(self._users, None if users == "all" else users or kind.most_users)
        records = dataclasses.replace(
            sampler.futures(self._users[kept]), item=self._items[kept], row=self._rows[kept]
        )
        return EvalSet(f"{templates[0].family}: later targets", kind, records, len(self._rows))


def describe(summary: dict[str, object]) -> str:
    return (
        "{name} has {targets:,} targets after {after}. {of_users_without_a_list:,} are by guests or new "
        "users, who had no list, and are left out. Of the rest, {of_new_items:,} are of new items, "
        "and count as misses."
    ).format(**summary)
