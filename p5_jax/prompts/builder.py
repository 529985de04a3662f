"""Turns records into token arrays. Training, evaluation, decoding and SeqIO all come through here."""

import dataclasses
import warnings
from collections.abc import Mapping, Sequence
from functools import cache

import numpy as np

from p5_jax import keyed_random
from p5_jax.counts.events import TARGET
from p5_jax.counts.repeats import LEAST_REPEATS
from p5_jax.data.dataset import Dataset
from p5_jax.errors import P5Error, unknown
from p5_jax.prompts import examples, history_features, timing
from p5_jax.prompts.config import PromptConfig, Side
from p5_jax.prompts.evidence_fields import EvidenceFields
from p5_jax.prompts.examples import Examples, no_prefixes
from p5_jax.prompts.fields import Fields
from p5_jax.prompts.mixture import Mixture
from p5_jax.prompts.sampling import EVAL_CANDIDATES, RecordBatch, Sampler
from p5_jax.prompts.templates import (
    EVIDENCE_FIELDS,
    ITEM_FIELDS,
    RATING_FIELDS,
    TEXT_FIELDS,
    Field,
    Part,
    Template,
    load_templates,
    parse,
)
from p5_jax.prompts.tokenizer import UNK, Tokenizer
from p5_jax.prompts.vocabulary import Vocabulary, constants
from p5_jax.prompts.windows import SHORT_HISTORY
from p5_jax.ragged import Ragged

_EVAL_LIST_LENGTH = 1024  # evaluation lists may be longer than those trained on


@dataclasses.dataclass(frozen=True)
class Filled:
    """A family's examples, and where each came from."""

    examples: Examples
    prompts: np.ndarray  # each example's prompt ID
    rows: np.ndarray  # the interaction that each is about
    truncated: np.ndarray


class ExampleBuilder:
    """Fills templates with a data set's records, in a run's vocabulary."""

    def __init__(
        self, data: Dataset, vocabulary: Vocabulary, templates: Mapping[str, Template], config: PromptConfig
    ) -> None:
        self.data, self.vocabulary, self.templates, self.config = data, vocabulary, templates, config
        self.sampler = Sampler(data, vocabulary.scale, vocabulary.context_names or ())
        self.fields = Fields(self.sampler, vocabulary, config)
        self.evidence = EvidenceFields(self.fields)
        self.mixture = Mixture(self.fields, self.evidence, templates)
        self.constants = constants(data, vocabulary.scale)
        self._words = cache(lambda text: vocabulary.tokenizer.encode(text.split()))
        self.longest_prompt = max(_EVAL_LIST_LENGTH, config.lengths["inputs"])
        self._strict = True

    @staticmethod
    def build(data: Dataset, config: PromptConfig, tokenizer: Tokenizer | None = None) -> "ExampleBuilder":
        """With no tokenizer, one is learnt from the data."""
        templates = load_templates(config.templates)
        vocabulary = Vocabulary.build(data, config, templates.values(), tokenizer)
        return ExampleBuilder(data, vocabulary, templates, config)

    def within(self, lengths: Mapping[Side, int]) -> "ExampleBuilder":
        """The same prompts cut to `lengths`, for SeqIO, whose tasks must take any lengths.

        Where a question or its candidates do not fit, they lose their end, with a warning.
        """
        config = dataclasses.replace(self.config, lengths=lengths)
        other = ExampleBuilder(self.data, self.vocabulary, self.templates, config)
        other.longest_prompt, other._strict = lengths["inputs"], False
        return other

    @property
    def has_repeats(self) -> bool:
        """Whether a target is often in its own history, as an earlier target or in another kind of event."""
        return self.vocabulary.context_names is not None or self.sampler.repeats.share > LEAST_REPEATS

    def template(self, prompt: str) -> Template:
        if prompt not in self.templates:
            raise unknown("prompt", prompt, self.templates)
        return self.templates[prompt]

    def fill(
        self,
        family: str,
        numbers: np.ndarray,
        seed: int,
        epoch: np.ndarray | int,
        split: str = "train",
        short_lists: bool = False,
    ) -> Filled:
        """One example for each record number, which depends on nothing else in the block.

        Held-out records get evaluation's 100 candidates, or with `short_lists` as many as training has.
        """
        training = split == "train"
        rows = self.mixture.records(family, split)[numbers]
        keys = keyed_random.fold(seed, family, epoch, numbers)
        if (windows := self.mixture.windows(family, split)) is not None:
            windows = windows.take(numbers)  # a prompt that shares no prefixes takes one target of each
            rows = windows.values[windows.starts + keyed_random.below(windows.lengths, keys, "target")]
        if self.mixture.draws_per_user(family, split):
            records = self.sampler.paper_draw(family, rows, keys)
        else:
            records = self.sampler.plain(rows, keys if training else None)
        templates = self.mixture.prompts(family)
        mixture = self.mixture
        weights = np.cumsum([mixture.weight(t) * mixture.suits(t, records.row, split) for t in templates], 0)
        chosen = (weights <= keyed_random.uniform(keys, "prompt") * weights[-1]).sum(0) % len(templates)
        count = self.config.train_candidates if training or short_lists else EVAL_CANDIDATES
        blocks, cuts, asked = [], [], []
        for number in np.unique(chosen):
            template, part = templates[number], records.take(chosen == number)
            shared = windows.take(chosen == number) if windows and template.shares_prefixes else None
            if shared:
                part = self.sampler.plain(shared.last(-1), part.key)
            part = self.sampler.for_template(part, template, split, count)
            if training and self.vocabulary.has_times:
                part = timing.as_requests_come(self.data, part)
            inputs, cut = self.inputs(template, part, training)
            targets, target_cut = self.targets(template, part, training)
            if shared:
                prefixes = history_features.of_prefixes(self.data, self.vocabulary, shared, part, inputs)
            else:
                prefixes = no_prefixes(self.vocabulary, len(part))
            blocks.append({**inputs, "targets": targets, **prefixes})
            cuts.append(cut | target_cut)
            asked.append(part.row)
        back = np.argsort(np.argsort(chosen, kind="stable"))
        prompts = np.array([template.id for template in templates])[chosen]
        in_order = examples.take(examples.stack(blocks), back)
        return Filled(in_order, prompts, np.concatenate(asked)[back], np.concatenate(cuts)[back])

    def most_history(self, template: Template, training: bool = False) -> int:
        """Items. Unless the length is set, a prompt that trains one target at a time gets few in training."""
        if training and not self.config.max_history and not self.mixture.shares_prefixes(template):
            return SHORT_HISTORY
        return self.mixture.max_history

    def _longest_input(self, template: Template, training: bool) -> int:
        """Where prefixes are shared, only a short history's items count towards the set length."""
        limit = self.config.lengths["inputs"]
        if "candidates" in template.fields and not training:
            limit = self.longest_prompt
        if self.vocabulary.shares_prefixes and self._strict and "history" in template.fields:
            limit += max(self.most_history(template, training) - SHORT_HISTORY, 0)
        return limit

    def inputs(
        self, template: Template, records: RecordBatch, training: bool = False
    ) -> tuple[Examples, np.ndarray]:
        """The encoder's features, and which examples were cut to fit.

        A long prompt loses its oldest history, then the tail of its review or evidence, then of other texts.
        """
        limit, most = self._longest_input(template, training), self.most_history(template, training)
        parts = parse(template.input, self.constants)
        records = self.shown(records)
        pieces = self._pieces(parts, records, training, reword=training)
        ages = {}
        excess = np.sum([piece.lengths for piece in pieces], axis=0) + 1 - limit
        truncated = np.zeros(len(records), bool)
        for index, part in enumerate(parts):
            if part == Field("history"):
                pieces[index], ages[index], truncated = self.fields.history(records, most, -excess)
                excess += pieces[index].lengths
        truncated |= excess > 0
        for index in _cutting_order(parts) if truncated.any() else ():
            excess = _cut(pieces, index, excess)
        if excess.max(initial=0) > 0:
            problem = f"Prompt {template.id} does not fit in {limit} tokens"
            if self._strict:
                raise P5Error(
                    f"{problem}: it needs {limit + excess.max()}. "
                    "Raise the inputs of TASK_FEATURE_LENGTHS, or lower PromptConfig.train_candidates."
                )
            warnings.warn(f"{problem}, so its question or candidates are cut. Give it more.", stacklevel=1)
            for index in reversed(range(len(parts))):
                excess = _cut(pieces, index, excess)
        return self.assemble(template, records, pieces, ages), truncated

    def shown(self, records: RecordBatch) -> RecordBatch:
        """A model that was trained on targets alone would take any other event for one, so it sees none."""
        if self.vocabulary.context_names is not None or not self.data.has_context:
            return records
        is_target = records.events.flat() == TARGET
        return records.with_histories(lambda x: x.where(is_target))

    def assemble(
        self, template: Template, records: RecordBatch, pieces: Sequence[Ragged], ages: Mapping[int, Ragged]
    ) -> Examples:
        """Joins a prompt's pieces, and works out its token features.

        `ages` has, by the number of a piece that is a history, the age of each token's item.
        """
        inputs, features = examples.with_end(pieces), {}
        if ages:
            none = Ragged.repeat(np.zeros(inputs.lengths.max(initial=0)), len(records))
            aged = [ages.get(index, none).head(piece.lengths) for index, piece in enumerate(pieces)]
            age = Ragged.join([*aged, none.head(1)]).values
            features = history_features.of_tokens(self.vocabulary, records, inputs.row_numbers(), age)
        if not set(RATING_FIELDS).isdisjoint(template.target_fields):
            names_user = self.config.user_ids and template.input_fields & {"user", "name"}
            items = records.item if template.input_fields.intersection(ITEM_FIELDS) else None
            users = records.user if names_user else None
            levels = self.fields.rating_biases.levels(users, items, records.row)
            features["leaning"] = inputs.spread(2 + levels)
        return examples.encoder_features(self.vocabulary, inputs, **features)

    def targets(
        self, template: Template, records: RecordBatch, training: bool = False
    ) -> tuple[Ragged, np.ndarray]:
        tokens = Ragged.join(self._pieces(parse(template.target, self.constants), records, training))
        room = self.config.lengths["targets"] - 1
        return examples.with_end([tokens.head(room)]), tokens.lengths > room

    def references(self, template: Template, records: RecordBatch) -> list[str]:
        """Targets as text, uncut and in the data's own spelling."""
        columns = []
        for part in parse(template.target, self.constants):
            if isinstance(part, str):
                columns.append([part.strip()] * len(records))
            elif part.name in TEXT_FIELDS or "." in part.name:
                columns.append(self.fields.texts(part.name, records))
            else:
                tokens = self.fields.tokens(part.name, records, False)
                columns.append(list(map(self.vocabulary.decode, tokens.tolist())))
        return [" ".join(words) for words in zip(*columns, strict=True)]

    def _pieces(
        self, parts: Sequence[Part], records: RecordBatch, training: bool, reword: bool = False
    ) -> list[Ragged]:
        """Each part's tokens. The history is left empty, since it takes what room remains."""
        pieces, names = [], {part.name for part in parts if isinstance(part, Field)}
        evidence = {} if names.isdisjoint(EVIDENCE_FIELDS) else self.evidence.tokens(names, records, training)
        for index, part in enumerate(parts):
            if isinstance(part, str):
                words = self._words(part)
                if reword and (self.config.word_dropout or self.config.word_noise):
                    pieces.append(self._reworded(words, keyed_random.fold(records.key, index)))
                else:
                    pieces.append(Ragged.repeat(words.values, len(records)))
            elif part.name == "history":
                pieces.append(Ragged.repeat([], len(records)))
            elif part.name in evidence:
                pieces.append(evidence[part.name])
            else:
                pieces.append(self.fields.tokens(part.name, records, training))
        return pieces

    def _reworded(self, words: Ragged, keys: np.ndarray) -> Ragged:
        """A template's own words for each key, some dropped and some garbled, so that other wordings work."""
        keys, tokens = keys[:, None], np.tile(words.values, (len(keys), 1))
        if noise := self.config.word_noise:
            draw = keyed_random.uniform(keyed_random.fold(keys, "noise"), np.arange(tokens.shape[1]))
            others = UNK + 1 + (draw / noise * (self.vocabulary.tokenizer.pieces - UNK - 1)).astype(np.int32)
            tokens = np.where(draw < noise, others, tokens)
        kept = keyed_random.uniform(keys, words.row_numbers()) >= self.config.word_dropout
        return Ragged.from_matrix(tokens, kept)

    def longest(self, template: Template, side: Side) -> int:
        """A bound on the tokens of a training example's "inputs" or "targets", with their end mark."""
        config, total = self.config, 1
        for part in parse(template.input if side == "inputs" else template.target, self.constants):
            if isinstance(part, str):
                total += len(self._words(part).values)
            elif part.name in ("history", "candidates"):
                items = (
                    self.most_history(template, True) if part.name == "history" else config.train_candidates
                )
                total += self.fields.longest_list(items)
            elif part.name in EVIDENCE_FIELDS:
                total += self.evidence.longest(part.name)
            else:
                total += self.fields.longest(part.name)
        return min(total, self._longest_input(template, True) if side == "inputs" else config.lengths[side])


def _cut(pieces: list[Ragged], index: int, excess: np.ndarray) -> np.ndarray:
    """Takes up to `excess` tokens off one piece's tail, and returns the excess that is left."""
    whole = pieces[index]
    pieces[index] = whole.head(whole.lengths - np.maximum(excess, 0))
    return excess - (whole.lengths - pieces[index].lengths)


def _cutting_order(parts: Sequence[Part]) -> list[int]:
    names = {index: part.name for index, part in enumerate(parts) if isinstance(part, Field)}
    cuttable = (*TEXT_FIELDS, "evidence", "interests", "topic", "details", "title")
    texts = [index for index, name in names.items() if name in cuttable or "." in name]
    return sorted(texts, key=lambda index: names[index] not in ("review", "evidence"))
