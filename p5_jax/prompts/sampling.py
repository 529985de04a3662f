"""What an example is about: its user, item, history and candidates, before any words."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from p5_jax import keyed_random
from p5_jax.counts.events import TARGET, event_codes
from p5_jax.counts.histories import Histories
from p5_jax.counts.repeats import Repeats
from p5_jax.counts.trends import Trends
from p5_jax.data.dataset import SPLITS, Dataset
from p5_jax.prompts.keywords import Keywords
from p5_jax.prompts.scale import Scale
from p5_jax.prompts.templates import Template
from p5_jax.ragged import Ragged

EVAL_CANDIDATES = 100
PAPER_DRAWS_PER_USER = {"sequential": 20, "direct": 15}


@dataclasses.dataclass(frozen=True)
class RecordBatch:
    """What a batch of prompts asks about. Every array has one entry for each record."""

    row: np.ndarray  # the interaction that supplies texts and columns, or -1
    user: np.ndarray  # -1 for a stranger
    item: np.ndarray  # as shown: a wrong one where `truth` is false
    rating: np.ndarray  # likewise
    truth: np.ndarray  # the answer to a yes/no prompt
    history: Ragged  # items, oldest first
    events: Ragged  # beside each of those, its code in counts/events.py
    times: Ragged  # and its time in seconds, or NaN
    asked_at: np.ndarray  # the request's own time, if it gives one, or NaN
    known_until: np.ndarray  # the time from which other users' rows are its future; NaN if none is
    candidates: Ragged
    keywords: Ragged  # what a request in words asks for
    key: np.ndarray  # for the record's own random draws
    # Strings, by field, in place of the row's.
    texts: Mapping[str, np.ndarray] = dataclasses.field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.row)

    @staticmethod
    def of(user: np.ndarray, item: np.ndarray, rating: Any, history: Ragged, **others: Any) -> "RecordBatch":
        """With defaults that suit a request, which is no row of the data."""
        count, none = len(user), Ragged.repeat([], len(user))
        defaults: dict[str, Any] = {"row": np.full(count, -1), "truth": np.ones(count, bool)}
        defaults |= {"candidates": none, "keywords": none, "rating": np.asarray(rating, float)}
        defaults |= {"asked_at": np.full(count, np.nan), "known_until": np.full(count, np.nan)}
        if "events" not in others:
            others["events"] = history.filled(TARGET)
        if "times" not in others:
            others["times"] = history.filled(np.nan)
        if "key" not in others:
            others["key"] = keyed_random.fold(0, np.zeros(count, int))
        return RecordBatch(user=user, item=item, history=history, **defaults | others)

    def histories(self, catalogue: int) -> Histories:
        listed_at = np.where(np.isnan(self.asked_at), self.known_until, self.asked_at)
        return Histories(self.history, self.events, catalogue, listed_at)

    def with_histories(self, change: Callable[[Ragged], Ragged]) -> "RecordBatch":
        """With the same change to the histories' items, events and times."""
        items, events, times = map(change, (self.history, self.events, self.times))
        return dataclasses.replace(self, history=items, events=events, times=times)

    def take(self, index: np.ndarray | slice) -> "RecordBatch":
        arrays = {name: x for name, x in vars(self).items() if name != "texts"}
        taken = {name: x.take(index) if isinstance(x, Ragged) else x[index] for name, x in arrays.items()}
        return RecordBatch(**taken, texts={name: x[index] for name, x in self.texts.items()})  # type: ignore[arg-type]

    @staticmethod
    def stack(blocks: Sequence["RecordBatch"]) -> "RecordBatch":
        first, joined = blocks[0], {}
        for name in vars(first).keys() - {"texts"}:
            parts = [getattr(block, name) for block in blocks]
            joined[name] = Ragged.stack(parts) if isinstance(parts[0], Ragged) else np.concatenate(parts)
        texts = {name: np.concatenate([block.texts[name] for block in blocks]) for name in first.texts}
        return RecordBatch(**joined, texts=texts)  # type: ignore[arg-type]


class Sampler:
    """Makes batches of records from a data set's rows, with any candidates and keywords that are drawn."""

    def __init__(self, data: Dataset, scale: Scale, context_names: Sequence[str] = ()) -> None:
        self.data, self.scale, self._context_names = data, scale, context_names
        self.repeats = Repeats(data)
        self._known: dict[str, tuple[np.ndarray, np.ndarray]] = {}

    @cached_property
    def keywords(self) -> Keywords:
        return Keywords(self.data)

    @cached_property
    def trends(self) -> Trends:
        return Trends(self.data)

    @cached_property
    def _events(self) -> np.ndarray:
        return event_codes(self.data, self._context_names)

    def plain(
        self, rows: np.ndarray, keys: np.ndarray | None = None, end: np.ndarray | None = None
    ) -> RecordBatch:
        """The rows as they are. By default a record's draws depend on its row alone, as evaluation needs."""
        data = self.data
        user, is_past = data.user[rows], end is None and data.manifest.split != "time"
        start, end = data.offsets[user], data.history_end[rows] if end is None else end
        history, events, times = (Ragged(x, start, end - start) for x in (data.item, self._events, data.time))
        keys = keyed_random.fold(0, "evaluation", rows) if keys is None else keys
        item, rating = data.item[rows], data.rating[rows]
        records = RecordBatch.of(user, item, rating, history, row=rows, key=keys, events=events, times=times)
        # A split by user has training rows that came after a held-out one. A list cannot know their trends.
        return dataclasses.replace(records, known_until=times.last(-np.inf)) if is_past else records

    def futures(self, users: np.ndarray) -> RecordBatch:
        """Each user after their whole history. The row is their last, and only fills unused fields."""
        end = self.data.offsets[users + 1]
        return self.plain(end - 1, end=end)

    def some_users(self, rows: np.ndarray, count: int | None) -> np.ndarray:
        """The rows of a fixed sample of their users. A smaller sample is part of every larger one."""
        return rows[self.are_sampled(self.data.user[rows], count)]

    def are_sampled(self, users: np.ndarray, count: int | None) -> np.ndarray:
        distinct = np.unique(users)
        return np.isin(users, distinct[np.argsort(keyed_random.fold(0, "sample", distinct))[:count]])

    def paper_draw(self, family: str, last_rows: np.ndarray, keys: np.ndarray) -> RecordBatch:
        """The paper's training draw for the users whose last training targets are given.

        A direct target is any training item. A sequential target is one of the last three,
        and its history may lose its first one or two items.
        """
        rows = self._training_rows
        first, last = (
            rows.searchsorted(x) for x in (self.data.offsets[self.data.user[last_rows]], last_rows)
        )
        low = first if family == "direct" else np.minimum(np.maximum(first + 2, last - 2), last)
        records = self.plain(rows[low + keyed_random.below(last - low + 1, keys, "target")], keys)
        lengths = records.history.lengths
        skipped = keyed_random.below(np.clip(lengths - 1, 1, 3), keys, "start")
        return records.with_histories(lambda x: x.tail(lengths - skipped))

    @cached_property
    def _training_rows(self) -> np.ndarray:
        return self.data.rows("train")

    def for_template(
        self, records: RecordBatch, template: Template, split: str, candidates: int
    ) -> RecordBatch:
        """Adds what the template asks about: keywords, candidates, or at times a wrong item or rating."""
        if field := template.request_field:
            keywords = self.keywords.draw(field, records.item, records.key)
            records = dataclasses.replace(records, keywords=keywords)
        if "candidates" in template.fields:
            records = dataclasses.replace(records, candidates=self.candidates(records, split, candidates))
        if "is_item" in template.fields:
            wrong = self._negatives(records.user, records.key, split, 1)[:, 0]
            truth = (keyed_random.below(2, records.key, "truth") == 1) | (wrong < 0)
            records = dataclasses.replace(records, item=np.where(truth, records.item, wrong), truth=truth)
        elif "is_rating" in template.fields and (count := len(self.scale.levels)) > 1:
            truth = keyed_random.below(2, records.key, "truth") == 1
            shift = 1 + keyed_random.below(count - 1, records.key, "wrong")
            level = (self.scale.nearest(records.rating) + shift) % count
            rating = np.where(truth, records.rating, np.array(self.scale.levels)[level])
            records = dataclasses.replace(records, rating=rating, truth=truth)
        return records

    def candidates(self, records: RecordBatch, split: str, count: int = EVAL_CANDIDATES) -> Ragged:
        """The record's item at a random place among negatives; fewer where the catalogue runs out."""
        if split == "test" and "negatives" in self.data.users.column_names:
            given = self.data.users["negatives"].take(records.user).to_pylist()
            negatives = Ragged.from_lists(given).padded(fill=-1)
        else:
            negatives = self._negatives(records.user, records.key, split, count - 1)
        items = np.column_stack([records.item, negatives]).astype(np.int32)
        place, index = keyed_random.below((items >= 0).sum(1), records.key, "place"), np.arange(len(items))
        items[:, 0] = items[index, place]
        items[index, place] = records.item
        return Ragged.from_matrix(items, items >= 0)

    def _negatives(self, users: np.ndarray, keys: np.ndarray, split: str, count: int) -> np.ndarray:
        """Distinct items, uniform among those that the user has not met up to this split; -1 pads.

        The paper also avoids the user's test item in training, which tells the model what it is.
        """
        total = self.data.num_items
        pairs, met = self._known_pairs(split)
        wanted = np.minimum(count, total - met[users])
        result = np.full((len(users), count), -1)
        todo, tries = np.arange(len(users)), count + count // 8 + 2
        while len(todo):
            own = keyed_random.fold(keys[todo], "negative")
            drawn = keyed_random.below(total, own[:, None], np.arange(tries))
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

    def _known_pairs(self, split: str) -> tuple[np.ndarray, np.ndarray]:
        """The sorted, distinct (user, item) pairs up to a split, and how many each user has."""
        if split not in self._known:
            data = self.data
            rows = data.split <= SPLITS.index(split)
            pairs = np.sort(data.user[rows].astype(np.int64) * data.num_items + data.item[rows])
            pairs = pairs[np.diff(pairs, prepend=-1) > 0]
            self._known[split] = pairs, np.bincount(pairs // data.num_items, minlength=data.num_users)
        return self._known[split]
