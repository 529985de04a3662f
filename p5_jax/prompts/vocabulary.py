"""How one run spells things: its tokenizer, its rating scale and its tables of item and user IDs."""

import dataclasses
import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from itertools import groupby
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from p5_jax import keyed_random
from p5_jax.counts.clusters import cluster_items, join_clusters
from p5_jax.counts.item_text import TEXT_COLUMNS
from p5_jax.data.dataset import TRAIN, Dataset
from p5_jax.data.matching import matches
from p5_jax.errors import P5Error
from p5_jax.prompts.config import PromptConfig
from p5_jax.prompts.english import plain_words
from p5_jax.prompts.scale import Scale
from p5_jax.prompts.templates import TEXT_FIELDS, Template, parse
from p5_jax.prompts.tokenizer import Tokenizer
from p5_jax.ragged import Ragged

TOKENIZER_FILE = "spiece.model"
CHOICES = {"is_item": ("no", "yes"), "is_rating": ("no", "yes"), "liked": ("dislike", "like")}
MOST_ITEM_TOKENS = 100_000  # above this, scoring every item for every user costs too much
ONE_TOKEN = ("tokens", "codes")
_TABLES = ("item_ids.parquet", "user_ids.parquet")
_PIECES_WITHOUT_TEXT = 1000  # with no reviews to write, a larger softmax only costs time
_CORPUS_ROWS = 20_000  # of each column


@dataclasses.dataclass(frozen=True)
class Vocabulary:
    tokenizer: Tokenizer
    scheme: str  # digits, given, tokens or codes
    scale: Scale
    item_numbers: np.ndarray  # the N of item_N, for each row of the item table
    user_numbers: np.ndarray
    item_clusters: np.ndarray | None = None  # under codes

    @staticmethod
    def build(
        data: Dataset,
        config: PromptConfig,
        templates: Iterable[Template],
        tokenizer: Tokenizer | None,
        for_model: bool = True,
    ) -> "Vocabulary":
        """Numbers everything from training rows alone, and learns a tokenizer from them if none is given.

        Only a model needs the items' codes, which are slow to find.
        """
        scheme = config.item_ids
        if scheme == "auto":
            scheme = "tokens" if data.num_items <= MOST_ITEM_TOKENS else "codes"
        if scheme != "given":
            items, users = (
                first_seen_numbers(data, np.arange(data.num_users)),
                np.arange(1, data.num_users + 1),
            )
        elif "given_id" in data.items.column_names:
            items, users = data.items["given_id"].to_numpy(), data.users["given_id"].to_numpy()
        else:
            raise P5Error(f"ITEM_IDS=given needs a P5 folder's own numbers, and {data.path} has none.")
        scale = Scale.of(data.rating[data.split == TRAIN])
        if tokenizer is None:
            numbers = items[:0] if scheme in ONE_TOKEN else items
            corpus = _corpus(data, templates, constants(data, scale), numbers, users)
            size = config.vocabulary_size
            if not set(TEXT_FIELDS) & set(data.columns):
                size = min(size, _PIECES_WITHOUT_TEXT)
            try:
                tokenizer = Tokenizer.learn(corpus, size)
            except RuntimeError as error:
                if "smaller than required_chars" not in str(error):
                    raise
                raise P5Error(
                    f"{size} pieces cannot spell this data. Raise PromptConfig.vocabulary_size."
                ) from None
        clusters = cluster_items(data) if scheme == "codes" and for_model else None
        return Vocabulary(tokenizer, scheme, scale, items, users, clusters)

    def carried(self, old: Dataset, new: Dataset) -> "Vocabulary":
        """For newer data. Users and items that `old` has keep their numbers, and the others follow on."""
        items, users = (matches(new, old, kind) for kind in ("item", "user"))
        clusters = self.item_clusters
        return dataclasses.replace(
            self,
            item_numbers=_continued(self.item_numbers, items),
            user_numbers=_continued(self.user_numbers, users),
            item_clusters=None if clusters is None else join_clusters(new, clusters, items),
        )

    def save(self, folder: Path, data: Dataset) -> None:
        (folder / TOKENIZER_FILE).write_bytes(self.tokenizer.model)
        stored = {"item_ids": self.scheme, "ratings": self.scale.levels}
        (folder / "lexicon.json").write_text(json.dumps(stored), "utf-8")
        items = pa.table({"item_id": data.items["item_id"], "number": self.item_numbers})
        users = pa.table({"user_id": data.users["user_id"], "number": self.user_numbers})
        if self.item_clusters is not None:
            items = items.append_column("cluster", pa.array(self.item_clusters))
        for name, table in zip(_TABLES, (items, users), strict=True):
            with (folder / name).open("wb") as file:
                pq.write_table(table, file)

    @staticmethod
    def load(folder: Path) -> "Vocabulary":
        stored = json.loads((folder / "lexicon.json").read_text("utf-8"))
        items, users = (
            pq.ParquetFile(pa.BufferReader((folder / name).read_bytes())).read() for name in _TABLES
        )
        return Vocabulary(
            Tokenizer((folder / TOKENIZER_FILE).read_bytes()),
            stored["item_ids"],
            Scale(tuple(stored["ratings"])),
            items["number"].to_numpy(),
            users["number"].to_numpy(),
            items["cluster"].to_numpy() if "cluster" in items.column_names else None,
        )

    @property
    def item_token_count(self) -> int:
        return len(self.item_numbers) if self.scheme in ONE_TOKEN else 0

    @cached_property
    def bare_items(self) -> Ragged:
        """The ID table: each item's tokens, as histories, lists and answers spell it."""
        return self._items("")

    @cached_property
    def items(self) -> Ragged:
        return self._items("item_")

    @cached_property
    def users(self) -> Ragged:
        return self.tokenizer.encode([f"user_{number}" for number in self.user_numbers.tolist()])

    def _items(self, prefix: str) -> Ragged:
        if self.item_token_count:
            tokens = self.tokenizer.size + np.arange(self.item_token_count, dtype=np.int32)
            return Ragged.from_matrix(tokens[:, None])
        return self.tokenizer.encode([f"{prefix}{number}" for number in self.item_numbers.tolist()])

    def starts_word(self, tokens: np.ndarray) -> np.ndarray:
        # Item tokens lie past the table, whose last entry is a sentinel's: true.
        return self.tokenizer.starts_word.take(tokens, mode="clip")

    def decode(self, tokens: Sequence[int], spell_item: Callable[[int], str] | None = None) -> str:
        """Text. By default an item's token is shown as <item_N>."""
        spell_item = spell_item or (lambda item: f"<item_{self.item_numbers[item]}>")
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


def first_seen_numbers(data: Dataset, users: np.ndarray) -> np.ndarray:
    """Numbers items as these users' training histories meet them, so that neighbours share leading digits.

    Items that training never meets come last, in the table's hashed order.
    """
    starts = data.offsets[users]
    walk = np.concatenate(
        [Ragged(data.item, starts, data.train_end[users] - starts).flat(), np.arange(data.num_items)]
    )
    first = np.full(data.num_items, len(walk))
    np.minimum.at(first, walk, np.arange(len(walk)))
    return np.argsort(np.argsort(first)) + 1


def _continued(numbers: np.ndarray, places: np.ndarray) -> np.ndarray:
    return np.where(places >= 0, numbers[places], numbers.max() + np.cumsum(places < 0))


def _corpus(
    data: Dataset, templates: Iterable[Template], words: dict[str, str], items: np.ndarray, users: np.ndarray
) -> Iterator[str]:
    def some(rows: np.ndarray) -> np.ndarray:
        return keyed_random.generator(0, "corpus").choice(rows, min(len(rows), _CORPUS_ROWS), replace=False)

    trained = [template for template in templates if not template.held_out]
    texts = [text for template in trained for text in (template.input, template.target)]
    plain = [part for text in texts for part in parse(text, words) if isinstance(part, str)]
    plain += [" ".join(pair) for pair in CHOICES.values()]
    yield from plain * 200  # often enough that each word becomes one piece
    yield from (f"user_{number}" for number in some(users))
    yield from (f"item_{number} {number}" for number in some(items))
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
