"""Operations that XLA needs help with, to be fast on a CPU or lean on a mesh."""

import math

import jax
import jax.numpy as jnp
from jax import Array
from jax.sharding import AbstractMesh, Mesh, PartitionSpec
from jaxtyping import Float, Float32, Int

from p5_jax.model import cpu

ROWS = ("data", "fsdp")  # the mesh axes that split a batch
_EPSILON = 1e-6
_FEW_QUERIES = 64


def row_shards(mesh: Mesh | AbstractMesh) -> int:
    return math.prod(mesh.shape.get(axis, 1) for axis in ROWS)


def matmul(x: Array, weight: Array, dtype: jnp.dtype | None = None) -> Array:
    """[..., D] @ [D, F] or [B, H, Q, D] @ [B, H, D, F], in x's precision, with a result of `dtype`."""
    if cpu.suits(x):
        product = cpu.mixed_matmul if weight.dtype == jnp.bfloat16 else cpu.matmul
        return _by_rows(product(_by_rows(x), weight))
    return _by_rows(jnp.matmul(_by_rows(x), weight.astype(x.dtype), preferred_element_type=dtype))


def attention_scores(
    queries: Float[Array, "... Q K"], keys: Float[Array, "... S K"]
) -> Float32[Array, "... Q S"]:
    if cpu.suits(queries):
        return _by_rows(cpu.dots(_by_rows(queries), keys))
    return matmul(queries, keys.mT, jnp.dtype(jnp.float32))


def logits(queries: Float[Array, "... D"], table: Float[Array, "V D"]) -> Float32[Array, "... V"]:
    flat = queries.reshape(-1, table.shape[1])
    if cpu.suits(queries) and table.dtype == jnp.bfloat16:
        return _by_rows(cpu.mixed_logits(flat, table).reshape(*queries.shape[:-1], -1))
    if cpu.suits(queries) and len(flat) <= _FEW_QUERIES:  # XLA would first copy a table on the right
        transposed = jax.lax.optimization_barrier(cpu.matmul(table, flat.T))
        return _by_rows(transposed.T.reshape(*queries.shape[:-1], -1))
    return matmul(queries, table.T, jnp.dtype(jnp.float32))


def grouped_logits(queries: Float[Array, "B M D"], tables: Float[Array, "G V D"]) -> Float32[Array, "B M V"]:
    """Each of G equal runs of rows against its own table. A run that spans devices is cut between them."""
    runs = math.lcm(len(tables), row_shards(jax.sharding.get_abstract_mesh()))
    by_run = queries.reshape(runs, -1, queries.shape[-1])
    return attention_scores(by_run, tables.repeat(runs // len(tables), 0)).reshape(*queries.shape[:2], -1)


def rms_norm(x: Array, scale: Array) -> Array:
    if cpu.suits(x):
        return cpu.rms_norm(x, scale, _EPSILON)
    wide = x.astype(jnp.float32)
    return (wide * jax.lax.rsqrt(jnp.mean(wide**2, -1, keepdims=True) + _EPSILON) * scale).astype(x.dtype)


def attend(scores: Array, kept: Array, values: Array) -> Array:
    """(softmax(scores) * kept) @ values, where `kept` is dropout's factor."""
    if cpu.suits(values):
        return _by_rows(cpu.attend(_by_rows(scores), kept, values))
    return matmul((jax.nn.softmax(scores) * kept).astype(values.dtype), values)


def by_bucket(table: Float[Array, "K C"], buckets: Int[Array, "..."]) -> list[Float[Array, "..."]]:
    """Each column's entries. On an accelerator, a gather's gradient would queue up at so few rows."""
    if jax.default_backend() == "cpu":
        return [column.at[buckets].get(mode="promise_in_bounds") for column in table.T]
    return list(jnp.einsum("...k,kc->c...", jax.nn.one_hot(buckets, len(table)), table, precision="highest"))


def _by_rows(x: Array) -> Array:
    """Keeps a batch split by rows. Left free, XLA may split it by width to suit the weights instead."""
    if jax.sharding.get_abstract_mesh().empty:
        return x
    others = [PartitionSpec.UNCONSTRAINED] * (x.ndim - 1)
    return jax.lax.with_sharding_constraint(x, PartitionSpec(ROWS, *others))


def fused_attention(queries: Array, keys: Array, values: Array, bias: Array) -> Array:
    """[B, H, Q or S, K] -> [B, Q, H, K], by cuDNN's kernel on a GPU in bfloat16, and by XLA's elsewhere."""
    bias = jnp.broadcast_to(bias.astype(queries.dtype), (*queries.shape[:3], keys.shape[2]))
    cudnn = jax.default_backend() == "gpu" and queries.dtype == jnp.bfloat16
    q, k, v = (x.swapaxes(1, 2) for x in (queries, keys, values))
    return jax.nn.dot_product_attention(q, k, v, bias, scale=1, implementation="cudnn" if cudnn else "xla")


def top_k(
    scores: Float[Array, "B V"], count: int, width: int
) -> tuple[Float[Array, "B K"], Int[Array, "B K"]]:
    """As `jax.lax.top_k`, by blocks of `width` scores. It is fastest if they divide V.

    A CPU finds a maximum far faster than its place, so only the blocks with the highest peaks are searched.
    """
    padded = jnp.pad(scores, ((0, 0), (0, -scores.shape[1] % width)), constant_values=-jnp.inf)
    blocks = padded.reshape(len(scores), -1, width)
    chosen = jnp.sort(jax.lax.top_k(blocks.max(2), min(count, blocks.shape[1]))[1])
    near = jnp.take_along_axis(blocks, chosen[..., None], 1).reshape(len(scores), -1)
    best, places = jax.lax.top_k(near, min(count, near.shape[1]))
    return best, jnp.take_along_axis(chosen, places // width, 1) * width + places % width


@jax.custom_vjp
def cross_entropy(logits: Array, targets: Array) -> Array:
    """Its gradient is one pass over the logits, with no scatter into them."""
    return _forward(logits, targets)[0]


def _forward(logits: Array, targets: Array) -> tuple[Array, tuple[Array, ...]]:
    total = jax.nn.logsumexp(logits, -1, keepdims=True)
    chosen = jnp.take_along_axis(logits, targets[..., None], -1, mode="clip")
    return (total - chosen)[..., 0], (logits, total, targets)


def _backward(saved: tuple[Array, ...], gradient: Array) -> tuple[Array, None]:
    logits, total, targets = saved
    return gradient[..., None] * (jnp.exp(logits - total) - jax.nn.one_hot(targets, logits.shape[-1])), None


cross_entropy.defvjp(_forward, _backward)
