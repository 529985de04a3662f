"""The words of a run's prompts, against which a free question is read."""

import collections
import math
import weakref
from collections.abc import Iterable

from p5_jax.answers.all_items import AllItems
from p5_jax.answers.rating import Rating
from p5_jax.prompts.builder import ExampleBuilder
from p5_jax.prompts.english import FILLERS, FUNCTION_WORDS, SYNONYMS, plain_words
from p5_jax.prompts.templates import Template, parse
from p5_jax.serving.questions.titles import Titles

_UNLEARNT = 1.5  # how much likelier a family that the run lacks must be, to be taken for what was meant


class Wording:
    """The words of the prompts that the run learnt, and of the families that its data could not train."""

    def __init__(self, builder: ExampleBuilder) -> None:
        mixture, constants = builder.mixture, builder.constants
        words = {t: _own_words(t, constants) for t in builder.templates.values() if not t.held_out}
        # Words that frame a question, and so are not taken for an item's title or description.
        self.framing = FUNCTION_WORDS.union(FILLERS, SYNONYMS, constants.values(), *words.values())
        self._empty = FUNCTION_WORDS | FILLERS | {constants["noun"], constants["nouns"]}
        self.titles = Titles(builder.data, self.framing)

        self.unlearnt = [t for t in words if t.id in mixture.unsupported and t.family not in mixture.rates]
        # "Rate and then explain" would draw questions about ratings.
        templates = [*mixture.trained.values(), *self.unlearnt]
        templates = [t for t in templates if t.answer_field or t.family != "explanation"]
        self.own = {template: stems(words[template]) for template in templates}
        self.of_kin = {
            template: {stem for other in templates if _are_kin(template, other) for stem in self.own[other]}
            for template in templates
        }
        counts = collections.Counter(stem for own in self.own.values() for stem in own)
        self._weights = {stem: math.log(1 + len(templates) / count) for stem, count in counts.items()}

    def telling(self, words: Iterable[str]) -> set[str]:
        """The stems of the words that say what is asked."""
        return stems(word for word in words if word in SYNONYMS or word not in self._empty)

    def overlap(self, template: Template, asked: set[str]) -> float:
        """Of a question's stems with a template's. Rare ones weigh more."""
        own = self.own[template]
        shared, whole = (sum(self._weights[stem] for stem in sorted(some)) for some in (asked & own, own))
        return shared / (whole or 1) ** 0.5 / (_UNLEARNT if template in self.unlearnt else 1)


_found: weakref.WeakKeyDictionary[ExampleBuilder, Wording] = weakref.WeakKeyDictionary()


def wording_of(builder: ExampleBuilder) -> Wording:
    if builder not in _found:
        _found[builder] = Wording(builder)
    return _found[builder]


def stems(words: Iterable[str]) -> set[str]:
    """A word that the prompts lack stands for the one that they have."""
    meant = (SYNONYMS.get(word, word) for word in words if not word.isdigit())
    return {word.removesuffix("ing").removesuffix("s").removesuffix("e")[:5] for word in meant}


def _own_words(template: Template, constants: dict[str, str]) -> list[str]:
    return plain_words(" ".join(part for part in parse(template.input, constants) if isinstance(part, str)))


def _are_kin(one: Template, other: Template) -> bool:
    """Prompts share their words within a family, and so do all that ask for items, or for a rating."""
    same_answer = any(kind.takes(one) and kind.takes(other) for kind in (AllItems, Rating))
    return same_answer or one.family == other.family
