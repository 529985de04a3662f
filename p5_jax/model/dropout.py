"""Dropout whose masks are a hash of each element's index.

The hash fuses into the operation beside it and costs far less on a CPU than JAX's generators.
A mask depends only on the seed, so it is the same on every mesh.
"""

import jax
import jax.numpy as jnp


class Dropout:
    """Drops with a new mask at each call. With no seed it does nothing."""

    def __init__(self, seed: jax.Array | None = None, rate: float = 0.0) -> None:
        self._seed, self._rate = seed, rate
        self._calls = 0

    def __call__(self, x: jax.Array, rate: float | None = None) -> jax.Array:
        rate = self._rate if rate is None else rate
        if self._seed is None or rate == 0:
            return x
        self._calls += 1
        index = jnp.arange(x.size, dtype=jnp.uint32).reshape(x.shape)
        bits = _mix(index * jnp.uint32(0x9E3779B1) + _mix(_mix(self._seed) + jnp.uint32(self._calls)))
        return jnp.where(bits >= jnp.uint32(rate * 2**32), x * (1 / (1 - rate)), 0)


def _mix(x: jax.Array) -> jax.Array:
    """MurmurHash3's finaliser."""
    x = (x ^ (x >> 16)) * jnp.uint32(0x85EBCA6B)
    x = (x ^ (x >> 13)) * jnp.uint32(0xC2B2AE35)
    return x ^ (x >> 16)
