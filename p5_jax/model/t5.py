"""T5 with P5's whole-word embeddings, and item tokens beside the text vocabulary.

Axes: B rows, S input tokens, T target tokens, D width, V text vocabulary.

The text vocabulary's last id, a sentinel, means "an item comes here", and the item head says which.
So the two softmaxes make one distribution, and each is computed only where it is needed.
"""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
from flax import nnx

from p5_jax.counts.ratings import LEVELS
from p5_jax.model.config import T5Config
from p5_jax.model.dropout import Dropout
from p5_jax.model.heads.head import Items
from p5_jax.model.heads.vectors import Table
from p5_jax.model.kernels import logits
from p5_jax.model.layers import (
    DecoderLayer,
    EncoderLayer,
    Features,
    KeysValues,
    Memory,
    Norm,
    PositionBias,
    additive,
    embed_feature,
    normal,
)
from p5_jax.prompts.tokenizer import EOS

WORD_POSITIONS = 512
AGES = 64


class T5(nnx.Module):
    def __init__(self, config: T5Config, rngs: nnx.Rngs) -> None:
        self.config = config
        width = config.width
        self.embedding = normal(rngs, 1 / config.embedding_gain, vocab=config.vocab_size, embed=width)
        self.head = (
            None if config.tied_head else normal(rngs, width**-0.5, vocab=config.vocab_size, embed=width)
        )
        words = config.word_embeddings
        self.words = (
            None if words == "off" else normal(rngs, words == "normal", word=WORD_POSITIONS, embed=width)
        )
        self.ages = normal(rngs, 0, age=AGES, embed=width) if config.recency else None
        self.leanings = normal(rngs, 0, level=2 + LEVELS, embed=width) if config.rating_prior else None
        self.items = Items(config, rngs) if config.num_items else None
        self.encoder_bias = PositionBias(config, rngs, bidirectional=True)
        self.encoder_layers = nnx.List([EncoderLayer(config, rngs) for _ in range(config.encoder_layers)])
        self.encoder_norm = Norm(config)
        self.decoder_bias = PositionBias(config, rngs, bidirectional=False)
        self.decoder_layers = nnx.List([DecoderLayer(config, rngs) for _ in range(config.decoder_layers)])
        self.decoder_norm = Norm(config)

    @property
    def dtype(self) -> jnp.dtype:
        automatic = "float32" if jax.default_backend() == "cpu" else "bfloat16"
        return jnp.dtype(automatic if self.config.dtype in ("auto", "mixed") else self.config.dtype)

    @property
    def item_marker(self) -> int:
        return self.config.vocab_size - 1

    def item_table(self) -> Table | None:
        return None if self.items is None else self.items.table()

    def embed(self, tokens: jax.Array, items: Table | None) -> jax.Array:
        config = self.config
        x = self.embedding[...].at[tokens].get(mode="clip") * config.embedding_gain
        if items is not None:
            item = tokens - config.vocab_size
            vectors = items[jnp.maximum(item, 0)] * (config.embedding_rms * config.width**0.5)
            x = jnp.where(item[..., None] >= 0, vectors, x)
        return x

    def encode(self, batch: Features, items: Table | None, drop: Dropout) -> jax.Array:
        """-> [B, S, D]"""
        config = self.config
        x = self.embed(batch["inputs"], items)
        # Adam moves every weight at about the same speed, so a table that starts at zero is scaled
        # to matter beside the token vectors.
        gain = config.embedding_gain * config.embedding_rms
        if self.words is not None:
            word_gain = 1 if config.word_embeddings == "normal" else gain
            word_ids = batch["inputs_word_ids"] * (config.end_is_word | (batch["inputs"] != EOS))
            x += word_gain * self.words[...].at[word_ids].get(mode="clip")
        # "None" is on most tokens. Learnt, its steady gradient would make it drown their own vectors.
        if self.ages is not None:
            x += gain * embed_feature(self.ages[...], batch["inputs_recency"])
        if self.leanings is not None:
            x += gain * embed_feature(self.leanings[...], batch["inputs_leaning"])
        x = drop(x.astype(self.dtype))
        # Segments are contiguous, so distances within the row serve for every example in it.
        segments = batch["inputs_segments"]
        bias = self.encoder_bias.square(x.shape[1]) + additive(segments[:, :, None] == segments[:, None, :])
        for layer in self.encoder_layers:
            x = layer(x, bias, drop)
        return drop(self.encoder_norm(x))

    def memory(self, encoded: jax.Array, queries: int) -> list[Memory]:
        """What each decoder layer reads of the prompt, for this many decoder positions in a row."""
        return [layer.cross_attention.memory(encoded, queries) for layer in self.decoder_layers]

    def decode(
        self,
        x: jax.Array,
        bias: jax.Array,
        memory: Sequence[Memory],
        memory_bias: jax.Array,
        drop: Dropout,
        caches: Sequence[KeysValues] | None = None,
        slot: jax.Array | int = 0,
    ) -> tuple[jax.Array, list[KeysValues]]:
        """Embedded tokens [B, T, D] -> their final states, and each layer's updated cache."""
        x = drop(x.astype(self.dtype))
        updated = []
        for index, layer in enumerate(self.decoder_layers):
            x, cache = layer(
                x, bias, memory[index], memory_bias, drop, caches[index] if caches else None, slot
            )
            updated.append(cache)
        return drop(self.decoder_norm(x)), updated

    def __call__(self, batch: Features, items: Table | None, drop: Dropout) -> jax.Array:
        """The state that predicts each target token of a packed batch, [B, T, D]."""
        segments = batch["targets_segments"]
        before, segments_before = (jnp.pad(x[:, :-1], ((0, 0), (1, 0))) for x in (batch["targets"], segments))
        places = jnp.arange(segments.shape[1])
        visible = (segments[:, :, None] == segments[:, None, :]) & (places[:, None] >= places)
        return self.decode(
            self.embed(jnp.where(segments == segments_before, before, 0), items),
            self.decoder_bias(places, places) + additive(visible),
            self.memory(self.encode(batch, items, drop), len(places)),
            additive(segments[:, :, None] == batch["inputs_segments"][:, None, :]),
            drop,
        )[0]

    def text_logits(self, hidden: jax.Array, tokens: jax.Array | slice = slice(None)) -> jax.Array:
        """For the whole text vocabulary, or for `tokens` alone."""
        if self.head is not None:
            return logits(hidden, self.head[tokens])
        return logits(hidden * (self.config.embedding_gain * self.config.width**-0.5), self.embedding[tokens])
