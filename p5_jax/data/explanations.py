"""A review's explanation: a short clause that passes an opinion on one feature of the item.

There is no parser. Features are the words that training reviews treat as nouns and often judge, and a
clause qualifies when an opinion word plainly attaches to one: "the tone is really warm", "sturdy case".
"""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Set
from importlib import resources

MAX_FEATURES = 1000
MIN_WORDS, MAX_WORDS = 3, 20


def _word_lists() -> dict[str, frozenset[str]]:
    text = resources.files(__package__).joinpath("explanation_words.txt").read_text("utf-8")
    sections = re.findall(r"^\[(\w+)\].*\n([^\[]*)", text, re.M)
    return {name: frozenset(words.split()) for name, words in sections}


WORD_LISTS = _word_lists()
OPINIONS = WORD_LISTS["good"] | WORD_LISTS["bad"] | WORD_LISTS["either"]
_LINKS, _DEGREES = WORD_LISTS["links"], WORD_LISTS["degrees"]
_NEVER = OPINIONS | _LINKS | _DEGREES | WORD_LISTS["never_features"]
_ARTICLES = frozenset(("the", "its", "their", "this", "these"))
_WORD = re.compile(r"[^\W_]+(?:['-][^\W_]+)*")
_CLAUSE_END = re.compile(
    r"[.!?]+(?!\d)|[;:()]|\s-+\s|--|,?\s(?:but|however|although|though|because)\b,?|,\s(?:and|so|which)\s",
    re.I,
)
_OPENER = re.compile(r"^(?:(?:and|but|so|also|plus|however|overall|anyway|well,|yes,)\b,?\s+|\W+)+", re.I)


def words_of(text: str) -> list[str]:
    return _WORD.findall(text.lower().replace("\u2019", "'"))


def first_sentence(review: str) -> str:
    return re.split(r"(?<=[.!?])(?!\d)", review, maxsplit=1)[0]


def judges_subject(words: list[str], feature: str) -> bool:
    """Whether the feature is plainly what a sentence judges, as in "the strap is flimsy"."""
    return any(word == feature and _is_subject(words, at) for at, word in enumerate(words))


def stands_alone(words: list[str], feature: str) -> float:
    """From -1 to 1: how well a clause reads away from its review. It should be whole, and about the item."""
    if not words or words[0] in _LINKS | WORD_LISTS["prepositions"] | WORD_LISTS["continuations"]:
        return -1.0
    if "also" in words or words[-1] == "too" or words[-2:] == ["as", "well"]:  # it follows another
        return -0.5
    return (judges_subject(words, feature) + WORD_LISTS["personal"].isdisjoint(words)) / 2


def _clauses(review: str) -> Iterator[tuple[str, list[str]]]:
    for clause in _CLAUSE_END.split(review):
        clause = _OPENER.sub("", clause).rstrip(" ,-")
        yield clause, words_of(clause)


def short_clauses(review: str) -> list[str]:
    return [clause for clause, words in _clauses(review) if MIN_WORDS <= len(words) <= MAX_WORDS]


def _is_subject(words: list[str], at: int) -> bool:
    """Whether a linking verb and an opinion follow: "strap is not very comfortable"."""
    after = words[at + 1 : at + 6]
    if not after or after[0] not in _LINKS:
        return False
    return next((word for word in after[1:] if word not in _DEGREES), "") in OPINIONS


def learn_features(reviews: Iterable[str]) -> frozenset[str]:
    """The words most often judged, among those that often follow an article, as nouns do."""
    seen: Counter[str] = Counter()
    after_article: Counter[str] = Counter()
    judged: Counter[str] = Counter()
    for review in reviews:
        for _, words in _clauses(review):
            seen.update(words)
            for at in range(1, len(words)):
                if words[at - 1] in _ARTICLES:
                    after_article[words[at]] += 1
                if _is_subject(words, at):
                    judged[words[at]] += 1
    nouns = [
        word
        for word, count in judged.items()
        if count >= 2 and word.isalpha() and len(word) > 2 and word not in _NEVER
        if after_article[word] >= 0.1 * seen[word]
    ]
    return frozenset(sorted(nouns, key=lambda word: (-judged[word], word))[:MAX_FEATURES])


def extract(review: str, features: Set[str]) -> tuple[str, str] | None:
    """The best (feature, explanation) of a review. A judged subject beats an adjective; else the first."""
    fallback = None
    for clause, words in _clauses(review):
        if not MIN_WORDS <= len(words) <= MAX_WORDS or not WORD_LISTS["hypothetical"].isdisjoint(words):
            continue
        for at, word in enumerate(words):
            if word not in features:
                continue
            # "for the price is great" judges something else.
            if _is_subject(words, at) and words[max(at - 2, 0)] not in WORD_LISTS["prepositions"]:
                return word, clause
            endings = WORD_LISTS["after_nouns"] | WORD_LISTS["prepositions"]
            ends_phrase = at + 1 == len(words) or words[at + 1] in endings
            if fallback is None and at and words[at - 1] in OPINIONS and ends_phrase:
                fallback = word, clause
    return fallback
