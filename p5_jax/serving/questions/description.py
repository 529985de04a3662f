"""How a free question describes the item that it wants, in the catalogue's words."""

import dataclasses

from p5_jax.prompts.builder import ExampleBuilder
from p5_jax.prompts.english import FILLERS, FUNCTION_WORDS, NEGATIONS, OPENERS
from p5_jax.prompts.keywords import keywords_in
from p5_jax.serving.questions.question import Mention, Question
from p5_jax.serving.questions.wording import wording_of

_WITHIN_PHRASES = FILLERS | {"and", "or", "me", "like"}
_YEAR_DIGITS = 4  # a shorter number is a list's length or a rating


@dataclasses.dataclass
class Description:
    """The keywords that a question asks for, and what is left of it."""

    keywords: list[int] = dataclasses.field(default_factory=list)
    without: list[int] = dataclasses.field(default_factory=list)  # "no horror"
    unknown: list[str] = dataclasses.field(default_factory=list)  # words that no item has
    parts: list[str | Mention] = dataclasses.field(default_factory=list)  # the question, spelt as in training
    other_words: list[str] = dataclasses.field(default_factory=list)


def describe(builder: ExampleBuilder, question: Question) -> Description:
    """A category's word counts anywhere. Another counts at the start, or after a word such as "a"."""
    sampler, description = builder.sampler, Description()  # its keywords are found only if a word needs them
    framing = wording_of(builder).framing
    # "Red polish for user_7" opens with a description, and "Guess what user_7 wants" does not.
    first = next((word for word in question.words if word in framing and word not in FILLERS), "for")
    describing, negated, before_phrase = first in ("for", "with", "without"), False, (0, 0)
    for place, part in enumerate(question.parts):
        if isinstance(part, Mention):
            description.parts.append(part)
            describing = negated = False
            continue
        spelt, changed, in_name = [], False, describing and _in_name(question.parts, place)
        for word in keywords_in(part):
            frames = (word in framing and not in_name) or (word.isdigit() and len(word) < _YEAR_DIGITS)
            number = None if frames else sampler.keywords.number(word, exact=in_name)
            if number is not None and (describing or negated or sampler.keywords.is_category[number]):
                (description.without if negated else description.keywords).append(number)
                spelt += [] if negated else [sampler.keywords.words[number]]
                changed = True
                continue
            spelt.append(word)
            description.other_words.append(word)
            if word == "who" and describing:  # "a friend who ..."
                del description.keywords[before_phrase[0] :], description.unknown[before_phrase[1] :]
            if word in NEGATIONS:
                negated = True
            elif word in OPENERS or (word == "for" and description.keywords):  # "a cream for dry skin"
                describing, before_phrase = True, (len(description.keywords), len(description.unknown))
            elif not frames and describing:
                description.unknown.append(word)
            elif frames and word not in _WITHIN_PHRASES:
                describing = negated = False
        description.parts += spelt if changed else [part]
        if part[-1] in ".,;:?!":
            describing, negated = describing and part[-1] == ",", False
    return description


def _in_name(parts: list[str | Mention], place: int) -> bool:
    """Whether a word is one of several with capitals, as in "a Star Wars movie", and so means itself."""

    def has_capital(at: int) -> bool:
        part = parts[at] if 0 < at < len(parts) else ""
        return isinstance(part, str) and part.istitle() and part.lower() not in FUNCTION_WORDS | FILLERS

    return has_capital(place) and (has_capital(place - 1) or has_capital(place + 1))
