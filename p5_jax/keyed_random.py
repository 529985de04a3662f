"""Random numbers that are a function of a key, so that an example never depends on its block."""

import zlib

import numpy as np


def fold(keys: np.ndarray | int, *parts: np.ndarray | int | str) -> np.ndarray:
    """New 64-bit keys from keys and any labels or counters, which broadcast. The mixer is SplitMix64's."""
    mixed = np.atleast_1d(keys).astype(np.uint64)
    for part in parts:
        number = zlib.crc32(part.encode()) if isinstance(part, str) else part
        counter = np.atleast_1d(number).astype(np.uint64) + np.uint64(1)
        mixed = mixed + counter * np.uint64(0x9E3779B97F4A7C15)
        mixed = (mixed ^ (mixed >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
        mixed = (mixed ^ (mixed >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
        mixed ^= mixed >> np.uint64(31)
    return mixed


def uniform(keys: np.ndarray, *parts: np.ndarray | int | str) -> np.ndarray:
    """In [0, 1)."""
    return (fold(keys, *parts) >> np.uint64(11)) * 2.0**-53


def below(bound: np.ndarray | int, keys: np.ndarray, *parts: np.ndarray | int | str) -> np.ndarray:
    """Integers in [0, bound)."""
    return (uniform(keys, *parts) * bound).astype(np.int64)


def normal(keys: np.ndarray, label: str) -> np.ndarray:
    radius = np.sqrt(-2 * np.log1p(-uniform(keys, label, 0)))
    return radius * np.cos(2 * np.pi * uniform(keys, label, 1))


def generator(seed: int, *parts: int | str) -> np.random.Generator:
    return np.random.default_rng(fold(seed, *parts))
