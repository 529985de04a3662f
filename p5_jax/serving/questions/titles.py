"""Finds the items that a question names by their titles."""

import re
from collections.abc import Container, Sequence
from functools import cached_property

from p5_jax.data.dataset import Dataset
from p5_jax.errors import P5Error
from p5_jax.prompts.english import BEFORE_TITLES, plain_words

_MOST_WORDS = 60  # in a title
_SHOWN = 5
_QUOTES = {'"': '"', "'": "'", "\u201c": "\u201d", "\u2018": "\u2019"}
_AFTER_TITLES = ",.;:?!"


class Titles:
    """An index of titles that ignores case, spaces, punctuation, a bracketed year and a leading "The"."""

    def __init__(self, data: Dataset, ordinary: Container[str]) -> None:
        self._items, self._ordinary = data.items, ordinary

    def at(self, words: Sequence[str], start: int, in_list: bool) -> tuple[int, int] | None:
        """The item whose title begins at this word, and the place after the title.

        A title of ordinary words alone, such as "Next", needs quotes. One in lower case must follow a word
        such as "watched", or stand `in_list` after another item.
        """
        if "title" not in self._items.column_names:
            return None
        expected = in_list or (start > 0 and words[start - 1].lower().strip(":") in BEFORE_TITLES)
        if closing := _QUOTES.get(words[start][0]):
            return self._quoted(words, start, closing, expected)
        opens_sentence = start == 0 or words[start - 1][-1] in ".?!"
        if not (expected or words[start][0].isupper()):
            return None
        longest, key, telling = None, "", False
        for stop in range(start + 1, min(start + _MOST_WORDS, len(words)) + 1):
            plain = plain_words(words[stop - 1])
            if re.match(r"(?i)\W*(user|item)_", words[stop - 1]):
                break
            key += "".join(plain)
            telling |= any(word not in self._ordinary and not word.isdigit() for word in plain)
            if plain and telling and not (opens_sentence and stop == start + 1) and key in self._by_key:
                longest = self._by_key[key], stop
        return longest and (self._only(longest[0], " ".join(words[start : longest[1]])), longest[1])

    def _quoted(
        self, words: Sequence[str], start: int, closing: str, expected: bool
    ) -> tuple[int, int] | None:
        """In quotes, some of a title's words will do."""
        ends = range(start + 1, min(start + _MOST_WORDS, len(words)) + 1)
        stop = next((end for end in ends if words[end - 1].rstrip(_AFTER_TITLES).endswith(closing)), None)
        if stop is None or not (plain := plain_words(written := " ".join(words[start:stop]))):
            return None
        items = self._by_key.get("".join(plain))
        if not items and expected:
            items = [item for item, title in enumerate(self._titles) if set(plain) <= set(plain_words(title))]
            if not items:
                raise P5Error(f"No item has a title like {written.rstrip(_AFTER_TITLES)}.")
        return (self._only(items, written), stop) if items else None

    def _only(self, items: list[int], written: str) -> int:
        if len(items) > 1:
            ids = self._items["item_id"]
            some = "; ".join(f"item_{ids[item]} is {self._titles[item]}" for item in items[:_SHOWN])
            title = written.rstrip(_AFTER_TITLES)
            raise P5Error(f"{len(items):,} items have a title like {title}: {some}. Name one.")
        return items[0]

    @cached_property
    def _titles(self) -> list[str]:
        return self._items["title"].fill_null("").to_pylist()

    @cached_property
    def _by_key(self) -> dict[str, list[int]]:
        items: dict[str, list[int]] = {}
        for item, title in enumerate(self._titles):
            for key in _keys(title):
                items.setdefault(key, []).append(item)
        return items


def _keys(title: str) -> set[str]:
    """MovieLens' "Matrix, The (1999)" is also "The Matrix" and "Matrix", each with or without the year."""
    bare = re.sub(r"\s*\([^()]*\)", "", title).strip()
    turned = re.sub(r"^(.*), (The|An?)$", r"\2 \1", bare)
    year = "".join(re.findall(r"\(\d{4}\)\s*$", title))
    forms = (bare, turned, re.sub(r"(?i)^the ", "", turned))
    return {"".join(plain_words(x)) for x in (title, *forms, *(form + year for form in forms))} - {""}
