"""Each field's tokens for a block of records. A column is tokenised once, when first needed."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from p5_jax import keyed_random
from p5_jax.counts.item_text import TEXT_COLUMNS
from p5_jax.counts.ratings import RatingBiases
from p5_jax.data.dataset import TRAIN
from p5_jax.errors import P5Error
from p5_jax.prompts.config import PromptConfig
from p5_jax.prompts.sampling import RecordBatch, Sampler
from p5_jax.prompts.templates import ITEM_FIELDS, REQUEST_FIELDS, TEXT_FIELDS, Template
from p5_jax.prompts.tokenizer import UNK
from p5_jax.prompts.vocabulary import CHOICES, Vocabulary
from p5_jax.ragged import Ragged

_CHARACTERS_PER_TOKEN = 16  # at most, so longer text cannot reach a prompt
_REQUEST_SHARE = 10  # a request's words take at most one part in this many of a prompt


class Fields:
    """Spells the fields of templates for a batch of records."""

    def __init__(self, sampler: Sampler, vocabulary: Vocabulary, config: PromptConfig) -> None:
        self.data, self._sampler = sampler.data, sampler
        self.vocabulary = vocabulary
        self.config = config
        self._tables: dict[str, Ragged] = {}
        self._known: dict[str, np.ndarray] = {}
        self._someone = vocabulary.tokenizer.encode(["someone"]).tolist()[0]
        self._separators = vocabulary.tokenizer.encode(list(config.separators) or [""])

    def check(self, template: Template) -> None:
        """Refuses a template that names a column which the data lacks."""
        data = self.data
        columns = {"user": data.users.column_names, "item": data.items.column_names, "event": data.columns}
        for table, _, column in (name.partition(".") for name in sorted(template.fields) if "." in name):
            if column not in columns[table]:
                raise P5Error(
                    f"{template.origin}: the data has no {table} column {column!r}, "
                    f"only {', '.join(columns[table])}."
                )

    def known(self, name: str) -> np.ndarray:
        """Which interactions have a value for one of a template's `needs`."""
        if name not in self._known:
            data = self.data
            if name == "rating":
                known = ~np.isnan(data.rating) & bool(self.vocabulary.scale.levels)
            elif name in REQUEST_FIELDS:
                described = np.zeros(data.num_items, bool)
                for column in TEXT_COLUMNS if name == "keywords" else ("categories",):
                    if column in data.items.column_names:
                        described |= pc.is_valid(data.items[column]).to_numpy()
                known = described[data.item]
            elif name in TEXT_FIELDS and name not in data.columns:
                known = np.zeros(len(data.user), bool)
            else:
                known = pc.is_valid(self._column(name)).to_numpy()
                if (owner := _owner(name)) != "row":
                    known = known[getattr(data, owner)]
            self._known[name] = known
        return self._known[name]

    def tokens(self, name: str, records: RecordBatch, training: bool) -> Ragged:
        """Any field but the history and those of the evidence."""
        scale = self.vocabulary.scale
        if name == "candidates":
            return self._entered(records.candidates, np.zeros(len(records), int))[0]
        if name in records.texts:
            return self.encode(records.texts[name].tolist())
        if name in REQUEST_FIELDS:
            return records.keywords.expanded(self.table("keywords")).head(self.longest(name))
        if name in CHOICES:
            index = (scale.liked(records.rating) if name == "liked" else records.truth).astype(int)
        elif name in ("rating", "noisy_rating"):
            noisy = self.is_noisy(name)
            ratings = scale.with_noise(records.rating, records.key) if noisy and training else records.rating
            index = scale.nearest(ratings, noisy)
        else:
            index = getattr(records, _owner(name))
        tokens = self.table(name).take(index)
        if _owner(name) == "user" and (index < 0).any():  # a stranger is "someone", and has no columns
            stranger = Ragged.repeat([] if "." in name else self._someone, len(index))
            tokens = Ragged.join([tokens.only(index >= 0), stranger.only(index < 0)])
        return tokens

    @cached_property
    def rating_biases(self) -> RatingBiases:
        return RatingBiases.of(self.data)

    def is_noisy(self, name: str | None) -> bool:
        return name == "noisy_rating" and self.config.rating_noise

    def history(self, records: RecordBatch, most: int, room: np.ndarray) -> tuple[Ragged, Ragged, np.ndarray]:
        """The `most` newest items, or those that fit in `room` tokens; each token's age; and the cut rows."""
        items = records.history.tail(most)
        style = keyed_random.below(len(self._separators), records.key, "separator")
        tokens, entries = self._entered(items, style)
        kept = items
        if (tokens.lengths > room).any():
            from_here = items.spread(tokens.lengths) - items.running_sum(entries.lengths) + entries.lengths
            kept = items.tail(np.maximum(items.row_sums(from_here <= items.spread(room)), 1))
            tokens, entries = self._entered(kept, style)
        return tokens, _ages(kept, tokens, entries), kept.lengths < items.lengths

    def listed(self, items: Ragged) -> tuple[Ragged, Ragged]:
        """Items with the first separator between them, and each token's item counted from the end, from 1."""
        tokens, entries = self._entered(items, np.zeros(len(items), int))
        return tokens, _ages(items, tokens, entries)

    def _entered(self, items: Ragged, style: np.ndarray) -> tuple[Ragged, Ragged]:
        """Items with separators between them: a row for each list, and a row for each of its items."""
        numbers = items.flat()
        if self.config.separators:
            numbers = numbers + items.spread((style + 1) * self.data.num_items)
            last = items.lengths.cumsum()[items.lengths > 0] - 1
            numbers[last] %= self.data.num_items
        entries = self._entries.take(numbers)
        return Ragged.of(entries.flat(), items.row_sums(entries.lengths)), entries

    @cached_property
    def _entries(self) -> Ragged:
        """Every item alone, then every item before the first separator, before the second ..."""
        items = self.vocabulary.bare_items
        gaps = self._separators.tolist() if self.config.separators else []
        return Ragged.stack([items, *(Ragged.join([items, Ragged.repeat(gap, len(items))]) for gap in gaps)])

    def longest(self, name: str) -> int:
        """The most tokens that a field has in training. Held-out texts must not shape a batch."""
        if name in REQUEST_FIELDS:
            return self.config.lengths["inputs"] // _REQUEST_SHARE
        lengths = self.table(name).lengths
        by_row = name in TEXT_FIELDS or name.startswith("event.")
        return int((lengths[self.data.split == TRAIN] if by_row else lengths).max())

    def longest_list(self, items: int) -> int:
        return items * int(self.vocabulary.bare_items.lengths.max() + self._separators.lengths.max())

    def table(self, name: str) -> Ragged:
        """All that a field can say: a row for each user, item, interaction or possible answer."""
        if name not in self._tables:
            self._tables[name] = self._build(name)
        return self._tables[name]

    def texts(self, name: str, records: RecordBatch) -> list[str]:
        """A text field as the data has it, whether or not the vocabulary can spell it."""
        if name in records.texts:
            return records.texts[name].tolist()
        return [text or "" for text in self._column(name).take(getattr(records, _owner(name))).to_pylist()]

    def unspellable(self) -> list[str]:
        """A line for each kind of text that the vocabulary often cannot spell, judged on a sample."""
        data, lines = self.data, []
        names = [name for name in TEXT_FIELDS if name in data.columns]
        if "title" in data.items.column_names:
            names.append("item.title")
        if "name" in data.users.column_names:
            names.append("user.name")
        for name in names:
            column = self._column(name).drop_null()
            tokens = self.vocabulary.tokenizer.encode(column[:: len(column) // 2000 + 1].to_pylist())
            if len(tokens) and (share := (tokens.row_sums(tokens.flat() == UNK) > 0).mean()) >= 0.02:
                lines.append(
                    f"The vocabulary cannot spell part of {share:.0%} of the {name.split('.')[-1]} texts. "
                    "runs/compact.gin learns one that spells any script."
                )
        return lines

    def _build(self, name: str) -> Ragged:
        vocabulary, encode = self.vocabulary, self.vocabulary.tokenizer.encode
        if name in CHOICES:
            return encode(CHOICES[name])
        if name in ("rating", "noisy_rating"):
            return encode(vocabulary.scale.answers(self.is_noisy(name))[1])
        if name in ("item", "item_number"):
            return vocabulary.items if name == "item" else vocabulary.bare_items
        if name in ("user", "name") and not self.config.user_ids:
            return Ragged.repeat(self._someone, self.data.num_users)
        if name == "user":
            return vocabulary.users
        if name == "name":
            return self._or_else(self.data.users, "user.name", vocabulary.users)
        if name == "title":
            return self._or_else(self.data.items, "item.title", vocabulary.items)
        if name == "keywords":
            return encode(self._sampler.keywords.words)
        if name == "details":
            parts = [self.table("title")]
            for column in ("brand", "price"):
                if column in self.data.items.column_names:
                    values = self.data.items[column].to_pylist()
                    parts.append(encode([f", {column} {value}" if value else "" for value in values]))
            return Ragged.join(parts)
        return self.encode(self._column(name).fill_null(""))

    def encode(self, texts: Sequence[str] | pa.ChunkedArray) -> Ragged:
        """As much of each text as could reach a prompt."""
        most = _CHARACTERS_PER_TOKEN * max(self.config.lengths.values())
        return self.vocabulary.tokenizer.encode(pc.utf8_slice_codeunits(texts, 0, most).to_pylist())

    def _or_else(self, table: pa.Table, name: str, fallback: Ragged) -> Ragged:
        if name.partition(".")[2] not in table.column_names:
            return fallback
        # A name or title gets at most a quarter of a prompt, so that it cannot push the history out.
        own = self.table(name).head(self.config.lengths["inputs"] // 4)
        return Ragged.join([own, fallback.only(own.lengths == 0)])

    def _column(self, name: str) -> pa.ChunkedArray:
        column = name.partition(".")[2] or name
        owner = _owner(name)
        values = self.data.column(column) if owner == "row" else getattr(self.data, f"{owner}s")[column]
        return values.cast(pa.string())


def _ages(items: Ragged, tokens: Ragged, entries: Ragged) -> Ragged:
    return Ragged.of(entries.spread(items.spread(items.lengths) - items.positions()), tokens.lengths)


def _owner(name: str) -> str:
    """Which of a record's numbers looks a field up."""
    table = name.partition(".")[0]
    if table in ("user", "name"):
        return "user"
    return "item" if table in ITEM_FIELDS else "row"
