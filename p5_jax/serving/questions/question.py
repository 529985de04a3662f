"""A free question, taken apart: the users and items that it names, what it asks for, and any review."""

import dataclasses
import itertools
import re
from collections.abc import Sequence

from p5_jax.data.matching import numbers
from p5_jax.errors import P5Error
from p5_jax.prompts.builder import ExampleBuilder
from p5_jax.prompts.english import AUXILIARIES, FUNCTION_WORDS, NUMBER_WORDS, plain_words
from p5_jax.serving.questions.wording import wording_of

MOST_CHARACTERS = 100_000
_PUNCTUATION = ",.;:?!()[]\"'"
_JOINERS = (",", ";", "->", "and", "or", "then")
# The nearest of these words before a list tells candidates from a history.
_CUES = dict.fromkeys(("pick", "choose", "best", "which", "among", "between", "options", "candidates"), 1)
_CUES |= dict.fromkeys(("who", "after", "history", "bought", "watched", "chose", "visited"), -1)
# What comes before a review: "Summarize this review by user_7:", or with no colon, "Summarize this".
_BEFORE_REVIEW = re.compile(
    r"[^:?]{0,200}?\b(?:review|summari[sz]e|summary|sum up|(?:rate|stars|rating)\b[^:?]{0,40}\bthis)\b"
    r"[^:?]{0,80}[:?]"
    r"|\W*(?:please\s+)?(?:summari[sz]e|sum up)\b(?:\s+(?:this|the)\s+review\b)?",
    re.I,
)


@dataclasses.dataclass(eq=False)
class Mention:
    """A user or some items that a question names."""

    kind: str  # user or item
    numbers: list[int]  # one user, or a run of items
    spaced: bool = False  # a run of bare IDs, which needs no commas
    offered: int = 0  # see _CUES


class Question:
    """A question's words and mentions. An ID is user_ID or item_ID, follows such a word, or is in a list."""

    def __init__(self, builder: ExampleBuilder, text: str) -> None:
        if not text.strip() or len(text) > MOST_CHARACTERS:
            raise P5Error(f"A question must have from 1 to {MOST_CHARACTERS:,} characters.")
        self._builder, self.review = builder, ""
        head = _BEFORE_REVIEW.match(text)
        if head and (re.search("(?i)sum|this review", head[0]) or "item_" not in text[head.end() :].lower()):
            text, self.review = head[0], text[head.end() :].strip().strip('"\u201c\u201d')
        self.parts: list[str | Mention] = []  # all but the review
        self.titled_items: list[int] = []
        words, place = re.sub(r"(?i),(?=item_)", ", ", text).split(), 0
        while place < len(words):
            place = self._read(words, place)
        mentions = [part for part in self.parts if isinstance(part, Mention)]
        self.user = next((mention.numbers[0] for mention in mentions if mention.kind == "user"), None)
        self.lists = [mention for mention in mentions if mention.kind == "item"]
        self.words = plain_words(" ".join(part for part in self.parts if isinstance(part, str)))

    @property
    def wants_yes_or_no(self) -> bool:
        first, second = [*self.words, "", ""][:2]
        is_open = second in ("you", "i", "there") or not {"something", "anything"}.isdisjoint(self.words)
        return isinstance(self.parts[0], str) and first in AUXILIARIES and not is_open

    def rating(self) -> float | None:
        """As in "2 stars", or the end of the scale for a word such as "dislike"."""
        scale = self._builder.vocabulary.scale
        text = " ".join(part for part in self.parts if isinstance(part, str)).lower()
        if not scale.levels:
            return None
        if stars := re.search(rf"\b(\d+(?:\.\d+)?|{'|'.join(NUMBER_WORDS)})[ -]stars?\b", text):
            scale.check(rating := float(NUMBER_WORDS.get(stars[1], stars[1])))
            return rating
        if re.search(r"\b(dislike|hate|(not|n.t) (\w+ )?(like|enjoy|love))", text):
            return scale.levels[0]
        return scale.levels[-1] if re.search(r"\b(like|enjoy|love)", text) else None

    def feature(self) -> str | None:
        """The word after "feature", or else the first that training reviews judge."""
        for word, following in itertools.pairwise(self.words):
            if word == "feature":
                return following
        words = [word for word in self.words if word not in wording_of(self._builder).framing]
        if not words or not self._builder.evidence.exists:
            return None
        judged = self._builder.evidence.sentences.feature_numbers(words) >= 0
        return next(itertools.compress(words, judged), None)

    def _read(self, words: Sequence[str], place: int) -> int:
        """Adds the part that begins at this word, and returns the place after it."""
        parts, word = self.parts, words[place]
        last = next((part for part in reversed(parts) if part not in _JOINERS), "")
        run = last if isinstance(last, Mention) and last.kind == "item" else None
        label, nouns = last.lower() if isinstance(last, str) else "", self._builder.data.manifest.words
        before_word = word[-1].isalnum() and "".join(words[place + 1 : place + 2])[:1].isalpha()
        goes_on = run and (run.spaced or parts[-1] is not run or not before_word)
        if named := self._identified(
            word, label, bool(goes_on) or label in ("item", "items", *nouns.values())
        ):
            (kind, number, bare), stop = named, place + 1
        elif titled := self._titled(words, place, in_list=bool(run) and parts[-1] is not run):
            (number, stop), kind, bare = titled, "item", False
            self.titled_items.append(number)
        else:
            # Templates space their punctuation off.
            parts += [word[:-1], word[-1]] if len(word) > 1 and word[-1] in "?:" else [word]
            return place + 1
        if run and kind == "item":
            run.spaced |= bare and parts[-1] is run
            run.numbers.append(number)
            while parts[-1] is not run:
                parts.pop()
        else:
            self._open(kind, number, spaced=bare and label not in ("item", nouns["item"]))
        parts += re.findall(r"[,;.?:!]$", words[stop - 1])
        return stop

    def _identified(self, word: str, label: str, item_expected: bool) -> tuple[str, int, bool] | None:
        """The kind and number of what a word is the ID of, and whether it has no prefix."""
        bare = word.strip(_PUNCTUATION)
        has_digit = re.search(r"\d", bare)
        # A short number or a plain word is an ID only where the question says so. "2 days" ends a run.
        unmistakable = has_digit and (len(bare) > 5 or not bare.replace(".", "").isdigit())
        for kind, expected in (("user", label == "user"), ("item", item_expected)):
            ids = _after_prefix(kind, word)
            number = first_known(self._builder, kind, [*ids, bare] if ids or expected or unmistakable else [])
            if number is not None:
                return kind, number, not ids
            if bare.startswith(f"{kind}_") or (has_digit and (ids or label == kind == "user")):
                raise P5Error(f"The run's data has no {kind} {[*ids, bare][0]!r}.")
        return None

    def _titled(self, words: Sequence[str], place: int, in_list: bool) -> tuple[int, int] | None:
        builder = self._builder
        # "A Western" and "the Comedy" describe an item, though a film may be called so.
        if place and words[place - 1].lower() in ("a", "an", "some", "any", "feature"):
            return None
        titled = wording_of(builder).titles.at(words, place, in_list)
        if titled and words[place][0].isalnum():
            title = plain_words(" ".join(words[place : titled[1]]))
            named = [word for word in title if word not in FUNCTION_WORDS]
            keywords = builder.sampler.keywords
            number = keywords.number(named[0]) if len(named) == 1 else None
            if number is not None and keywords.is_category[number]:
                return None
        return titled

    def _open(self, kind: str, number: int, spaced: bool) -> None:
        if self.parts and self.parts[-1] == kind:
            self.parts.pop()
        before = itertools.takewhile(lambda part: isinstance(part, str), reversed(self.parts))
        cue = next(filter(None, (_CUES.get(str(part).lower()) for part in before)), 0)
        self.parts.append(Mention(kind, [number], spaced, cue))


def first_known(builder: ExampleBuilder, kind: str, ids: Sequence[str]) -> int | None:
    return next((int(row) for row in numbers(builder.data, kind, ids) if row >= 0), None)


def _after_prefix(kind: str, word: str) -> list[str]:
    """The IDs that a word like `user_7's` or `item_A.` could name, the likeliest first."""
    bare, whole, start = word.strip(_PUNCTUATION), word.lstrip(_PUNCTUATION), len(kind) + 1
    if not bare.lower().startswith(f"{kind}_"):
        return []
    with_punctuation = [whole[start:end] for end in range(len(bare), len(whole) + 1)[:4]]
    return [*with_punctuation, re.sub("['\u2019]s$", "", bare[start:])]
