"""P5: a T5 with whole-word embeddings, token features, and item tokens beside the text vocabulary.

Axes: B rows, S input tokens, T target tokens, P prefixes, D width, H heads.

The text vocabulary's last id, a sentinel, means "an item comes here", and the item head says which.
So the two softmaxes make one distribution, and each is computed only where it is needed.
"""

from typing import NamedTuple

import jax.numpy as jnp
from flax import nnx
from jax import Array
from jaxtyping import Float, Int

from p5_jax.model.config import ModelSpec
from p5_jax.model.dropout import Dropout
from p5_jax.model.heads import head_class
from p5_jax.model.heads.vectors import ItemVectors
from p5_jax.model.history import HistoryReader, View, view_of
from p5_jax.model.layers import Features, additive, embed_feature, normal
from p5_jax.model.t5 import T5
from p5_jax.prompts.examples import TOKEN_FEATURES
from p5_jax.prompts.tokenizer import EOS, PAD

_WORD_POSITIONS = 512


class Reading(NamedTuple):
    """How some decoder positions read their prompts."""

    bias: Float[Array, "B H T S"]  # of attention to them
    start: Float[Array, "B T D"]  # added to the positions' own tokens


class P5(nnx.Module):
    """The whole model. Its methods take the item vectors, which are composed once and used many times."""

    def __init__(self, spec: ModelSpec, rngs: nnx.Rngs) -> None:
        self.spec, self.t5 = spec, T5(spec, rngs)
        self.item_marker = spec.vocab_size - 1
        self.item_head = head_class(spec)(spec, rngs) if spec.num_items else None
        deviation = {"normal": 1, "zeros": 0}.get(spec.word_embeddings)
        sizes = {"word": _WORD_POSITIONS, "embed": spec.width}
        self.word_embedding = None if deviation is None else normal(rngs, deviation, **sizes)
        self.feature_embeddings: nnx.Dict[nnx.Param] = nnx.Dict()
        for name, feature in TOKEN_FEATURES.items():
            if getattr(spec, feature.setting) and not (name == "recency" and spec.causal_history):
                self.feature_embeddings[name] = normal(rngs, 0, value=feature.values, embed=spec.width)
        self.history = HistoryReader(spec, rngs) if spec.causal_history else None

    @property
    def feature_gain(self) -> float:
        """Adam moves every weight at about the same speed, so a table that starts at zero is scaled up."""
        return self.spec.embedding_gain * self.spec.embedding_rms

    @property
    def word_gain(self) -> float:
        return 1 if self.spec.word_embeddings == "normal" else self.feature_gain

    @property
    def item_gain(self) -> float:
        """From an item's unit vector to the size of a token's."""
        return self.spec.embedding_rms * self.spec.item_size**0.5

    def item_vectors(self) -> ItemVectors | None:
        """Every item's, for decoding."""
        return None if self.item_head is None else self.item_head.all_vectors()

    def embed(self, tokens: Int[Array, "B S"], items: ItemVectors | None) -> Float[Array, "B S D"]:
        x = self.t5.embed(tokens)
        if items is None:
            return x
        item = tokens - self.spec.vocab_size
        vectors = items[jnp.maximum(item, 0)][..., : self.spec.width] * self.item_gain
        return jnp.where(item[..., None] >= 0, vectors, x)

    def encode(self, batch: Features, items: ItemVectors | None, drop: Dropout) -> Float[Array, "B S D"]:
        x = self.embed(batch["inputs"], items)
        if self.word_embedding is not None:
            word_ids = batch["inputs_word_ids"]
            if not self.spec.end_is_word:
                word_ids = jnp.where(batch["inputs"] == EOS, 0, word_ids)
            x += self.word_gain * self.word_embedding[...].at[word_ids].get(mode="clip")
        for name in TOKEN_FEATURES:
            if name in self.feature_embeddings:
                table = self.feature_embeddings[name][...]
                x += self.feature_gain * embed_feature(table, batch[f"inputs_{name}"])
        if self.history is None:
            segments = batch["inputs_segments"]
            return self.t5.encode(x, additive(segments[:, :, None] == segments[:, None]), drop)
        x += self.feature_gain * self.history.embed(batch)
        return self.t5.encode(x, self.history.encoder_bias(batch), drop)

    def reading(self, encoded: Float[Array, "B S D"], view: View) -> Reading:
        """For the decoder positions of a view."""
        if self.history is None:
            return Reading(additive(view.is_visible), jnp.zeros((len(encoded), 1, 1)))
        bias = additive(view.is_visible) + self.history.memory_bias(view)
        return Reading(bias, self.history.start(encoded, view))

    def __call__(self, batch: Features, items: ItemVectors | None, drop: Dropout) -> Float[Array, "B T D"]:
        """The state that predicts each target token of a packed batch."""
        return self.states({k: x for k, x in batch.items() if not k.startswith("prefixes")}, items, drop)[0]

    def states(
        self, batch: Features, items: ItemVectors | None, drop: Dropout
    ) -> tuple[Float[Array, "B T D"], Float[Array, "B P D"] | None]:
        """Those, and the state that predicts each prefix's target, from one pass of the encoder."""
        segments, encoded = batch["targets_segments"], self.encode(batch, items, drop)
        positions = segments.shape[1] + (batch["prefixes"].shape[1] if "prefixes" in batch else 0)
        memory = self.t5.memory(encoded, positions)
        before, segments_before = (jnp.pad(x[:, :-1], ((0, 0), (1, 0))) for x in (batch["targets"], segments))
        x = self.embed(jnp.where(segments == segments_before, before, PAD), items)
        bias, start = self.reading(encoded, view_of(self.spec, batch, segments))
        hidden = self.t5.decode(x + start, segments, memory, bias, drop)
        if "prefixes" not in batch:
            return hidden, None
        view = view_of(
            self.spec, batch, batch["prefixes_segments"], batch["prefixes_skip"] - 1, batch["prefixes_wait"]
        )
        bias, start = self.reading(encoded, view)
        return hidden, self.t5.decode_first(self.t5.embed(jnp.array(PAD)) + start, memory, bias, drop)
