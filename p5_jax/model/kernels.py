"""Operations that XLA needs help with, to be fast on a CPU or lean on a mesh."""

import jax
import jax.numpy as jnp
from jax.sharding import PartitionSpec

from p5_jax.model import cpu

ROWS = ("data", "fsdp")  # the mesh axes that split a batch
_EPSILON = 1e-6
_FEW_QUERIES = 64


def matmul(x: jax.Array, weight: jax.Array, dtype: jnp.dtype | None = None) -> jax.Array:
    """[..., D] @ [D, F] or [B, H, Q, D] @ [B, H, D, F], in x's precision, with a result of `dtype`."""
    if cpu.suits(x):
        product = cpu.mixed_matmul if weight.dtype == jnp.bfloat16 else cpu.matmul
        return _by_rows(product(_by_rows(x), weight))
    return _by_rows(jnp.matmul(_by_rows(x), weight.astype(x.dtype), preferred_element_type=dtype))


def attention_scores(queries: jax.Array, keys: jax.Array) -> jax.Array:
    """[..., Q, K] and [..., S, K] -> [..., Q, S], in float32."""
    if cpu.suits(queries):
        return _by_rows(cpu.dots(_by_rows(queries), keys))
    return matmul(queries, keys.mT, jnp.dtype(jnp.float32))


def logits(queries: jax.Array, table: jax.Array) -> jax.Array:
    """[..., D] and [V, D] -> [..., V], in float32."""
    flat = queries.reshape(-1, table.shape[1])
    if cpu.suits(queries) and table.dtype == jnp.bfloat16:
        return _by_rows(cpu.mixed_logits(flat, table).reshape(*queries.shape[:-1], -1))
    if cpu.suits(queries) and len(flat) <= _FEW_QUERIES:  # XLA would first copy a table on the right
        return _by_rows(
            jax.lax.optimization_barrier(cpu.matmul(table, flat.T)).T.reshape(*queries.shape[:-1], -1)
        )
    return matmul(queries, table.T, jnp.dtype(jnp.float32))


def rms_norm(x: jax.Array, scale: jax.Array) -> jax.Array:
    if cpu.suits(x):
        return cpu.rms_norm(x, scale, _EPSILON)
    wide = x.astype(jnp.float32)
    return (wide * jax.lax.rsqrt(jnp.mean(wide**2, -1, keepdims=True) + _EPSILON) * scale).astype(x.dtype)


def attend(scores: jax.Array, kept: jax.Array, values: jax.Array) -> jax.Array:
    """(softmax(scores) * kept) @ values, where `kept` is dropout's factor."""
    if cpu.suits(values):
        return _by_rows(cpu.attend(_by_rows(scores), kept, values))
    return matmul((jax.nn.softmax(scores) * kept).astype(values.dtype), values)


def _by_rows(x: jax.Array) -> jax.Array:
    """Keeps a batch split by rows. Left free, XLA may split it by width to suit the weights instead."""
    if jax.sharding.get_abstract_mesh().empty:
        return x
    return jax.lax.with_sharding_constraint(
        x, PartitionSpec(ROWS, *[PartitionSpec.UNCONSTRAINED] * (x.ndim - 1))
    )


def fused_attention(queries: jax.Array, keys: jax.Array, values: jax.Array, bias: jax.Array) -> jax.Array:
    """[B, H, Q or S, K] -> [B, Q, H, K], by cuDNN's kernel on a GPU in bfloat16, and by XLA's elsewhere."""
    bias = jnp.broadcast_to(bias.astype(queries.dtype), (*queries.shape[:3], keys.shape[2]))
    cudnn = jax.default_backend() == "gpu" and queries.dtype == jnp.bfloat16
    return jax.nn.dot_product_attention(
        queries.swapaxes(1, 2),
        keys.swapaxes(1, 2),
        values.swapaxes(1, 2),
        bias,
        scale=1,
        implementation="cudnn" if cudnn else "xla",
    )


@jax.custom_vjp
def cross_entropy(logits: jax.Array, targets: jax.Array) -> jax.Array:
    """Its gradient is one pass over the logits, with no scatter into them."""
    return _forward(logits, targets)[0]


def _forward(logits: jax.Array, targets: jax.Array) -> tuple[jax.Array, tuple[jax.Array, ...]]:
    total = jax.nn.logsumexp(logits, -1, keepdims=True)
    chosen = jnp.take_along_axis(logits, targets[..., None], -1, mode="clip")
    return (total - chosen)[..., 0], (logits, total, targets)


def _backward(saved: tuple[jax.Array, ...], gradient: jax.Array) -> tuple[jax.Array, None]:
    logits, total, targets = saved
    return gradient[..., None] * (jnp.exp(logits - total) - jax.nn.one_hot(targets, logits.shape[-1])), None


cross_entropy.defvjp(_forward, _backward)
