"""How one run spells things: its tokenizer, its rating scale and its tables of item and user IDs."""

import dataclasses
import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from p5_jax import keyed_random
from p5_jax.counts.events import context_names
from p5_jax.counts.item_text import TEXT_COLUMNS
from p5_jax.data.dataset import TRAIN, Dataset
from p5_jax.data.matching import matches
from p5_jax.prompts.config import PromptConfig
from p5_jax.prompts.english import plain_words
from p5_jax.prompts.item_ids import SCHEMES, ItemIds, continued, scheme_named
from p5_jax.prompts.scale import Scale
from p5_jax.prompts.templates import TEXT_FIELDS, Template, parse
from p5_jax.prompts.tokenizer import Tokenizer
from p5_jax.prompts.windows import history_length
from p5_jax.ragged import Ragged

TOKENIZER_FILE = "spiece.model"
CHOICES = {"is_item": ("no", "yes"), "is_rating": ("no", "yes"), "liked": ("dislike", "like")}
_FILE, _ITEMS_FILE, _USERS_FILE = "lexicon.json", "item_ids.parquet", "user_ids.parquet"
_PIECES_WITHOUT_TEXT = 1000  # with no reviews to write, a larger softmax only costs time
_CORPUS_ROWS = 20_000  # of each column


@dataclasses.dataclass(frozen=True)
class Vocabulary:
    """How one run spells text, ratings, items and users. Any item tokens follow the tokenizer's."""

    tokenizer: Tokenizer
    scale: Scale
    item_ids: ItemIds
    user_numbers: np.ndarray  # the N of user_N, for each row of the user table
    context_names: Sequence[str] | None = None  # types of event besides targets, if it knows any
    history_length: int | None = None  # that suits the data, if a history's prefixes share an example
    has_times: bool = False

    @staticmethod
    def build(
        data: Dataset, config: PromptConfig, templates: Iterable[Template], tokenizer: Tokenizer | None
    ) -> "Vocabulary":
        """Numbers everything from training rows alone, and learns a tokenizer from them if none is given."""
        item_ids = scheme_named(config.item_ids, data)(data)
        scale = Scale.of(data.rating[data.split == TRAIN])
        if tokenizer is None:
            size = config.vocabulary_size
            if size == PromptConfig.vocabulary_size and set(TEXT_FIELDS).isdisjoint(data.columns):
                size = _PIECES_WITHOUT_TEXT
            tokenizer = Tokenizer.learn(_corpus(data, templates, constants(data, scale), item_ids), size)
        vocabulary = Vocabulary(tokenizer, scale, item_ids, item_ids.user_numbers(), context_names(data))
        # A prefix must be a whole prompt, and one that ended with a separator would not be.
        if config.share_prefixes and item_ids.is_token and not config.separators:
            has_times = config.times and "timestamp" in data.columns
            return dataclasses.replace(vocabulary, history_length=history_length(data), has_times=has_times)
        return vocabulary

    def remapped(self, old: Dataset, new: Dataset) -> "Vocabulary":
        """For newer data. Users and items that `old` has keep their numbers, and the others follow on."""
        item_ids = self.item_ids.remapped(new, matches(new, old, "item"))
        users = continued(self.user_numbers, matches(new, old, "user"))
        return dataclasses.replace(self, item_ids=item_ids, user_numbers=users)

    def save(self, folder: Path, data: Dataset) -> None:
        (folder / TOKENIZER_FILE).write_bytes(self.tokenizer.model)
        stored: dict[str, object] = {"item_ids": self.item_ids.name, "ratings": self.scale.levels}
        stored |= {
            "context": self.context_names,
            "history_length": self.history_length,
            "times": self.has_times,
        }
        (folder / _FILE).write_text(json.dumps(stored), "utf-8")
        write_table(folder / _ITEMS_FILE, {"item_id": data.items["item_id"], **self.item_ids.columns()})
        write_table(folder / _USERS_FILE, {"user_id": data.users["user_id"], "number": self.user_numbers})

    @staticmethod
    def load(folder: Path, data: Dataset) -> "Vocabulary":
        stored = json.loads((folder / _FILE).read_text("utf-8"))
        tokenizer = Tokenizer((folder / TOKENIZER_FILE).read_bytes())
        item_ids = SCHEMES[stored["item_ids"]](data, **_read_numbers(folder / _ITEMS_FILE))
        users = _read_numbers(folder / _USERS_FILE)["number"]
        histories = stored.get("context"), stored.get("history_length"), stored.get("times", False)
        return Vocabulary(tokenizer, Scale(tuple(stored["ratings"])), item_ids, users, *histories)

    @property
    def shares_prefixes(self) -> bool:
        return self.history_length is not None

    @property
    def item_token_count(self) -> int:
        return len(self.item_ids.numbers) if self.item_ids.is_token else 0

    @cached_property
    def bare_items(self) -> Ragged:
        """Each item's tokens, as histories, lists and answers spell it."""
        return self.item_ids.spelt(self.tokenizer, "")

    @cached_property
    def items(self) -> Ragged:
        return self.item_ids.spelt(self.tokenizer, "item_")

    @cached_property
    def users(self) -> Ragged:
        return self.tokenizer.encode([f"user_{number}" for number in self.user_numbers.tolist()])

    def starts_word(self, tokens: np.ndarray) -> np.ndarray:
        # Item tokens lie past the table, whose last entry is a sentinel's: true.
        return self.tokenizer.starts_word.take(tokens, mode="clip")

    def decode(self, tokens: Sequence[int], spell_item: Callable[[int], str] | None = None) -> str:
        """Text. By default an item's token is shown as <item_N>."""
        spell_item = spell_item or (lambda item: f"<item_{self.item_ids.numbers[item]}>")
        size = self.tokenizer.size
        words = []
        for are_items, run in groupby(tokens, lambda token: token >= size):
            if are_items:
                words += [spell_item(token - size) for token in run]
            else:
                words.append(self.tokenizer.decode(list(run)))
        return " ".join(" ".join(words).split())


def constants(data: Dataset, scale: Scale) -> dict[str, str]:
    """The words that a data set lends to templates."""
    words = data.manifest.words
    levels = scale.answers()[1] or ["1", "5"]
    return {
        **{"noun": words["item"], "nouns": words["items"], "verb": words["verb"]},
        **{"low": levels[0], "high": levels[-1], "scale": " ".join(levels)},
    }


def write_table(path: Path, columns: Mapping[str, Any]) -> None:
    with path.open("wb") as file:
        pq.write_table(pa.table(columns), file)


def _read_numbers(path: Path) -> dict[str, np.ndarray]:
    """Every column but the first, which has the user's own IDs."""
    table = pq.ParquetFile(pa.BufferReader(path.read_bytes())).read()
    return {name: table[name].to_numpy() for name in table.column_names[1:]}


def _corpus(
    data: Dataset, templates: Iterable[Template], words: dict[str, str], ids: ItemIds
) -> Iterator[str]:
    def some(rows: np.ndarray) -> np.ndarray:
        return keyed_random.generator(0, "corpus").choice(rows, min(len(rows), _CORPUS_ROWS), replace=False)

    trained = [template for template in templates if not template.held_out]
    texts = [text for template in trained for text in (template.input, template.target)]
    plain = [part for text in texts for part in parse(text, words) if isinstance(part, str)]
    plain += [" ".join(pair) for pair in CHOICES.values()]
    yield from plain * 200  # often enough that each word becomes one piece
    yield from (f"user_{number}" for number in some(ids.user_numbers()))
    if not ids.is_token:
        yield from (f"item_{number} {number}" for number in some(ids.numbers))
    train = some(data.rows("train"))
    columns = [data.column(name).take(train) for name in TEXT_FIELDS if name in data.columns]
    for table, name in ((data.items, "title"), (data.items, "brand"), (data.users, "name")):
        if name in table.column_names:
            columns.append(table[name].take(some(np.arange(len(table)))))
    if any(template.request_field for template in trained):  # which spell items' words in lower case
        described = data.items.take(some(np.arange(data.num_items)))
        for name in (name for name in TEXT_COLUMNS if name in described.column_names):
            yield from (" ".join(plain_words(text[:1000])) for text in described[name].to_pylist() if text)
    for column in columns:
        yield from (text[:1000] for text in column.to_pylist() if text)
