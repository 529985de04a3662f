"""What an example is about: its user, item, history and candidates, before any words."""

import dataclasses
from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np

from p5_jax.data.dataset import TEST, TRAIN, Dataset
from p5_jax.prompts import draws
from p5_jax.prompts.keywords import Keywords
from p5_jax.prompts.ragged import Ragged
from p5_jax.prompts.scale import Scale
from p5_jax.prompts.templates import Template

EVAL_CANDIDATES = 100
PAPER_DRAWS_PER_USER = {"sequential": 20, "direct": 15}


@dataclasses.dataclass(frozen=True)
class Cases:
    """A block of things to ask about. Every array has one entry per case."""

    row: np.ndarray  # the interaction that supplies texts and columns, or -1
    user: np.ndarray  # -1 for a stranger
    item: np.ndarray  # as shown: a wrong one where `truth` is false
    rating: np.ndarray  # likewise
    truth: np.ndarray  # the answer to a yes/no prompt
    history: Ragged  # items, oldest first
    candidates: Ragged
    keywords: Ragged  # what a request in words asks for
    key: np.ndarray  # for the case's own random draws
    # Strings, by field, in place of the row's.
    texts: Mapping[str, np.ndarray] = dataclasses.field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.row)

    def take(self, index: np.ndarray | slice) -> "Cases":
        arrays = {name: x for name, x in vars(self).items() if name != "texts"}
        taken = {name: x.take(index) if isinstance(x, Ragged) else x[index] for name, x in arrays.items()}
        return Cases(**taken, texts={name: x[index] for name, x in self.texts.items()})  # type: ignore[arg-type]

    @staticmethod
    def stack(blocks: Sequence["Cases"]) -> "Cases":
        first, joined = blocks[0], {}
        for name in vars(first).keys() - {"texts"}:
            parts = [getattr(block, name) for block in blocks]
            joined[name] = Ragged.stack(parts) if isinstance(parts[0], Ragged) else np.concatenate(parts)
        texts = {name: np.concatenate([block.texts[name] for block in blocks]) for name in first.texts}
        return Cases(**joined, texts=texts)  # type: ignore[arg-type]


class Sampler:
    def __init__(self, data: Dataset, scale: Scale) -> None:
        self.data = data
        self.scale = scale
        self._known: dict[int, tuple[np.ndarray, np.ndarray]] = {}

    @cached_property
    def keywords(self) -> Keywords:
        return Keywords(self.data)

    def plain(self, rows: np.ndarray, keys: np.ndarray | None = None, end: np.ndarray | None = None) -> Cases:
        """The rows as they are. By default a case's draws depend on its row alone, as evaluation needs."""
        data = self.data
        user = data.user[rows]
        start, end = data.offsets[user], data.history_end[rows] if end is None else end
        return Cases(
            row=rows,
            user=user,
            item=data.item[rows],
            rating=data.rating[rows],
            truth=np.ones(len(rows), bool),
            history=Ragged(data.item, start, end - start),
            candidates=Ragged.repeat([], len(rows)),
            keywords=Ragged.repeat([], len(rows)),
            key=draws.fold(0, "evaluation", rows) if keys is None else keys,
        )

    def futures(self, users: np.ndarray) -> Cases:
        """Each user after their whole history. The row is their last, and only fills unused fields."""
        end = self.data.offsets[users + 1]
        return self.plain(end - 1, end=end)

    def some_users(self, rows: np.ndarray, count: int | None) -> np.ndarray:
        """The rows of a fixed sample of their users. A smaller sample is part of every larger one."""
        users = np.unique(self.data.user[rows])
        chosen = users[np.argsort(draws.fold(0, "sample", users))[:count]]
        return rows[np.isin(self.data.user[rows], chosen)]

    def users_repeat(self) -> bool:
        """Whether over one training row in twenty is an item that its user had already."""
        return len(self._known_pairs(TRAIN)[0]) < 0.95 * self.data.manifest.counts["train"]

    def paper_draw(self, family: str, last_rows: np.ndarray, keys: np.ndarray) -> Cases:
        """The paper's training draw for the users whose last training rows are given.

        A direct target is any training item. A sequential target is one of the last three,
        and its history may lose its first one or two items.
        """
        first = self.data.offsets[self.data.user[last_rows]]
        low = first if family == "direct" else np.minimum(np.maximum(first + 2, last_rows - 2), last_rows)
        cases = self.plain(low + draws.below(last_rows - low + 1, keys, "target"), keys)
        lengths = cases.history.lengths
        skipped = draws.below(np.clip(lengths - 1, 1, 3), keys, "start")
        return dataclasses.replace(cases, history=cases.history.tail(lengths - skipped))

    def for_template(self, cases: Cases, template: Template, split: int, candidates: int) -> Cases:
        """Adds what the template asks about: keywords, candidates, or at times a wrong item or rating."""
        if field := template.request_field:
            cases = dataclasses.replace(cases, keywords=self.keywords.draw(field, cases.item, cases.key))
        if "candidates" in template.fields:
            cases = dataclasses.replace(cases, candidates=self.candidates(cases, split, candidates))
        if "is_item" in template.fields:
            wrong = self._negatives(cases.user, cases.key, split, 1)[:, 0]
            truth = (draws.below(2, cases.key, "truth") == 1) | (wrong < 0)
            cases = dataclasses.replace(cases, item=np.where(truth, cases.item, wrong), truth=truth)
        elif "is_rating" in template.fields and (count := len(self.scale.levels)) > 1:
            truth = draws.below(2, cases.key, "truth") == 1
            level = (
                self.scale.nearest(cases.rating) + 1 + draws.below(count - 1, cases.key, "wrong")
            ) % count
            rating = np.where(truth, cases.rating, np.array(self.scale.levels)[level])
            cases = dataclasses.replace(cases, rating=rating, truth=truth)
        return cases

    def candidates(self, cases: Cases, split: int, count: int = EVAL_CANDIDATES) -> Ragged:
        """The case's item at a random place among negatives; fewer where the catalogue runs out."""
        if split == TEST and "negatives" in self.data.users.column_names:
            negatives = Ragged.from_lists(self.data.users["negatives"].take(cases.user).to_pylist()).padded(
                fill=-1
            )
        else:
            negatives = self._negatives(cases.user, cases.key, split, count - 1)
        items = np.column_stack([cases.item, negatives]).astype(np.int32)
        place, index = draws.below((items >= 0).sum(1), cases.key, "place"), np.arange(len(items))
        items[:, 0] = items[index, place]
        items[index, place] = cases.item
        return Ragged.from_matrix(items, items >= 0)

    def _negatives(self, users: np.ndarray, keys: np.ndarray, split: int, count: int) -> np.ndarray:
        """Distinct items, uniform among those that the user has not met up to this split; -1 pads.

        The paper also avoids the user's test item in training, which tells the model what it is.
        """
        total = self.data.num_items
        pairs, met = self._known_pairs(split)
        wanted = np.minimum(count, total - met[users])
        result = np.full((len(users), count), -1)
        todo, tries = np.arange(len(users)), count + count // 8 + 2
        while len(todo):
            drawn = draws.below(total, draws.fold(keys[todo], "negative")[:, None], np.arange(tries))
            ranked = np.sort(drawn * tries + np.arange(tries), axis=1)  # by item, then by when it was drawn
            pair = users[todo, None].astype(np.int64) * total + ranked // tries
            fresh = pairs.take(np.searchsorted(pairs, pair), mode="clip") != pair
            fresh[:, 1:] &= pair[:, 1:] != pair[:, :-1]
            usable = np.empty_like(fresh)
            np.put_along_axis(usable, ranked % tries, fresh, axis=1)
            usable &= usable.cumsum(1) <= count
            result[todo] = Ragged.from_matrix(drawn, usable).padded(count, fill=-1)
            todo, tries = todo[usable.sum(1) < wanted[todo]], tries * 3
        return result

    def _known_pairs(self, split: int) -> tuple[np.ndarray, np.ndarray]:
        """The sorted, distinct (user, item) pairs up to a split, and how many each user has."""
        if split not in self._known:
            data = self.data
            rows = data.split <= split
            pairs = np.sort(data.user[rows].astype(np.int64) * data.num_items + data.item[rows])
            pairs = pairs[np.diff(pairs, prepend=-1) > 0]
            self._known[split] = pairs, np.bincount(pairs // data.num_items, minlength=data.num_users)
        return self._known[split]
