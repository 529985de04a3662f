"""Operations with their gradients written out, in the forms that XLA runs fastest on a CPU.

A barrier keeps XLA from rewriting a step together with its neighbour, where that would be slower.
"""

import functools
from pathlib import Path

import jax
import jax.numpy as jnp
from jax.lax import optimization_barrier as barrier

Saved = tuple[jax.Array, ...]


def suits(x: jax.Array) -> bool:
    return jax.default_backend() == "cpu" and x.dtype == jnp.float32


@jax.custom_vjp
def matmul(x: jax.Array, weight: jax.Array) -> jax.Array:
    return x @ weight


def _matmul_backward(saved: Saved, gradient: jax.Array) -> tuple[jax.Array, jax.Array]:
    x, weight = saved
    rows = (*weight.shape[:-2], -1)
    return gradient @ weight.mT, _transposed_product(*(y.reshape(*rows, y.shape[-1]) for y in (x, gradient)))


@functools.cache
def has_bfloat16() -> bool:
    """Whether the processor multiplies bfloat16 itself, at twice float32's rate. Emulating it is slower."""
    described = Path("/proc/cpuinfo")
    return described.exists() and "avx512_bf16" in described.read_text("utf-8")


@jax.custom_vjp
def mixed_matmul(x: jax.Array, weight: jax.Array) -> jax.Array:
    """Float32 [..., D] times bfloat16 [D, F]. Only the factors are rounded: sums and the result are not."""
    return _mixed_forward(x, weight)[0]


def _mixed_forward(x: jax.Array, weight: jax.Array) -> tuple[jax.Array, Saved]:
    rounded = x.astype(weight.dtype).reshape(-1, x.shape[-1])
    return _wide_product(rounded, weight).reshape(*x.shape[:-1], -1), (rounded, weight)


def _mixed_backward(saved: Saved, gradient: jax.Array) -> tuple[jax.Array, jax.Array]:
    x, weight = saved
    rounded = gradient.astype(weight.dtype).reshape(len(x), -1)
    is_narrower = x.shape[1] <= rounded.shape[1]
    to_weight = _wide_product(x.T, rounded) if is_narrower else _wide_product(rounded.T, x).T
    return _wide_product(rounded, weight.T).reshape(*gradient.shape[:-1], -1), to_weight.astype(weight.dtype)


@jax.custom_vjp
def mixed_logits(queries: jax.Array, table: jax.Array) -> jax.Array:
    """`mixed_matmul(queries, table.T)` for [N, D] and [V, D], which never copies the table."""
    return _wide_product(table, queries.astype(table.dtype).T).T


def _mixed_logits_backward(saved: Saved, gradient: jax.Array) -> tuple[jax.Array, jax.Array]:
    queries, table = saved
    rounded = gradient.astype(table.dtype)
    to_table = _wide_product(rounded.T, queries.astype(table.dtype))
    return _wide_product(rounded, table), to_table.astype(table.dtype)


def _wide_product(left: jax.Array, right: jax.Array) -> jax.Array:
    """XLA widens both sides to float32 unless both lie row by row, which flattening them ensures."""
    left, right = (barrier(side.ravel()).reshape(side.shape) for side in (left, right))
    return barrier(jnp.matmul(left, right, preferred_element_type=jnp.float32))


@jax.custom_vjp
def dots(queries: jax.Array, keys: jax.Array) -> jax.Array:
    """queries @ keys.mT, whose gradient comes in the keys' own layout."""
    return queries @ keys.mT


def _dots_backward(saved: Saved, gradient: jax.Array) -> tuple[jax.Array, jax.Array]:
    queries, keys = saved
    return gradient @ keys, _transposed_product(gradient, queries)


def _transposed_product(left: jax.Array, right: jax.Array) -> jax.Array:
    """left.mT @ right. XLA's fast kernel cannot take a transposed left side, so the narrower is copied."""
    if left.shape[-1] > right.shape[-1]:
        return _transposed_product(right, left).mT
    return barrier(barrier(left.mT) @ right)


@jax.custom_vjp
def rms_norm(x: jax.Array, scale: jax.Array, epsilon: float) -> jax.Array:
    """Every sum is a product of matrices, which is several times faster than a reduction."""
    return _rms_norm_forward(x, scale, epsilon)[0]


def _rms_norm_forward(x: jax.Array, scale: jax.Array, epsilon: float) -> tuple[jax.Array, Saved]:
    factor = barrier(jax.lax.rsqrt(jnp.vecdot(x, x) / len(scale) + epsilon))[..., None]
    return x * factor * scale, (x, factor, scale)


def _rms_norm_backward(saved: Saved, gradient: jax.Array) -> tuple[jax.Array, jax.Array, None]:
    x, factor, scale = saved
    both = barrier(gradient * x).reshape(-1, len(scale))
    along = barrier((both @ scale).reshape(factor.shape) * factor**3 / len(scale))
    return gradient * scale * factor - x * along, factor.ravel() @ both, None


@jax.custom_vjp
def attend(scores: jax.Array, kept: jax.Array, values: jax.Array) -> jax.Array:
    """The softmax's gradient needs a sum over each row of weights, which the far smaller output gives."""
    return _attend_forward(scores, kept, values)[0]


def _attend_forward(scores: jax.Array, kept: jax.Array, values: jax.Array) -> tuple[jax.Array, Saved]:
    weights = jax.nn.softmax(scores)
    dropped = weights * kept
    mixed = dropped @ values
    return mixed, (weights, dropped, values, mixed)


def _attend_backward(saved: Saved, gradient: jax.Array) -> tuple[jax.Array, None, jax.Array]:
    weights, dropped, values, mixed = saved
    to_dropped, to_values = _matmul_backward((dropped, values), gradient)
    sums = barrier(jnp.vecdot(gradient, mixed))[..., None]
    return barrier(dropped * barrier(to_dropped) - weights * sums), None, to_values


matmul.defvjp(lambda x, weight: (x @ weight, (x, weight)), _matmul_backward)
mixed_matmul.defvjp(_mixed_forward, _mixed_backward)
mixed_logits.defvjp(lambda *both: (mixed_logits(*both), both), _mixed_logits_backward)
dots.defvjp(lambda *both: (dots(*both), both), _dots_backward)
rms_norm.defvjp(_rms_norm_forward, _rms_norm_backward)
attend.defvjp(_attend_forward, _attend_backward)
