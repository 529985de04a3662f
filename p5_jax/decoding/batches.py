"""Groups prompts of like length into batches of a few shapes, so that little is padded or recompiled."""

from collections.abc import Callable, Sequence

import jax
import numpy as np

from p5_jax import hosts
from p5_jax.feeds.packing import Batch
from p5_jax.prompts import examples
from p5_jax.prompts.examples import Examples

_FEW_TOKENS = 64


def round_up(size: int, least: int = 1) -> int:
    """The next power of two."""
    return max(least, 1 << (max(size, 1) - 1).bit_length())


def _bucket(length: int, fine: bool) -> int:
    """16, 24, 32, 48, 64, 96 ..., or if `fine`, 16, 20, 24, 28, 32, 40 ..."""
    step = round_up(length, 16) // (8 if fine else 4)
    return max(16, -(-length // step) * step)


def map_batches(
    function: Callable[[Batch, np.ndarray], Sequence[jax.Array]],
    prompts: Examples,
    tokens: int,
    most_rows: int,
    fine: bool = False,
    short_last: bool = False,
) -> list[np.ndarray]:
    """Calls `function(batch, index)` on batches of about `tokens` tokens, and returns its outputs in order.

    `index` says which prompt each row holds; a short batch repeats its last. The next batch is built
    while the device works on this one. Several hosts divide the batches, and each gets all the outputs.
    `fine` pads less and compiles more, and so does `short_last`, which lets the last batch have fewer rows.
    """
    lengths = prompts["inputs"].lengths
    order = np.argsort(-lengths, kind="stable")
    planned = []
    start = 0
    while start < len(order):
        # A few prompts cost little at any length, so they share fewer shapes.
        length = _bucket(int(lengths[order[start]]), fine and len(order) > 2 * _FEW_TOKENS)
        length = max(length, _FEW_TOKENS // round_up(len(order)))
        fitting = round_up(min(tokens // length, most_rows) + 1) // 2  # the power of two below
        rows = min(fitting or 1, round_up(len(order)))
        if short_last:
            rows = min(rows, max(round_up(len(order) - start), rows // 4))
        planned.append((order.take(np.arange(start, start + rows), mode="clip"), length))
        start += rows
    return run_batches(function, prompts, planned, order)


def run_batches(
    function: Callable[[Batch, np.ndarray], Sequence[jax.Array]],
    prompts: Examples,
    planned: Sequence[tuple[np.ndarray, int]],
    order: np.ndarray,
) -> list[np.ndarray]:
    """Each planned batch is an index and a length. End to end, the indexes begin with `order`."""
    lengths = prompts["inputs"].lengths

    def run(own: Sequence[tuple[np.ndarray, int]]) -> list[Sequence[np.ndarray]]:
        outputs = []
        for index, length in own:
            batch = {name: feature.padded(length) for name, feature in examples.take(prompts, index).items()}
            batch["inputs_segments"] = (np.arange(length) < lengths[index, None]).astype(np.int32)
            outputs.append(function(batch, index))
            jax.block_until_ready(outputs[-3:-2])  # bounds what is queued on the device
        return jax.device_get(outputs)

    back = np.argsort(order)
    return [np.concatenate(parts)[back] for parts in zip(*hosts.divide(run, planned), strict=True)]
