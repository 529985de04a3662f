"""Items as weighted words from their title, brand and categories."""

import functools
import unicodedata
from collections.abc import Sequence

import numpy as np
import regex
import scipy.sparse as sp

from p5_jax.data.dataset import Dataset

TEXT_COLUMNS = ("title", "brand", "categories")
# Scripts that put no space between words, or in Korean's case none inside compounds.
_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\u30fc"
_WORD = regex.compile(rf"([{_UNSPACED}]+)|([[\p{{L}}\p{{M}}\p{{N}}_]--[{_UNSPACED}]]+)", regex.V1)
HAN, _SYMBOL = regex.compile(r"\p{Han}"), regex.compile(r"\p{So}")
_ASCII_WORD = regex.compile(r"\w\w+")
_LONG_WORD = 11  # letters
_COMPOUNDING = 0.1  # the share of long words above which a language joins its nouns
_LEAST_PART = 4  # letters
_SAMPLE = 5000  # items


class ItemWords:
    """The words that `min_items` of a catalogue's items share, and their unit-length TF-IDF `rows`.

    Unless `any_script`, a word is whatever stands between spaces, as it was for runs before format 4.
    """

    def __init__(self, data: Dataset, min_items: int = 1, any_script: bool = True) -> None:
        from sklearn.feature_extraction.text import TfidfVectorizer  # slow to import

        self._columns = [name for name in TEXT_COLUMNS if name in data.items.column_names]
        texts, self._any_script = self._texts(data), any_script
        analyzer = functools.partial(_terms, affixes=_has_compounds(texts)) if any_script else "word"
        self._vectorizer = vectorizer = TfidfVectorizer(analyzer=analyzer, min_df=min_items, dtype=np.float32)
        try:
            self.rows = sp.csr_array(vectorizer.fit_transform(texts))
            self.words: list[str] = vectorizer.get_feature_names_out().tolist()
        except ValueError:  # scikit-learn's way of saying that it found no word
            self.rows, self.words = sp.csr_array((data.num_items, 0), dtype=np.float32), []

    def rows_of(self, other: Dataset, is_new: np.ndarray) -> sp.csr_array:
        """Another catalogue's rows, in these words and with their weights."""
        texts = self._texts(other)
        for item in np.flatnonzero(is_new) if self._any_script else ():
            texts[item] = " ".join([texts[item], *self._known_parts(texts[item])])
        return sp.csr_array(self._vectorizer.transform(texts))

    def _known_parts(self, text: str) -> list[str]:
        """The longest known word at each end of each unknown one: "shampoo" for "kräutershampoo"."""
        known, parts = self._vectorizer.vocabulary_, []
        for word in (word for word in words_of_item(text) if word.isalpha() and word not in known):
            sizes = range(len(word) - _LEAST_PART + 1, _LEAST_PART - 1, -1)
            for ends in ([word[:size] for size in sizes], [word[-size:] for size in sizes]):
                parts += [end for end in ends if end in known][:1]
        return parts

    def _texts(self, data: Dataset) -> list[str]:
        columns = [data.items[name].to_pylist() for name in self._columns]
        return [" ".join(filter(None, x)) for x in zip(*columns, strict=True)] or [""] * data.num_items


def words_of(text: str) -> list[str]:
    """In lower case. An unspaced script gives each pair of its characters: 洗发 and 发水 for 洗发水."""
    plain = unicodedata.normalize("NFKC", _SYMBOL.sub(" ", text)).lower()  # or ™ would join its word as tm
    words = []
    for unspaced, word in _WORD.findall(plain):
        words += [word] if word else [unspaced[at : at + 2] for at in range(max(len(unspaced) - 1, 1))]
    return words


def words_of_item(text: str) -> list[str]:
    """Without single letters, which say nothing of an item. A Chinese character alone does."""
    if text.isascii():
        return _ASCII_WORD.findall(text.lower())
    return [word for word in words_of(text) if len(word) > 1 or HAN.match(word)]


def _terms(text: str, affixes: bool) -> list[str]:
    """With `affixes`, compounds that begin or end alike share a term."""
    words = words_of_item(text)
    long = [word for word in words if len(word) >= _LEAST_PART and word.isalpha()] if affixes else []
    return [*words, *(affix for word in long for affix in (f"{word[:4]}-", f"-{word[-3:]}", f"-{word[-5:]}"))]


def _has_compounds(texts: Sequence[str]) -> bool:
    """Whether the catalogue is in a language such as German, Dutch or Finnish."""
    sample = texts[:: len(texts) // _SAMPLE + 1]
    lengths = np.array([len(word) for text in sample for word in words_of_item(text) if word.isalpha()])
    return bool(len(lengths) and (lengths >= _LONG_WORD).mean() > _COMPOUNDING)
