"""The catalogue's words, by which a request asks for items: those of titles, brands and categories."""

from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import scipy.sparse as sp

from p5_jax import keyed_random
from p5_jax.counts.item_text import HAN, TEXT_COLUMNS, words_of
from p5_jax.counts.neighbours import heaviest_product
from p5_jax.data.dataset import Dataset
from p5_jax.prompts.english import FILLERS, FUNCTION_WORDS
from p5_jax.ragged import Ragged

_CATEGORY_WEIGHT = 4  # lacking a category's word counts as lacking this many others
_LONG_WORD = 7  # letters
_IGNORED = FUNCTION_WORDS | FILLERS | {""}


class Keywords:
    """A keyword is a place in `words`."""

    def __init__(self, data: Dataset) -> None:
        self._data = data
        columns = dict.fromkeys(TEXT_COLUMNS, pa.array([""] * data.num_items))
        for name in columns.keys() & data.items.column_names:
            columns[name] = data.items[name].cast(pa.string()).fill_null("").combine_chunks()
        listed = pc.split_pattern_regex(
            columns["categories"], "[|>,;\uff5c\uff1e\uff0c\uff1b\u3001]"
        )  # wide too
        categories = pc.list_flatten(listed).dictionary_encode()
        titles = _spaced(pc.binary_join_element_wise(*columns.values(), " "), _findable)
        texts = pa.concat_arrays([titles, _spaced(categories.dictionary, keywords_in)])
        split = pc.split_pattern_regex(pc.utf8_lower(texts), r"[^\pL\pM\pN]+")
        encoded = pc.list_flatten(split).dictionary_encode()
        self.words: list[str] = encoded.dictionary.to_pylist()
        telling = np.array([word not in _IGNORED for word in self.words])
        self._numbers = {self.words[number]: number for number in np.flatnonzero(telling).tolist()}
        words = _ragged(split, encoded)
        words = words.where(telling[words.flat()])

        self._has = words.take(slice(data.num_items)).marks(len(self.words))  # [items, words]
        self._category_words = words.take(slice(data.num_items, None))
        own = _ragged(listed, categories)
        self._categories = own.where(self._category_words.lengths[own.flat()] > 0)
        self.is_category = np.bincount(self._category_words.flat(), minlength=len(self.words)) > 0

    def number(self, word: str, exact: bool = False) -> int | None:
        """Of a word in lower case, or of another form of it. A category's is preferred."""
        if exact or word.isdigit():
            return self._numbers.get(word)
        singular = (word.removesuffix("s"), word.removesuffix("es"), word.removesuffix("ies") + "y")
        numbers = [self._numbers[form] for form in (word, *singular, word + "s") if form in self._numbers]
        if len(word) >= _LONG_WORD:  # "romantic" for "romance"
            stem = word[: max(len(word) - 3, _LONG_WORD - 2)]
            categories = np.flatnonzero(self.is_category).tolist()
            numbers += [number for number in categories if self.words[number].startswith(stem)]
        return max(numbers, key=self.is_category.__getitem__, default=None)

    def draw(self, field: str, items: np.ndarray, keys: np.ndarray) -> Ragged:
        """What someone who wants each item might ask for: a "category" of its, or one or two "keywords"."""
        own = (self._categories if field == "category" else self._shared_words).take(items)
        shuffled = own.sorted_by(keyed_random.uniform(own.spread(keys), field, own.positions()))
        if field == "category":
            return shuffled.head(1).expanded(self._category_words)
        return shuffled.head(1 + keyed_random.below(2, keys, "how many"))

    def holders(self, keywords: Sequence[int]) -> np.ndarray:
        """The items that have any of these."""
        return np.unique(self._holders[np.array(keywords, int)].indices)

    def matching(self, wanted: Ragged, items: np.ndarray | None = None) -> np.ndarray:
        """[requests, items]: whether an item has every word of a request, for all items or for these."""
        marks = wanted.marks(len(self.words))
        holders = self._holders if items is None else self._has[items].T
        return (marks @ holders).toarray() == marks.sum(1)[:, None]

    def missing(self, wanted: Ragged, items: np.ndarray) -> np.ndarray:
        """For each request's own items [requests, C], the weight of the words that they lack."""
        lacking = np.zeros(items.shape)
        for words in wanted.matrix().T:
            rows = np.maximum(words, 0).repeat(items.shape[1])
            has = self._holders[rows, np.maximum(items, 0).ravel()].reshape(items.shape)
            lacking += (1 - has) * np.where(words >= 0, self._weights[words], 0)[:, None]
        return lacking

    def best_matches(self, wanted: Ragged, count: int, allowed: np.ndarray | None) -> Ragged:
        """For each request, the `count` items that lack the least, and of those the most popular."""
        popular = np.argsort(np.argsort(self._data.popularity, kind="stable")) / self._data.num_items
        # Added for each word, popularity stays below the weight of one more word.
        merit = sp.csr_array(self._holders.multiply(self._weights[:, None]), dtype=np.float32)
        merit.data += popular[merit.indices] / (wanted.lengths.max() + 1)
        if allowed is not None:
            merit.data *= allowed[merit.indices]
        best = heaviest_product(wanted.marks(len(self.words)), merit, count)
        return Ragged.from_sparse(best).sorted_by(-best.data)

    @cached_property
    def _weights(self) -> np.ndarray:
        return np.where(self.is_category, _CATEGORY_WEIGHT, 1)

    @cached_property
    def _holders(self) -> sp.csr_array:
        return self._has.T.tocsr()

    @cached_property
    def _shared_words(self) -> Ragged:
        """Each item's words, less any that it alone has, which would name it and teach nothing."""
        own = Ragged.from_sparse(self._has)
        is_whole = np.array([not HAN.fullmatch(word) for word in self.words])  # and no part of a pair
        return own.where(((self._has.sum(0) > 1) & is_whole)[own.flat()])


def keywords_in(text: str) -> list[str]:
    """The words of a request or a category, cut as the catalogue's are."""
    return words_of(text.replace("_", " "))


def _findable(text: str) -> list[str]:
    """A request may be one Chinese character, such as 茶 for 绿茶."""
    return [*keywords_in(text), *HAN.findall(text)]


def _spaced(texts: pa.Array, words: Callable[[str], list[str]]) -> pa.Array:
    """With spaces between the words. ASCII has them already, which spares most catalogues a slow loop."""
    others = pc.invert(pc.string_is_ascii(texts))
    spaced = [" ".join(words(text)) for text in texts.filter(others).to_pylist()]
    return pc.replace_with_mask(texts, others, pa.array(spaced, pa.string()))


def _ragged(lists: pa.ListArray, encoded: pa.DictionaryArray) -> Ragged:
    return Ragged.of(encoded.indices.to_numpy(), pc.list_value_length(lists).to_numpy())
