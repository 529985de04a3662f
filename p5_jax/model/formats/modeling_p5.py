"""P5 for transformers: T5, with embeddings beside the input tokens and a head for item tokens.

`p5 convert --to hf` copies this file into the folder that it writes. p5-jax itself never imports it.
Axes: B prompts, S input tokens, T target tokens, D width, H heads.
"""

import copy
import dataclasses
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers import BatchEncoding, T5Config, T5ForConditionalGeneration
from transformers.modeling_outputs import BaseModelOutput, Seq2SeqLMOutput
from transformers.models.t5.modeling_t5 import T5Stack

_BUCKETS, _EXACT_AGES, _MOST_GAIN = 32, 16, 30


class P5Config(T5Config):
    """T5's config, with whatever more config.json holds."""

    model_type = "p5"


@dataclasses.dataclass
class P5EncoderOutput(BaseModelOutput):
    """The item head reads the prompt too. Riding here, it is repeated for each beam by `generate`."""

    tokens: Tensor | None = None
    ages: Tensor | None = None  # the bucket of each token's age in a history
    delays: Tensor | None = None  # and of its time before the newest item
    memory_bias: Tensor | None = None  # [B, H, 1, S], of the decoder's attention
    start: Tensor | None = None  # [B, 1, D], added to the decoder's tokens


class HistoryReader(nn.Module):
    """Reads a history in order. Its tables are by bucket, of which 1 means "none"."""

    def __init__(self, config: P5Config) -> None:
        super().__init__()
        self.config, self.marker = config, nn.Parameter(torch.zeros(config.d_model))
        self.age_bias, self.delay_bias, self.encoder_delay_bias = (
            nn.Parameter(torch.zeros(_BUCKETS, config.num_heads)) for _ in range(3)
        )
        self.gap_embedding = nn.Parameter(torch.zeros(_BUCKETS, config.d_model))
        self.no_wait = nn.Parameter(torch.zeros(config.d_model))

    def embed(self, recency: Tensor, delay: Tensor) -> Tensor:
        return (recency > 1)[..., None] * self.marker + self.gap_embedding[_between(_before(delay), delay)]

    def encoder_bias(self, real: Tensor, recency: Tensor, delay: Tensor) -> Tensor:
        """A history's item sees only what comes before it."""
        block = (recency != _before(recency)).cumsum(1)
        bias = self.encoder_delay_bias[_between(delay[:, None], delay[..., None])].permute(0, 3, 1, 2)
        return _masked(bias, (real.bool()[:, None] & (block[..., None] >= block[:, None]))[:, None])

    def read(self, states: Tensor, tokens: Tensor, recency: Tensor, delay: Tensor) -> dict[str, Tensor]:
        age, is_newest = (recency - 1).clamp(min=0), (recency == 2)[..., None]
        far = 1 + _EXACT_AGES + _bits(age**2) - (_EXACT_AGES**2).bit_length()
        ages = torch.where(age < _EXACT_AGES, 1 + age, far).clamp(max=_BUCKETS - 1)
        delays = _between(delay, (delay * is_newest[..., 0]).amax(1, keepdim=True))
        ends_history = (tokens == self.config.eos_token_id) & (_before(recency) > 1)
        bias = (self.age_bias[ages] + self.delay_bias[delays]).mT[:, :, None]
        newest = functional.rms_norm((states * is_newest).sum(1, keepdim=True), states.shape[-1:], eps=1e-6)
        return {
            "ages": ages,
            "delays": delays,
            "memory_bias": _masked(bias, ((tokens > 0) & ~ends_history)[:, None, None]),
            "start": is_newest.any(1, keepdim=True) * (self.config.embedding_rms * newest + self.no_wait),
        }


class P5Encoder(T5Stack):
    """T5's encoder, with whole-word and feature embeddings added to its inputs."""

    def __init__(self, config: P5Config) -> None:
        super().__init__(config)
        tables = {name: nn.Embedding(rows, config.d_model) for name, rows in config.feature_rows.items()}
        self.feature_embeddings = nn.ModuleDict(tables)
        self.history = HistoryReader(config) if config.causal_history else None
        if config.word_positions:
            self.whole_word_embeddings = nn.Embedding(config.word_positions, config.d_model)
            self.register_buffer("starts_word", torch.zeros(config.vocab_size, dtype=torch.bool))

    def forward(
        self,
        input_ids: Tensor,
        attention_mask: Tensor | None = None,
        recency: Tensor | None = None,
        leaning: Tensor | None = None,
        delay: Tensor | None = None,
        **kwargs: Any,
    ) -> P5EncoderOutput:
        """A feature [B, S] that is not given is 1 throughout, as in a prompt that it does not apply to."""
        given = {"recency": recency, "leaning": leaning, "delay": delay}
        features = {name: torch.ones_like(input_ids) if x is None else x for name, x in given.items()}
        real = torch.ones_like(input_ids) if attention_mask is None else attention_mask.long()
        x = self.embed_tokens(input_ids)
        if self.config.word_positions:
            x = x + _lookup(self.whole_word_embeddings, self._word_ids(input_ids, real))
        for name, table in self.feature_embeddings.items():
            x = x + _lookup(table, features[name])
        tokens, recency, delay = input_ids * real, features["recency"], features["delay"]
        if self.history is not None:
            x, attention_mask = (
                x + self.history.embed(recency, delay),
                self.history.encoder_bias(real, recency, delay),
            )
        output = super().forward(attention_mask=attention_mask, **kwargs | {"inputs_embeds": x})
        states = output.last_hidden_state, output.hidden_states, output.attentions
        if self.history is not None:
            return P5EncoderOutput(*states, tokens, **self.history.read(states[0], tokens, recency, delay))
        return P5EncoderOutput(*states, tokens, recency.clamp(max=_BUCKETS - 1), torch.ones_like(tokens))

    def _word_ids(self, tokens: Tensor, real: Tensor) -> Tensor:
        ids = ((self.starts_word[tokens].bool() | (real.cumsum(1) == 1)) * real).cumsum(1)
        return ids if self.config.end_is_word else ids.masked_fill(tokens == self.config.eos_token_id, 0)


class ItemLevel(nn.Module):
    """One level of a tree whose leaves are the items. A flat head is a tree of one level."""

    def __init__(self, config: P5Config, level: int) -> None:
        super().__init__()
        self.parents, nodes = [1, *config.item_levels][level : level + 2]
        leaves = level == len(config.item_levels) - 1
        self.vectors = None if leaves else nn.Parameter(torch.zeros(nodes, config.item_width))
        self.bias = nn.Parameter(torch.zeros(nodes))
        self.copying = nn.Parameter(torch.zeros(_BUCKETS))  # for a node in the prompt, by its age
        self.register_buffer("node", torch.zeros(config.item_levels[-1], dtype=torch.long))  # each item's
        self.register_buffer("parent", torch.zeros(nodes, dtype=torch.long))

    def forward(self, query: Tensor, items: Tensor, shown: Tensor, copying: Tensor) -> Tensor:
        """For each item, the log-probability of its node among that node's siblings: [B, T, items]."""
        scores = (query @ (items if self.vectors is None else self.vectors).T + self.bias).float()
        scores = scores.scatter_add(2, self.node[shown][:, None].expand_as(copying), copying.float())
        parent, empty = self.parent.expand_as(scores), scores.new_zeros(*scores.shape[:2], self.parents)
        most = empty.scatter_reduce(2, parent, scores.detach(), "amax", include_self=False)
        scores = scores - most.gather(2, parent)
        return (scores - empty.scatter_add(2, parent, scores.exp()).gather(2, parent).log())[..., self.node]


class Repeats(nn.Module):
    """A history's item gains once, by its weighted count and its own tendency to recur."""

    def __init__(self, config: P5Config) -> None:
        super().__init__()
        self.gates = nn.Linear(config.d_model, 2, bias=False)
        self.recurrence = nn.Linear(config.item_width, 1)

    def forward(
        self, hidden: Tensor, shown: Tensor, vectors: Tensor, counted: Tensor, copying: Tensor
    ) -> Tensor:
        is_same, counted = (shown[..., None] == shown[:, None]).float(), counted[:, None]
        count = (counted * copying.float().clamp(-_MOST_GAIN, _MOST_GAIN).exp()) @ is_same
        slope, offset = self.gates(hidden).split(1, -1)
        gain = (1 + slope) * torch.where(counted, count, 1).log() + offset + self.recurrence(vectors).mT
        return torch.where(counted, gain / (counted.float() @ is_same).clamp(min=1), copying)


class ItemHead(nn.Module):
    """Scores items from a decoder state and the items in its prompt."""

    def __init__(self, config: P5Config) -> None:
        super().__init__()
        self.config, sizes = config, config.item_levels
        self.query = nn.Linear(config.d_model, config.item_width, bias=False)
        # What an item's vector has beyond the part that the T5 reads as its token's embedding.
        self.rest = nn.Parameter(torch.zeros(sizes[-1], config.item_width - config.d_model))
        self.pooling = nn.Parameter(torch.zeros(_BUCKETS))
        self.delay_weights = nn.Parameter(torch.zeros(_BUCKETS, 2))  # in pooling and in copying
        self.repeats = Repeats(config) if config.item_repeats else None
        self.leads = nn.Parameter(torch.zeros(sizes[-1], config.item_width)) if config.item_leads else None
        self.levels = nn.ModuleList(ItemLevel(config, level) for level in range(len(sizes)))

    def forward(self, hidden: Tensor, embeddings: Tensor, prompt: P5EncoderOutput) -> Tensor:
        """Log-probabilities [B, T, items], given that an item comes next."""
        config = self.config
        assert prompt.tokens is not None and prompt.ages is not None
        items = functional.normalize(torch.cat([embeddings[config.text_vocab_size :], self.rest], 1), dim=-1)
        shown = prompt.tokens - config.text_vocab_size
        is_item, shown, ages = shown >= 0, shown.clamp(min=0), prompt.ages
        vectors = items[shown] if self.leads is None else items[shown] + self.leads[shown]
        listed = is_item & (ages == 1)  # a list of any length adds at most as much as ten items
        shares = torch.where(listed, (10 / listed.sum(-1, keepdim=True)).clamp(max=1), is_item)
        more_pooling, more_copying = self.delay_weights[prompt.delays].unbind(-1)
        pooled = (shares * self.pooling[ages] * (1 + more_pooling))[:, None].to(vectors.dtype) @ vectors
        query = config.item_scale * functional.normalize(self.query(hidden) + pooled, dim=-1)
        copying = [level.copying[ages][:, None].expand(-1, query.shape[1], -1) for level in self.levels]
        copying[-1] = copying[-1] + more_copying[:, None]
        if self.repeats is not None:
            copying[-1] = self.repeats(hidden, shown, items[shown], is_item & (ages > 1), copying[-1])
        levels = zip(self.levels, copying, strict=True)
        return sum(level(query, items, shown, is_item[:, None] * own) for level, own in levels)


class P5ForConditionalGeneration(T5ForConditionalGeneration):
    """The whole model. Item tokens follow the text vocabulary."""

    config: P5Config

    def __init__(self, config: P5Config) -> None:
        super().__init__(config)
        self.encoder: T5Stack = P5Encoder(copy.deepcopy(self.encoder.config))
        self.item_head = ItemHead(config) if config.item_levels else None
        if self.item_head is not None:
            self.lm_head = nn.Linear(config.d_model, config.text_vocab_size, bias=False)
            copies = ("encoder.embed_tokens.weight", "decoder.embed_tokens.weight")
            self._tied_weights_keys = dict.fromkeys(copies, "shared.weight")
        self.post_init()

    def forward(
        self,
        input_ids: Tensor | None = None,
        attention_mask: Tensor | None = None,
        recency: Tensor | None = None,
        leaning: Tensor | None = None,
        delay: Tensor | None = None,
        encoder_outputs: P5EncoderOutput | None = None,
        decoder_input_ids: Tensor | None = None,
        labels: Tensor | None = None,
        **kwargs: Any,
    ) -> Seq2SeqLMOutput:
        """One softmax of the logits gives the probabilities of text and item tokens alike."""
        if encoder_outputs is None:
            wanted = {name: x for name, x in kwargs.items() if name.startswith("output_")}
            encoder_outputs = self.encoder(input_ids, attention_mask, recency, leaning, delay, **wanted)
        if decoder_input_ids is None and labels is not None:
            decoder_input_ids = self._shift_right(labels)
        kwargs |= {"return_dict": True} | ({} if self.item_head is None else {"output_hidden_states": True})
        kwargs |= {"encoder_outputs": encoder_outputs, "decoder_input_ids": decoder_input_ids}
        if encoder_outputs.memory_bias is not None:
            x = self.shared(kwargs.pop("decoder_input_ids")) + encoder_outputs.start
            kwargs["decoder_inputs_embeds"] = x
            attention_mask = encoder_outputs.memory_bias.expand(-1, -1, x.shape[1], -1)
        output = super().forward(attention_mask=attention_mask, **kwargs)
        logits = output.logits
        if self.item_head is not None:
            # The last text token stands for "an item comes here", and the items share its probability.
            text, marker = logits[..., :-1].float(), logits[..., -1:].float()
            hidden = output.decoder_hidden_states[-1]
            items = marker + self.item_head(hidden, self.shared.weight, encoder_outputs)
            logits = torch.cat([text, torch.full_like(marker, -1e9), items], -1)
        loss = None if labels is None else functional.cross_entropy(logits.flatten(0, 1), labels.flatten())
        return Seq2SeqLMOutput(**{**output, "logits": logits, "loss": loss})

    def encode_prompts(
        self,
        tokenizer: Any,
        texts: Sequence[str],
        histories: Sequence[Sequence[str]] | None = None,
        leanings: Sequence[float | None] | None = None,
        times: Sequence[Sequence[float]] | None = None,
    ) -> BatchEncoding:
        """Arguments for `forward` or `generate`, with the features that tokens alone do not give.

        A history holds items as the item table's `item_number` spells them, oldest first, and takes the
        place of `{history}` in its text. Give a leaning only where a rating is asked: the sum of the
        `leaning` of the user and of the item, for whichever of them the text names. `times` has each
        history item's time in seconds.
        """
        config, rows = self.config, []
        none: list[Any] = [None] * len(texts)
        for text, history, leaning, seconds in zip(
            texts, histories or none, leanings or none, times or none, strict=True
        ):
            before, place, after = text.partition("{history}")
            if history and not place:
                raise ValueError(f"A history was given, but this prompt has no {{history}}: {text!r}")
            parts = [(before, 0, 1)]
            history = (history or ())[-config.max_history :]
            for age, item in zip(range(len(history), 0, -1), history, strict=True):
                delay = 2 + int(seconds[-1] - seconds[-age]) if seconds and config.has_times else 1
                parts.append((f"{item} {config.history_separator}" if age > 1 else item, age, delay))
            row = [
                (token, 1 + age, delay)
                for part, age, delay in [*parts, (after, 0, 1)]
                for token in tokenizer.encode(part, add_special_tokens=False, split_special_tokens=True)
            ]
            level = 1 if leaning is None else 2 + sum(leaning >= edge for edge in config.leaning_edges)
            rows.append(torch.tensor([(*entry, level, 1) for entry in [*row, (config.eos_token_id, 1, 1)]]))
        columns = nn.utils.rnn.pad_sequence(rows, batch_first=True).to(self.device).unbind(-1)
        names = ("input_ids", "recency", "delay", "leaning", "attention_mask")
        return BatchEncoding(dict(zip(names, columns, strict=True)))


def _before(x: Tensor) -> Tensor:
    return functional.pad(x[:, :-1], (1, 0))


def _bits(x: Tensor) -> Tensor:
    return (x[..., None] >= 2 ** torch.arange(31, device=x.device)).sum(-1)


def _between(earlier: Tensor, later: Tensor) -> Tensor:
    """The bucket of the time between two tokens, from their delays."""
    return torch.where((earlier > 1) & (later > 1), (2 + _bits(earlier - later)).clamp(max=_BUCKETS - 1), 1)


def _masked(bias: Tensor, is_visible: Tensor) -> Tensor:
    return torch.where(is_visible, bias, torch.finfo(bias.dtype).min / 2)


def _lookup(table: nn.Embedding, rows: Tensor) -> Tensor:
    return table(rows.clamp(max=table.num_embeddings - 1))
