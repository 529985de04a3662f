"""A free question: the users and items that it names, and the trained prompt that it is most like."""

import dataclasses
import itertools
import math
import re
from collections.abc import Sequence

import numpy as np

from p5_jax.data.matching import numbers
from p5_jax.errors import P5Error
from p5_jax.prompts import examples
from p5_jax.prompts.examples import Examples
from p5_jax.prompts.fill import Prompter
from p5_jax.prompts.ragged import Ragged
from p5_jax.prompts.templates import Answer, Template, parse
from p5_jax.prompts.tokenizer import EOS

MOST_CHARACTERS = 100_000
_PUNCTUATION = ",.;:?!()[]\"'"
_JOINERS = (",", ";", "->", "and", "or", "then")
# The nearest of these words before a list tells candidates from a history.
_CUES = dict.fromkeys(("pick", "choose", "best", "which", "among", "between", "options", "candidates"), 1)
_CUES |= dict.fromkeys(("who", "after", "history", "bought", "watched", "chose", "visited"), -1)
_QUESTION_WORDS = 20  # later words are more likely a review's than the question's


@dataclasses.dataclass(eq=False)
class Mention:
    kind: str  # user or item
    numbers: list[int]  # one user, or a run of items
    spaced: bool = False  # a run of bare IDs, which needs no commas
    offered: int = 0  # see _CUES


@dataclasses.dataclass(frozen=True)
class Reading:
    """A question, ready for the model."""

    prompts: Examples
    user: int  # -1 for none
    item: int  # likewise
    history: list[int]
    candidates: list[int]
    targets: list[int]  # the tokens of an answer to be scored


class Question:
    """IDs are the user's own: user_ID, item_ID, or an ID after the word user or item, or in a list."""

    def __init__(self, prompter: Prompter, text: str) -> None:
        if not text.strip() or len(text) > MOST_CHARACTERS:
            raise P5Error(f"A question must have from 1 to {MOST_CHARACTERS:,} characters.")
        self._prompter = prompter
        self.parts: list[str | Mention] = []
        for word, following in itertools.pairwise([*re.sub(r"(?i),(?=item_)", ", ", text).split(), ""]):
            self._read(word, word[-1].isalnum() and following[:1].isalpha())
        mentions = [part for part in self.parts if isinstance(part, Mention)]
        self.user = next((mention.numbers[0] for mention in mentions if mention.kind == "user"), None)
        self._lists = [mention for mention in mentions if mention.kind == "item"]

    def _read(self, word: str, before_word: bool) -> None:
        parts, bare, words = self.parts, word.strip(_PUNCTUATION), self._prompter.data.manifest.words
        last = next((part for part in reversed(parts) if part not in _JOINERS), "")
        run = last if isinstance(last, Mention) and last.kind == "item" else None
        label = last.lower() if isinstance(last, str) else ""
        has_digit = re.search(r"\d", bare)
        # A short number or a plain word is an ID only where the question says so. "2 days" ends a run.
        unmistakable = has_digit and (len(bare) > 5 or not bare.replace(".", "").isdigit())
        goes_on = run and (run.spaced or parts[-1] is not run or not before_word)
        expected = {"user": label == "user", "item": goes_on or label in ("item", "items", *words.values())}
        for kind in ("user", "item"):
            ids = _after_prefix(kind, word)
            found = self._number(kind, ids + [bare] * bool(ids or expected[kind] or unmistakable))
            if found is None:
                if bare.startswith(f"{kind}_") or (has_digit and (ids or label == kind == "user")):
                    raise P5Error(f"The run's data has no {kind} {[*ids, bare][0]!r}.")
                continue
            if run and kind == "item":
                run.spaced |= not ids and parts[-1] is run
                run.numbers.append(found)
                while parts[-1] is not run:
                    parts.pop()
            else:
                self._open(kind, found, spaced=not ids and label not in ("item", words["item"]))
            parts += re.findall(r"[,;.?:!]$", word)
            return
        # Templates space their punctuation off.
        parts += [word[:-1], word[-1]] if len(word) > 1 and word[-1] in "?:" else [word]

    def _open(self, kind: str, number: int, spaced: bool) -> None:
        if self.parts and self.parts[-1] == kind:
            self.parts.pop()
        before = itertools.takewhile(lambda part: isinstance(part, str), reversed(self.parts))
        cue = next(filter(None, (_CUES.get(str(part).lower()) for part in before)), 0)
        self.parts.append(Mention(kind, [number], spaced, cue))

    def _number(self, kind: str, ids: Sequence[str]) -> int | None:
        return next((int(row) for row in numbers(self._prompter.data, kind, ids) if row >= 0), None)

    def nearest_template(self) -> Template:
        """By shared word stems, rare ones weighing more, favouring prompts that the mentions can fill."""
        prompter, plan = self._prompter, self._prompter.plan
        unlearnt = [t for t in map(prompter.templates.get, plan.unsupported) if t and not t.held_out]
        unlearnt = [template for template in unlearnt if template.family not in plan.rates]
        stems = {
            template: _stems(
                " ".join(part for part in parse(template.input, prompter.constants) if isinstance(part, str))
            )
            for template in (*plan.trained.values(), *unlearnt)
        }
        asked = _stems(" ".join([part for part in self.parts if isinstance(part, str)][:_QUESTION_WORDS]))

        def weight(words: set[str]) -> float:
            return sum(
                math.log(1 + len(stems) / sum(word in own for own in stems.values())) for word in words
            )

        scores = {
            template: weight(asked & own) / weight(own) ** 0.5 * (1 if self._fits(template) else 0.4)
            for template, own in stems.items()
            if asked & own
        }
        if not scores:
            raise P5Error(
                "That is like no prompt that this run learnt. Name a user as user_ID and items as item_ID, "
                "or say which prompt you mean with --prompt. `p5 inspect` shows samples."
            )
        nearest = max(scores, key=lambda template: scores[template] / (1.5 if template in unlearnt else 1))
        if nearest in unlearnt:
            raise P5Error(f"This run learnt no {nearest.family} prompts: {plan.unsupported[nearest.id]}.")
        return nearest

    def _asked(self, template: Template) -> Mention | None:
        """The candidates, or the item that is asked about: the last list that looks like them."""
        if "candidates" in template.input_fields:
            return max(self._lists[::-1], key=lambda one: one.offered, default=None)
        if template.input_fields & {"item", "item_number"}:
            return max(self._lists[::-1], key=lambda one: len(one.numbers) == 1, default=None)
        return None

    def _fits(self, template: Template) -> bool:
        fields, lists = template.input_fields, len(self._lists)
        if "candidates" in fields and not ((asked := self._asked(template)) and len(asked.numbers) > 1):
            return False
        needed = bool(fields & {"candidates", "item", "item_number"})
        if "history" in fields:
            return lists > needed or (lists == needed and self.user is not None)
        one_item = lists == 1 and ("candidates" in fields or len(self._lists[0].numbers) == 1)
        return one_item if needed else lists == 0 or (one_item and template.answer is not Answer.ITEM)

    def read_as(self, template: Template, target: str | None = None) -> Reading:
        """The question's own words. If it needs a history and lists none, the user's is added at the end."""
        prompter, fields, asked = self._prompter, template.input_fields, self._asked(template)
        parts, candidates, history = list(self.parts), asked if "candidates" in fields else None, None
        if "history" in fields and (lists := [one for one in self._lists if one is not asked]):
            history = Mention("item", [item for one in lists for item in one.numbers])
            parts = [history if part is lists[0] else part for part in parts if part not in lists[1:]]
        elif "history" in fields and self.user is not None:
            own = prompter.sampler.futures(np.array([self.user])).history
            parts.append(history := Mention("item", own.tolist()[0]))
        pieces, ages = [], []
        for part in parts:
            age = None
            if isinstance(part, str):
                piece = prompter.lexicon.tokenizer.encode([part])
            elif part is history:
                recent = Ragged.from_lists([part.numbers]).tail(prompter.config.max_history)
                piece, age = prompter.fields.listed(recent, np.zeros(1, int))
            elif len(part.numbers) > 1:
                piece, _ = prompter.fields.listed(Ragged.from_lists([part.numbers]), np.zeros(1, int))
            else:
                piece = prompter.fields.table(part.kind).take(np.array(part.numbers))
            pieces.append(piece)
            ages.append(age or Ragged.repeat([0] * piece.lengths[0], 1))
        tokens = examples.with_end(pieces)
        if tokens.lengths[0] > prompter.longest_prompt:
            raise P5Error(
                f"The question has {tokens.lengths[0]:,} tokens; the most is {prompter.longest_prompt:,}."
            )
        user = -1 if self.user is None else self.user
        item = (asked or self._lists[-1]).numbers[0] if self._lists else -1
        leanings = prompter.leanings(template, np.array([user]), np.array([item]))
        prompts = examples.encoder_features(
            prompter.lexicon, tokens, np.pad(Ragged.join(ages).values, (0, 1)), leanings
        )
        targets = [] if target is None else self._answer(template, target)
        lists_of = [one.numbers if one else [] for one in (history, candidates)]
        return Reading(prompts, user, item, lists_of[0], lists_of[1], targets)

    def _answer(self, template: Template, text: str) -> list[int]:
        fields = self._prompter.fields
        if template.answer is Answer.RATING and re.fullmatch(r"-?\d+(\.\d*)?", text.strip()):
            scale, field = self._prompter.lexicon.scale, template.target_fields[0]
            scale.check(float(text))
            place = scale.nearest(np.array([float(text)]), fields.is_noisy(field))[0]
            return [*fields.table(field).row(place).tolist(), EOS]
        if template.answer is not Answer.ITEM:
            return [*fields.encode([text]).tolist()[0], EOS]
        if (item := self._number("item", [text.strip(), text.strip().removeprefix("item_")])) is None:
            raise P5Error(f"The run's data has no item {text!r}.")
        return [*fields.table(template.target_fields[0]).row(item).tolist(), EOS]


def _after_prefix(kind: str, word: str) -> list[str]:
    """The IDs that a word like `user_7's` or `item_A.` could name, the likeliest first."""
    bare, whole, start = word.strip(_PUNCTUATION), word.lstrip(_PUNCTUATION), len(kind) + 1
    if not bare.lower().startswith(f"{kind}_"):
        return []
    with_punctuation = [whole[start:end] for end in range(len(bare), len(whole) + 1)[:4]]
    return [*with_punctuation, re.sub("['\u2019]s$", "", bare[start:])]


def _stems(text: str) -> set[str]:
    return {word.removesuffix("ing").removesuffix("e")[:5] for word in re.findall(r"[^\W\d]+", text.lower())}
