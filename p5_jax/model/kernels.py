"""Operations that XLA needs help with, to be fast on a CPU or lean on a mesh."""

import jax
import jax.numpy as jnp
from jax.sharding import PartitionSpec

ROWS = ("data", "fsdp")  # the mesh axes that split a batch


@jax.custom_vjp
def _cpu_matmul(x: jax.Array, weight: jax.Array) -> jax.Array:
    return x @ weight


def _cpu_matmul_backward(
    saved: tuple[jax.Array, jax.Array], gradient: jax.Array
) -> tuple[jax.Array, jax.Array]:
    x, weight = saved
    rows = (*weight.shape[:-2], -1)
    return gradient @ weight.mT, _transposed_product(*(y.reshape(*rows, y.shape[-1]) for y in (x, gradient)))


def _transposed_product(left: jax.Array, right: jax.Array) -> jax.Array:
    """left.mT @ right. XLA's fast kernel cannot take a transposed left side, so the narrower is copied."""
    if left.shape[-1] > right.shape[-1]:
        return _transposed_product(right, left).mT
    return jax.lax.optimization_barrier(jax.lax.optimization_barrier(left.mT) @ right)


_cpu_matmul.defvjp(lambda x, weight: (x @ weight, (x, weight)), _cpu_matmul_backward)


def matmul(x: jax.Array, weight: jax.Array, dtype: jnp.dtype | None = None) -> jax.Array:
    """[..., D] @ [D, F] or [B, H, Q, D] @ [B, H, D, F], in x's precision, with a result of `dtype`."""
    if jax.default_backend() == "cpu" and x.dtype == jnp.float32:
        return _by_rows(_cpu_matmul(_by_rows(x), weight))
    return _by_rows(jnp.matmul(_by_rows(x), weight.astype(x.dtype), preferred_element_type=dtype))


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
