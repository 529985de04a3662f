"""T5's layers.

Axes: B batch, Q queries, S keys, D width, H heads, K head size. A parameter's `axes` are
the logical names that sharding.py maps onto the mesh.
"""

import functools
import math
from collections.abc import Mapping

import jax
import jax.numpy as jnp
from flax import nnx
from jax import Array
from jaxtyping import Bool, Float, Int

from p5_jax.model.config import ModelSpec
from p5_jax.model.dropout import Dropout
from p5_jax.model.kernels import attend, attention_scores, fused_attention, matmul, rms_norm

Features = Mapping[str, Array]  # a batch, as feeds/packing.py names its arrays
KeysValues = tuple[Array, Array]  # each [B, H, S, K]
Memory = KeysValues | Array  # what a decoder layer reads of the prompt: these, or its states [B, S, D]
Cache = tuple[KeysValues, Array | int]  # and the slot that new ones are written from
MASKED = -1e9


def normal(rngs: nnx.Rngs, std: float, **axes: int) -> nnx.Param:
    """A parameter with the given logical axes and sizes."""
    shape = tuple(axes.values())
    value = std * jax.random.normal(rngs.params(), shape) if std else jnp.zeros(shape)
    return nnx.Param(value, axes=tuple(axes))


def project(x: Array, weight: nnx.Param) -> Array:
    return matmul(x, weight[...])


def embed_feature(table: Array, values: Array) -> Array:
    """Looks up a per-token feature whose value 1 means "none". That row keeps its starting value.

    "None" is on most tokens. If it were learnt, its steady gradient would make it drown their own vectors.
    """
    return table.at[1].set(jax.lax.stop_gradient(table[1])).at[values].get(mode="clip")


def additive(mask: Bool[Array, "B Q S"]) -> Float[Array, "B 1 Q S"]:
    """What may be attended to, as a bias."""
    return jnp.where(mask, 0.0, MASKED)[:, None]


class Norm(nnx.Module):
    """T5's layer norm, which only rescales."""

    def __init__(self, spec: ModelSpec) -> None:
        self.scale = nnx.Param(jnp.ones(spec.width), axes=(None,))

    def __call__(self, x: Array) -> Array:
        return rms_norm(x, self.scale[...])


class PositionBias(nnx.Module):
    """A learnt bias for each head by distance: exact when near, in logarithmic buckets when far."""

    def __init__(self, spec: ModelSpec, rngs: nnx.Rngs, bidirectional: bool) -> None:
        self.table = normal(rngs, 0, bucket=spec.position_buckets, bias_head=spec.heads)
        self.bidirectional = bidirectional
        self.max_distance, self.gain = spec.max_distance, spec.bias_gain

    def square(self, length: int) -> Float[Array, "H S S"]:
        """For places in order. Each distance is looked up once.

        Rows of the distances -2 -1 0 1 2 and a gap, read five at a time, give [. . 0 1 2], [. -1 0 1 .] ...
        """
        distances = self(jnp.zeros(1, int), jnp.arange(1 - length, length + 1))
        skewed = jnp.tile(distances[:, 0], length)[:, : length * (2 * length - 1)]
        return skewed.reshape(-1, length, 2 * length - 1)[:, :, length - 1 :]

    def __call__(self, queries: Int[Array, "Q"], keys: Int[Array, "S"]) -> Float[Array, "H Q S"]:
        buckets = self.table.shape[0] // (2 if self.bidirectional else 1)
        ahead = keys[None, :] - queries[:, None]
        distance = jnp.abs(ahead) if self.bidirectional else jnp.maximum(-ahead, 0)
        # Where each bucket begins is worked out on the host, so that no device's logarithm moves an edge.
        exact, far = buckets // 2, buckets - buckets // 2
        edges = list(range(1, exact))
        edges += [math.ceil(exact * (self.max_distance / exact) ** (i / far) - 1e-6) for i in range(far)]
        bucket = (distance[..., None] >= jnp.array(edges)).sum(-1)
        if self.bidirectional:
            bucket += jnp.where(ahead > 0, buckets, 0)
        one_hot = jax.nn.one_hot(bucket, self.table.shape[0])
        return jnp.einsum("qsn,nh->hqs", one_hot, self.gain * self.table[...], precision="highest")


class Attention(nnx.Module):
    """Multi-head attention with an added bias."""

    def __init__(self, spec: ModelSpec, rngs: nnx.Rngs) -> None:
        width, inner = spec.width, spec.heads * spec.head_size
        deviation = (width * spec.head_size) ** -0.5 / spec.query_gain
        self.query = normal(rngs, deviation, embed=width, heads=inner)
        self.key = normal(rngs, width**-0.5, embed=width, heads=inner)
        self.value = normal(rngs, width**-0.5, embed=width, heads=inner)
        self.out = normal(rngs, inner**-0.5, heads=inner, embed=width)
        self.heads, self.query_gain, self.fused = spec.heads, spec.query_gain, spec.fused_attention
        self.dropout_rate = None if spec.attention_dropout else 0.0

    def keys_values(self, x: Array) -> KeysValues:
        return self._split(project(x, self.key)), self._split(project(x, self.value))

    def memory(self, states: Array, queries: int) -> Memory:
        """Whichever costs fewer multiplications, when a row has this many queries in all."""
        length, width = states.shape[1:]
        inner = self.key.shape[1]
        unprojected = queries * (length * (self.heads * width - inner) + width * inner)
        return states if unprojected < 0.75 * length * width * inner else self.keys_values(states)

    def __call__(
        self, x: Float[Array, "B Q D"], memory: Memory, bias: Array, drop: Dropout
    ) -> Float[Array, "B Q D"]:
        queries = self._split(project(x, self.query) * self.query_gain)
        if not isinstance(memory, tuple):
            mixed = self._read_states(queries, memory, bias, drop).swapaxes(1, 2)
        elif self.fused and x.shape[1] % 2 == memory[0].shape[2] % 2 == 0:  # cuDNN takes even lengths only
            mixed = fused_attention(queries, *memory, bias)
        else:
            scores = attention_scores(queries, memory[0])
            mixed = self._attend(scores + bias, memory[1], drop).swapaxes(1, 2)
        return project(mixed.reshape(*x.shape[:2], -1), self.out)

    def alone(self, x: Float[Array, "B Q D"]) -> Float[Array, "B Q D"]:
        """Self-attention of tokens that each see only themselves."""
        return project(project(x, self.value), self.out)

    def _read_states(self, queries: Array, states: Array, bias: Array, drop: Dropout) -> Array:
        """The same attention, as (q Wk') s' and (w s) Wv: a few queries are projected, not many states."""
        rows, heads, count, _ = queries.shape
        key, value = (w[...].reshape(len(w), heads, -1).astype(states.dtype) for w in (self.key, self.value))
        wide = jnp.einsum("bhqk,dhk->bhqd", queries, key).reshape(rows, heads * count, -1)
        scores = attention_scores(wide, states).reshape(rows, heads, count, -1)
        mixed = self._attend((scores + bias).reshape(rows, heads * count, -1), states, drop)
        return jnp.einsum("bhqd,dhk->bhqk", mixed.reshape(rows, heads, count, -1), value)

    def _attend(self, scores: Array, values: Array, drop: Dropout) -> Array:
        return attend(scores, drop(jnp.ones_like(scores), self.dropout_rate), values)

    def _split(self, x: Array) -> Array:
        return x.reshape(*x.shape[:2], self.heads, -1).swapaxes(1, 2)


class Mlp(nnx.Module):
    """The feed-forward block, with ReLU or a gated GELU."""

    def __init__(self, spec: ModelSpec, rngs: nnx.Rngs) -> None:
        width, size = spec.width, spec.mlp_size
        self.gate = normal(rngs, width**-0.5, embed=width, mlp=size) if spec.gated else None
        self.up = normal(rngs, width**-0.5, embed=width, mlp=size)
        self.down = normal(rngs, size**-0.5, mlp=size, embed=width)

    def __call__(self, x: Array, drop: Dropout) -> Array:
        up = project(x, self.up)
        hidden = jax.nn.relu(up) if self.gate is None else jax.nn.gelu(project(x, self.gate)) * up
        return project(drop(hidden), self.down)


class EncoderLayer(nnx.Module):
    """Self-attention and an MLP, each after a norm and beside a residual."""

    def __init__(self, spec: ModelSpec, rngs: nnx.Rngs) -> None:
        self.self_norm, self.self_attention = Norm(spec), Attention(spec, rngs)
        self.mlp_norm, self.mlp = Norm(spec), Mlp(spec, rngs)

    def __call__(self, x: Array, bias: Array, drop: Dropout) -> Array:
        normed = self.self_norm(x)
        x += drop(self.self_attention(normed, self.self_attention.keys_values(normed), bias, drop))
        return x + drop(self.mlp(self.mlp_norm(x), drop))


class DecoderLayer(nnx.Module):
    """Self-attention, attention to the prompt, and an MLP."""

    def __init__(self, spec: ModelSpec, rngs: nnx.Rngs) -> None:
        self.self_norm, self.self_attention = Norm(spec), Attention(spec, rngs)
        self.cross_norm, self.cross_attention = Norm(spec), Attention(spec, rngs)
        self.mlp_norm, self.mlp = Norm(spec), Mlp(spec, rngs)
        # Starting near the identity lets a history's item vectors reach the item head from the first step.
        self.cross_attention.out[...] = self.cross_attention.value[...].T

    def __call__(
        self, x: Array, bias: Array, memory: Memory, memory_bias: Array, drop: Dropout, cache: Cache | None
    ) -> tuple[Array, KeysValues]:
        """With a cache, writes these tokens' keys and values into it and attends to all of it."""
        normed = self.self_norm(x)
        own = self.self_attention.keys_values(normed)
        if cache is not None:
            write = functools.partial(jax.lax.dynamic_update_slice_in_dim, start_index=cache[1], axis=2)
            own = jax.tree.map(write, cache[0], own)
        x += drop(self.self_attention(normed, own, bias, drop))
        return self._read(x, memory, memory_bias, drop), own

    def first_tokens(self, x: Array, memory: Memory, memory_bias: Array, drop: Dropout) -> Array:
        """For positions that each begin an answer of their own."""
        return self._read(x + drop(self.self_attention.alone(self.self_norm(x))), memory, memory_bias, drop)

    def _read(self, x: Array, memory: Memory, memory_bias: Array, drop: Dropout) -> Array:
        x += drop(self.cross_attention(self.cross_norm(x), memory, memory_bias, drop))
        return x + drop(self.mlp(self.mlp_norm(x), drop))
